"""Look at users' narwhals and polars expressions without importing either library."""

import re
from typing import Any, Literal

from tailrace_contracts.errors import DefinitionError

Expression = Any  # A narwhals.Expr, or a polars.Expr.


def library_of(expression: Expression, where: str = "A rule") -> Literal["narwhals", "polars"]:
    for base in type(expression).__mro__:
        if base.__name__ == "Expr" and base.__module__.startswith("narwhals"):
            return "narwhals"
        if base.__name__ == "Expr" and base.__module__.startswith("polars"):
            return "polars"
    raise DefinitionError(
        f"{where} needs a narwhals or polars expression, such as nw.col('end') >= nw.col('start'), "
        f"but was given a {type(expression).__name__}."
    )


def text_of(expression: Expression) -> str:
    """The whole expression as text that is the same in every process."""
    if library_of(expression) == "polars":
        return str(expression.meta.serialize(format="json"))
    return re.sub(r" at 0x[0-9a-f]+", "", repr(expression))


def columns_of(expression: Expression) -> list[str]:
    """The columns that an expression names outright."""
    if library_of(expression) == "polars":
        return list(expression.meta.root_names())
    named = re.findall(r"(?<![\w.])col\(([^()]+)\)", repr(expression))
    return [name for names in named for name in names.split(", ")]
