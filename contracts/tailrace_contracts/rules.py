"""The rules that msgspec's `Meta` has no words for."""

from typing import Literal

import msgspec

from tailrace_contracts.errors import DefinitionError
from tailrace_contracts.expressions import Expression, library_of, text_of

MAX_DIGITS = 38


class Rule(msgspec.Struct, frozen=True, eq=False):
    """A condition across columns. A row for which it is false is rejected under `code`.

    As with a CHECK in SQL, a row passes if the condition is null.
    """

    code: str
    expression: Expression
    message: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.code, str) and self.code):
            raise DefinitionError("A Rule starts with its reason code: Rule('TOO_LATE', ...).")
        library_of(self.expression, f"Rule {self.code!r}")

    @property
    def portable(self) -> bool:
        """Whether an engine other than polars can evaluate it."""
        return library_of(self.expression) == "narwhals"

    def outline(self) -> tuple[object, ...]:
        return (self.code, text_of(self.expression), self.message)


class Unique:
    """No two valid rows share a value: the first is kept and later ones are rejected.

    Write `Annotated[str, Unique()]` on a column, or list `Unique("a", "b")` among the rules.
    Rows with a null in one of the columns are never duplicates.
    """

    def __init__(self, *columns: str) -> None:
        self.columns = columns


class Alias:
    """Other names under which a source may hold a column."""

    def __init__(self, *names: str) -> None:
        self.names = names


class Digits(msgspec.Struct, frozen=True):
    """How many digits a Decimal has. A value with more places is rejected, or rounded if asked.

    Three other types take it, to accept a value that they cannot hold: `Digits(0, rounding=...)`
    on an int, `Digits(rounding="half_even")` on a float, and `Digits(6, rounding="down")` on a
    datetime or a time.
    """

    places: int = 9
    total: int = MAX_DIGITS
    rounding: Literal["half_even", "half_up", "down"] | None = None

    def __post_init__(self) -> None:
        if not (0 <= self.places <= self.total and 1 <= self.total <= MAX_DIGITS):
            raise DefinitionError(
                f"A Decimal has 1 to {MAX_DIGITS} digits in total, and no more places than that, "
                f"so {self.places} places of {self.total} digits cannot be stored."
            )
        if self.rounding not in (None, "half_even", "half_up", "down"):
            raise DefinitionError(
                f"rounding is 'half_even', 'half_up' or 'down', not {self.rounding!r}."
            )


class Zone(msgspec.Struct, frozen=True):
    """The time zone of a datetime column, in which values without an offset are read."""

    name: str

    def __post_init__(self) -> None:
        from zoneinfo import ZoneInfo

        try:
            ZoneInfo(self.name)
        except (KeyError, ValueError, OSError):
            raise DefinitionError(
                f"{self.name!r} is not a time zone. Use an IANA name, such as 'Europe/Paris'."
            ) from None
