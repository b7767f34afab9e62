"""Why rows are rejected, in the same words on every engine."""

from collections.abc import Iterable, Sequence

from tailrace_contracts import Contract, ContractError, Rule, Shape


def missing(path: str) -> str:
    return f"{path} is missing"


def broken(rule: Rule) -> str:
    return rule.message or f"the row breaks the rule {rule.code}"


def repeated(names: Sequence[str]) -> str:
    return f"an earlier row has the same {' and '.join(names)}"


def too_precise(shape: Shape) -> str:
    if shape.kind == "float":
        return (
            "would lose digits as a float (declare int or Decimal, or to round it, "
            "Digits(rounding='half_even'))"
        )
    if shape.kind in ("time", "datetime"):
        return (
            "would lose digits finer than a microsecond (to drop them, declare "
            "Digits(6, rounding='down'))"
        )
    places = shape.digits.places if shape.kind == "decimal" else 0
    return (
        f"would lose digits in {places} decimal places (to round it, declare "
        f"Digits({places}, rounding='half_even'))"
    )


def expectation(shape: Shape) -> str:
    if shape.choices is not None:
        more = ", ..." if len(shape.choices) > 20 else ""
        return f"is not one of {', '.join(map(repr, shape.choices[:20]))}{more}"
    match shape.kind:
        case "int":
            return "is not an integer of 64 bits"
        case "float":
            return "is not a number"
        case "decimal":
            whole = shape.digits.total - shape.digits.places
            return f"is not a number with at most {whole} digits before the point"
        case "str":
            return "is not text"
        case "bool":
            return "is not true or false"
        case "datetime" if shape.needs_offset:
            return "is not a valid datetime with a time zone"
        case "datetime" if shape.zone not in (None, "UTC"):
            return f"is not a datetime that occurs exactly once in {shape.zone}"
    return f"is not a valid {shape}"


def unconvertible(
    where: str, dtype: object, column: str, contract: Contract, shape: Shape
) -> ContractError:
    return ContractError(
        f"{where} holds {dtype} in column {column!r}, but {contract.name} declares "
        f"{'a strict ' * shape.strict}{shape}. Convert the column, or change the contract."
    )


def misfits(
    produced: Contract, wanted: Contract, counts: Iterable[tuple[str, int]]
) -> ContractError:
    faults = "; ".join(f"{words} in {count:,} row{'s' * (count > 1)}" for words, count in counts)
    return ContractError(
        f"Rows of {produced.name} do not fit {wanted.name}: {faults}. "
        f"Loosen {wanted.name}, or filter or convert those rows in a transformation."
    )


def rule_of(contract: Contract, rule: Rule) -> str:
    return f"Rule {rule.code!r} of {contract.name}"
