"""Quality gates: conditions on a step's output as a whole."""

from __future__ import annotations

from hashlib import sha256

import msgspec

from tailrace_contracts.data import column_named
from tailrace_contracts.errors import DefinitionError
from tailrace_contracts.expressions import Expression, columns_of, library_of, text_of
from tailrace_contracts.model import Contract


class Gate(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """Build one with a class method. `output` names the output, if the step has several."""

    name: str
    output: str | None = None

    @staticmethod
    def invalid_fraction(max: float, *, output: str | None = None) -> Gate:
        """At most this share of the rows is rejected."""
        if not (isinstance(max, int | float) and 0 <= max <= 1):
            raise DefinitionError(f"An invalid fraction is from 0 to 1 (5% is 0.05), not {max!r}.")
        return _InvalidFraction(name="invalid_fraction", output=output, most=float(max))

    @staticmethod
    def rows(*, min: int | None = None, max: int | None = None, output: str | None = None) -> Gate:
        """The number of valid rows is within these bounds."""
        bounds = [bound for bound in (min, max) if bound is not None]
        if not bounds or not all(isinstance(bound, int) and bound >= 0 for bound in bounds):
            raise DefinitionError("Gate.rows needs min=, max= or both, as counts of rows.")
        if bounds != sorted(bounds):
            raise DefinitionError(f"Gate.rows can never pass: min={min} is above max={max}.")
        return _Rows(name="rows", output=output, least=min, most=max)

    @staticmethod
    def some_valid(*, output: str | None = None) -> Gate:
        """If there are rows, at least one is valid."""
        return _SomeValid(name="some_valid", output=output)

    @staticmethod
    def expression(name: str, expr: Expression, *, output: str | None = None) -> Gate:
        """An aggregate over the valid rows is not false, or a condition is false for none."""
        library_of(expr, f"Gate {name!r}")
        return ExpressionGate(name=name, output=output, condition=expr)

    @property
    def fingerprint(self) -> str:
        return sha256(self._outline().encode()).hexdigest()[:16]

    @property
    def portable(self) -> bool:
        """Whether an engine other than polars can evaluate it."""
        return True

    def verify(self, contract: Contract) -> None:
        """Raise DefinitionError if the gate cannot apply to rows of this contract."""

    def judge(self, valid: int, invalid: int) -> str | None:
        """Why these counts of rows fail the gate, if they do."""
        return None

    def _outline(self) -> str:
        return repr(self)


class _InvalidFraction(Gate, frozen=True, kw_only=True, eq=False):
    most: float

    def judge(self, valid: int, invalid: int) -> str | None:
        rows = valid + invalid
        if not invalid or invalid / rows <= self.most:
            return None
        return (
            f"{invalid:,} of {rows:,} rows ({invalid / rows * 100:.4g}%) are invalid, "
            f"and at most {self.most * 100:.4g}% may be"
        )


class _Rows(Gate, frozen=True, kw_only=True, eq=False):
    least: int | None
    most: int | None

    def judge(self, valid: int, invalid: int) -> str | None:
        if self.least is not None and valid < self.least:
            return f"there are {valid:,} valid rows, and at least {self.least:,} are required"
        if self.most is not None and valid > self.most:
            return f"there are {valid:,} valid rows, and at most {self.most:,} are allowed"
        return None


class _SomeValid(Gate, frozen=True, kw_only=True, eq=False):
    def judge(self, valid: int, invalid: int) -> str | None:
        if valid or not invalid:
            return None
        if invalid == 1:
            return "the only row is invalid, and at least one must be valid"
        return f"none of the {invalid:,} rows is valid, and at least one must be"


class ExpressionGate(Gate, frozen=True, kw_only=True, eq=False):
    """The engine evaluates `condition`; counts alone cannot fail it."""

    condition: Expression

    @property
    def portable(self) -> bool:
        return library_of(self.condition) == "narwhals"

    def verify(self, contract: Contract) -> None:
        for name in columns_of(self.condition):
            column_named(contract, name, f"Gate {self.name!r}")

    def _outline(self) -> str:
        return repr((self.name, self.output, text_of(self.condition)))
