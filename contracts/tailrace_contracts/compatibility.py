"""Whether rows that keep one contract also keep another."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

import msgspec

from tailrace_contracts.model import Check, Column, Contract, Shape
from tailrace_contracts.rules import Rule
from tailrace_contracts.values import COMPARISONS, FLOAT_KEEPS_CENTS

_INTO_FLOAT = {("int", "float"), ("decimal", "float")}
_MAY_CONVERT = {
    *(("int", "decimal"), ("float", "decimal")),
    *(("float", "int"), ("decimal", "int"), ("str", "uuid")),
}

_Gap = tuple[str, bool]  # What is wrong, and whether no row could fit.


class Mismatch(msgspec.Struct, frozen=True):
    column: str | None  # None if it is about the contracts as wholes.
    message: str
    certain: bool  # False if only some rows might not fit, which is then checked as they pass.


def mismatches(produced: Contract, wanted: Contract) -> list[Mismatch]:
    if produced is wanted:
        return []
    heading = f"{produced.name} into {wanted.name}"
    found = [Mismatch(None, f"{heading}: {gap}.", sure) for gap, sure in _gaps(produced, wanted)]
    for column in wanted.columns:
        gaps = _column_gaps(produced.columns, column)
        found += (Mismatch(column.name, f"{heading}: {gap}.", sure) for gap, sure in gaps)
    return found


def counterpart(produced: Sequence[Column], wanted: Column) -> Column | None:
    """The produced column that feeds a wanted one."""
    names = (wanted.name, *wanted.aliases)
    return next((column for name in names for column in produced if column.name == name), None)


def unproven_rules(produced: Contract, wanted: Contract) -> tuple[Rule, ...]:
    kept = [rule.outline() for rule in produced.rules]
    return tuple(rule for rule in wanted.rules if rule.outline() not in kept)


def unproven_unique(produced: Contract, wanted: Contract) -> tuple[tuple[str, ...], ...]:
    return tuple(
        names
        for names in wanted.unique
        if not any(set(kept) <= set(names) for kept in produced.unique)
    )


def _gaps(produced: Contract, wanted: Contract) -> Iterator[_Gap]:
    if (
        produced.name == wanted.name
        and (produced.version and wanted.version)
        and produced.version.split(".")[0] != wanted.version.split(".")[0]
    ):
        versions = f"version {produced.version} is produced but {wanted.version} is wanted"
        yield f"{versions}. Convert between major versions in a transformation", True
    if wanted.closed:
        used = [counterpart(produced.columns, column) for column in wanted.columns]
        if extra := [column.name for column in produced.columns if column not in used]:
            yield f"unknown columns are forbidden. Drop or declare {', '.join(extra)}", True
    for rule in unproven_rules(produced, wanted):
        yield f"rows may break the rule {rule.code}. Declare it upstream too", False
    for names in unproven_unique(produced, wanted):
        yield f"{', '.join(names)} may repeat. Declare it unique upstream too", False


def _column_gaps(produced: Sequence[Column], wanted: Column, parent: str = "") -> Iterator[_Gap]:
    path = parent + wanted.name
    if source := counterpart(produced, wanted):
        yield from _shape_gaps(source.shape, wanted.shape, path)
    elif wanted.required:
        nearest = get_close_matches(wanted.name, [column.name for column in produced], n=1)
        hint = f"Did you mean {nearest[0]!r}? If not, add" if nearest else "Add"
        yield f"column {path!r} is not produced. {hint} it upstream or give it a default", True


def _shape_gaps(have: Shape, want: Shape, path: str) -> Iterator[_Gap]:
    def may(fault: str) -> _Gap:
        return f"column {path!r} may {fault}. Loosen it here or tighten it upstream", False

    kinds = (have.kind, want.kind)
    if have.kind == want.kind:
        converts = (have.zone is None) == (want.zone is None)
    else:
        converts = not want.strict and kinds in {("uuid", "str"), *_INTO_FLOAT, *_MAY_CONVERT}
    if not converts:
        yield f"column {path!r} is {have} but {want} is wanted. Convert it in a step", True
        return
    if kinds in _MAY_CONVERT:
        yield may(f"hold {have} values that are no exact {want}")
    if kinds in _INTO_FLOAT and not (want.digits.rounding or _float_holds(have)):
        yield may("hold numbers with more digits than a float keeps")
    if kinds == ("decimal", "decimal") and not _digits_fit(have, want):
        yield may("have more digits than are wanted")
    if have.nullable and not want.nullable:
        yield may("be null, but a value is required")
    if want.choices is not None:
        if have.choices is None:
            yield may("hold values other than the choices")
        elif others := [repr(choice) for choice in have.choices if choice not in want.choices]:
            yield may(f"hold {', '.join(others)}, which the choices leave out")
    for check in want.checks:
        if not any(_implies(kept, check) for kept in have.checks):
            yield may(f"break the rule that it {check}")
    if have.item and want.item:
        yield from _shape_gaps(have.item, want.item, f"{path}[]")
    for field in want.fields:
        yield from _column_gaps(have.fields, field, f"{path}.")


def _float_holds(have: Shape) -> bool:
    limit = 2**53 if have.kind == "int" else FLOAT_KEEPS_CENTS
    if have.choices is not None:
        return all(abs(choice) <= limit for choice in have.choices)
    if have.kind == "decimal" and 10 ** (have.digits.total - have.digits.places) <= limit:
        return True
    bounds = (Check("ge", -limit), Check("le", limit))
    return all(any(_implies(kept, bound) for kept in have.checks) for bound in bounds)


def _digits_fit(have: Shape, want: Shape) -> bool:
    ours, theirs = have.digits, want.digits
    whole_digits_fit = ours.total - ours.places <= theirs.total - theirs.places
    return whole_digits_fit and ours.places <= theirs.places


def _implies(kept: Check, wanted: Check) -> bool:
    match kept.test, wanted.test:
        case ("gt", "gt" | "ge") | ("min_length", "min_length"):
            return bool(kept.value >= wanted.value)
        case ("lt", "lt" | "le") | ("max_length", "max_length"):
            return bool(kept.value <= wanted.value)
        case ("ge", "gt" | "ge") | ("le", "lt" | "le"):
            return bool(COMPARISONS[wanted.test](kept.value, wanted.value))
    return kept == wanted
