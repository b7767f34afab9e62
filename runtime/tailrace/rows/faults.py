"""Compile a contract's rules to polars expressions that are true where a rule is broken."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import polars as pl

from tailrace.rows import wording
from tailrace.rows.reserved import PREFIX
from tailrace_contracts import Check, Contract, ContractError, Shape
from tailrace_contracts.expressions import Expression, columns_of, library_of
from tailrace_contracts.values import COMPARISONS

# Syntax that polars' regex engine accepts but reads otherwise than Python's.
READ_OTHERWISE = re.compile(r"\(\?(?![:]|i\))|\{,|[*+?}]\+|\[\[|\[:|&&|--|~~|\\[<>]")
_END = re.compile(r"(\\.|\[\^?\]?(?:\\.|[^\]])*\])|\$")


def breaches(value: pl.Expr, shape: Shape, path: str) -> Iterator[tuple[pl.Expr, str]]:
    """For each rule on a value or inside it: where it is broken, and what to say."""
    for check in shape.checks:
        yield ~_holds(value, check, shape), f"{path} {check}"
    if shape.item:
        for broken, words in _inner_breaches(pl.element(), shape.item, f"{path}[]"):
            yield value.list.eval(broken).list.any(), words
    for field in shape.fields:
        inner = value.struct.field(field.name)
        for broken, words in _inner_breaches(inner, field.shape, f"{path}.{field.name}"):
            yield value.is_not_null() & broken, words


def _inner_breaches(value: pl.Expr, shape: Shape, path: str) -> Iterator[tuple[pl.Expr, str]]:
    if not shape.nullable:
        yield value.is_null(), wording.missing(path)
    yield from breaches(value, shape, path)


def _holds(value: pl.Expr, check: Check, shape: Shape) -> pl.Expr:
    match check.test:
        case "min_length":
            return _length(value, shape).ge(check.value)
        case "max_length":
            return _length(value, shape).le(check.value)
        case "pattern":
            return _matches(value, check.value)
        case "finite":
            return value.is_finite()
        case "multiple_of" if shape.kind == "float":
            # With a tolerance, or 0.3 would be no multiple of 0.1.
            times: pl.Expr = value / check.value
            error = (times - times.round()).abs()
            return value.is_finite() & (error <= times.abs() * 1e-14)
        case "multiple_of":
            return (value % pl.lit(check.value)).eq(0)
    bound = pl.lit(check.value)
    if isinstance(check.value, datetime) and shape.zone:
        bound = bound.dt.convert_time_zone(shape.zone)
    within: pl.Expr = COMPARISONS[check.test](value, bound)
    # To polars, NaN is the greatest number.
    return within & value.is_not_nan() if shape.kind == "float" else within


def _length(value: pl.Expr, shape: Shape) -> pl.Expr:
    return value.list.len() if shape.item else value.str.len_chars()


def _matches(text: pl.Expr, pattern: str) -> pl.Expr:
    """What `re.search` would say, worked out by polars if its engine can."""
    # Python's $ also matches before a final newline.
    translated = _END.sub(lambda found: found[1] or r"(?:\n?$)", pattern)
    compiles = pl.Series([""]).str.contains(translated, strict=False)[0] is not None
    if compiles and not READ_OTHERWISE.search(pattern):
        return text.str.contains(translated)
    search = re.compile(pattern).search

    def matches(cells: pl.Series) -> pl.Series:
        found = [None if cell is None else bool(search(cell)) for cell in cells.to_list()]
        return pl.Series(found, dtype=pl.Boolean)

    return text.map_batches(matches, pl.Boolean, is_elementwise=True)


def with_rules(
    frame: pl.LazyFrame, contract: Contract, tests: Sequence[tuple[str, pl.Expr]]
) -> tuple[pl.LazyFrame, list[pl.Expr], list[pl.Expr]]:
    """Evaluate the rules across columns, which neither see nor judge a cell that is invalid.

    `tests` has the code of each fault of a cell, and where it applies. Gives the frame, where each
    rule is broken, and what stands for `tests` without working any of them out a second time.
    """
    codes = {column.name: column.invalid_code for column in contract.columns}
    named = [[*filter(codes.get, columns_of(rule.expression))] for rule in contract.rules]
    flags = {name: f"{PREFIX}invalid {name}" for names in named for name in names}
    kept = {name: f"{PREFIX}kept {name}" for name in flags}
    for name, flag in flags.items():
        invalid = pl.any_horizontal(test for code, test in tests if code == codes[name])
        frame = frame.with_columns(
            invalid.fill_null(False).alias(flag), pl.col(name).alias(kept[name])
        )
    if flags:
        frame = frame.with_columns(pl.when(~pl.col(flags[it])).then(pl.col(it)) for it in flags)
    broken = []
    for number, (rule, names) in enumerate(zip(contract.rules, named, strict=True)):
        holds = f"{PREFIX}rule {number}"
        frame = with_condition(frame, holds, rule.expression, wording.rule_of(contract, rule))
        broken.append(~pl.any_horizontal(holds, *(flags[name] for name in names)))
    if flags:
        frame = frame.with_columns(pl.col(kept[it]).alias(it) for it in kept).drop(kept.values())
    flagged = {codes[name] for name in flags}
    others = (test for code, test in tests if code not in flagged)
    return frame, broken, [*map(pl.col, flags.values()), *others]


def unevaluable(asker: str, error: Exception) -> ContractError:
    cause = str(error).partition("\n")[0]
    remedy = "Correct its expression."
    if cause.count("Datetime(") > 1:
        remedy = "Give both sides the column's time zone, as in datetime(2025, 1, 1, tzinfo=UTC)."
    elif "conversion from" in cause:
        remedy = "Give the column a type, a pattern or bounds that reject such cells first."
    return ContractError(f"{asker} cannot be evaluated: {cause}\n{remedy}")


def with_condition(
    frame: pl.LazyFrame, name: str, condition: Expression, asker: str, *, alone: bool = False
) -> pl.LazyFrame:
    """Add a user's condition as a column, or with `alone` select nothing else."""
    table: Any = frame
    if library_of(condition) == "narwhals":
        import narwhals

        table = narwhals.from_native(frame)
    try:
        table = (table.select if alone else table.with_columns)(condition.alias(name))
        frame = table if isinstance(table, pl.LazyFrame) else table.to_native()
        dtype = frame.collect_schema()[name]
    except (pl.exceptions.PolarsError, ValueError, TypeError, LookupError) as error:
        raise unevaluable(asker, error) from None
    if dtype != pl.Boolean:
        raise ContractError(f"{asker} must be true or false, but gives {dtype}. Add a comparison.")
    return frame
