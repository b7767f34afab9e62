"""Compiles a contract's rules to Spark expressions that are true where a rule is broken."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import narwhals
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as f
from pyspark.sql import types as t

from tailrace.rows import wording
from tailrace.rows.faults import READ_OTHERWISE
from tailrace.spark.reading import literal
from tailrace_contracts import Check, ContractError, Shape
from tailrace_contracts.expressions import Expression
from tailrace_contracts.values import COMPARISONS

Test = Callable[[Column], Column]  # A function, since Spark names a list's item only in a lambda.

# Besides what polars reads otherwise: escapes that differ, and brackets that Java refuses.
_NOT_FOR_JAVA = re.compile(r"\\[^dDwWsSbBntr\W]|\[[^\]]*\[|\[\^?\]|\{(?!\d+(,\d*)?\})")


def breaches(shape: Shape, path: str) -> Iterator[tuple[Test, str]]:
    """For each rule on a value or inside it: where it is broken, and what to say."""
    for check in shape.checks:
        yield partial(_breaks, check, shape), f"{path} {check}"
    if shape.item:
        for test, words in _inner_breaches(shape.item, f"{path}[]"):
            yield partial(_in_any_item, test), words
    for field in shape.fields:
        for test, words in _inner_breaches(field.shape, f"{path}.{field.name}"):
            yield partial(_in_field, field.name, test), words


def _inner_breaches(shape: Shape, path: str) -> Iterator[tuple[Test, str]]:
    if not shape.nullable:
        yield f.isnull, wording.missing(path)
    yield from breaches(shape, path)


def _in_any_item(test: Test, value: Column) -> Column:
    return f.exists(value, lambda item: test(item))


def _in_field(name: str, test: Test, value: Column) -> Column:
    return value.isNotNull() & test(value.getField(name))


def _breaks(check: Check, shape: Shape, value: Column) -> Column:
    return ~_holds(value, check, shape)


def _holds(value: Column, check: Check, shape: Shape) -> Column:
    match check.test:
        case "min_length":
            return _length(value, shape) >= check.value
        case "max_length":
            return _length(value, shape) <= check.value
        case "pattern":
            return _matches(value, check.value)
        case "finite":
            return _is_finite(value)
        case "multiple_of" if shape.kind == "float":
            times = value / check.value
            return _is_finite(value) & (f.abs(times - f.rint(times)) <= f.abs(times) * 1e-14)
        case "multiple_of":
            return value % check.value == 0
    is_moment = shape.kind in ("date", "datetime", "time")
    bound = literal(check.value, shape) if is_moment else f.lit(check.value)
    within: Column = COMPARISONS[check.test](value, bound)
    # To Spark, NaN is the greatest number.
    return within & ~f.isnan(value) if shape.kind == "float" else within


def _is_finite(value: Column) -> Column:
    return f.abs(value) < float("inf")


def _length(value: Column, shape: Shape) -> Column:
    return f.array_size(value) if shape.item else f.length(value)


def _matches(text: Column, pattern: str) -> Column:
    """What `re.search` would say, worked out by Java if it reads the pattern in the same way."""
    if not (READ_OTHERWISE.search(pattern) or _NOT_FOR_JAVA.search(pattern)):
        return text.rlike(f"(?Ud){pattern}")  # Unicode classes, and only \n ends a line.
    search = re.compile(pattern).search
    in_python = f.udf(
        lambda cell: None if cell is None else bool(search(cell)), t.BooleanType(), useArrow=False
    )
    return in_python(text)


def with_condition(
    frame: DataFrame, name: str, condition: Expression, asker: str, *, alone: bool = False
) -> DataFrame:
    """Add a user's condition as a column, or with `alone` select nothing else."""
    table: Any = narwhals.from_native(frame)
    try:
        frame = (table.select if alone else table.with_columns)(condition.alias(name)).to_native()
        dtype = frame.schema[name].dataType
    except (AnalysisException, NotImplementedError, ValueError, TypeError, LookupError) as error:
        cause = str(error).partition("\n")[0]
        raise ContractError(f"{asker} cannot be evaluated on Spark: {cause}") from None
    if dtype != t.BooleanType():
        raise ContractError(
            f"{asker} must be true or false, but gives {dtype.simpleString()}. Add a comparison."
        )
    return frame
