"""Hand rows to an implementation in its engine's form, and take back whatever it returns."""

import sys
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, get_args

import polars as pl

from tailrace.assets.base import Scan
from tailrace.errors import ConfigurationError, suggest, with_article
from tailrace.extras import require
from tailrace.packages import package_of
from tailrace.rows.records import from_records, to_records
from tailrace_contracts import Contract, ContractError, Data, Shape

ENGINES = ("polars", "pyarrow", "pandas", "python", "sql")
_CONNECTION, _ZONES = "duckdb", "zones"


def to_engine(
    frame: pl.LazyFrame,
    contract: Contract,
    engine: str,
    annotation: object,
    *,
    session: dict[str, Any],
    name: str,
    computes: bool = True,
) -> object:
    """What the parameter `name` receives. The conversions of one attempt share `session`.

    A sink computes nothing, and so gets exactly the contract's types.
    """
    match engine:
        case "polars":
            return frame.collect() if pl.DataFrame in (annotation, *get_args(annotation)) else frame
        case "pyarrow":
            return frame.collect().to_arrow()
        case "pandas":
            from tailrace.rows.arrow import for_arithmetic

            pandas, rows = require("pandas", "pandas"), frame.collect()
            table = for_arithmetic(rows) if computes else rows.to_arrow()
            # NumPy's types would turn an integer column with a null into floats.
            return table.to_pandas(types_mapper=pandas.ArrowDtype)
        case "python":
            return to_records(frame, contract)
        case "sql":
            connection = _connection(session)
            zones = session.setdefault(_ZONES, set())
            zones.update(*(_zones_in(column.shape) for column in contract.columns))
            # DuckDB has one zone for all columns, and would take the machine's.
            connection.execute("SET TimeZone = ?", [*zones] if len(zones) == 1 else ["UTC"])
            connection.register(name, frame.collect().to_arrow())
            return connection.view(name)
    raise ConfigurationError(f"There is no engine {engine!r}. {suggest(engine, ENGINES)}")


def from_engine(value: Any, contract: Contract, *, session: dict[str, object]) -> list[Scan]:
    """Scans of a frame of any engine, of SQL text, or of an iterable of records or of frames."""
    if isinstance(value, str) and _CONNECTION in session:
        value = _connection(session).sql(value)
    if scan := _scan_of(value, contract):
        return [scan]
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping | Data):
        raise _not_rows(value, contract)
    items = iter(value)
    for first in items:
        items = chain([first], items)
        if _is_frame(first):
            copies = map(_detached, items)
            return [it for item in copies for it in from_engine(item, contract, session=session)]
        return [from_records(value if isinstance(value, list) else items, contract)]
    return []


def _is_frame(value: object) -> bool:
    return _is_arrow(value) or _library_of(value) in ("polars", "narwhals", "pandas")


def _detached(frame: Any) -> Any:
    """Arrow shares the memory of a pandas frame, which a generator may fill again."""
    return frame.copy() if _library_of(frame) == "pandas" else frame


def _library_of(value: object) -> str:
    return package_of(type(value).__module__)


def _not_rows(value: object, contract: Contract) -> ContractError:
    return ContractError(
        f"Rows of {contract.name} were expected, but {with_article(type(value))} was returned. "
        "Return a frame, or an iterable of records or dicts."
    )


def _connection(session: dict[str, object]) -> Any:
    if _CONNECTION not in session:
        session[_CONNECTION] = require("duckdb", "duckdb").connect()
    return session[_CONNECTION]


def _zones_in(shape: Shape) -> set[str]:
    inner = [shape.item] if shape.item else [field.shape for field in shape.fields]
    return {shape.zone} if shape.zone else set().union(*map(_zones_in, inner))


def _scan_of(value: Any, contract: Contract) -> Scan | None:
    if isinstance(value, pl.DataFrame | pl.LazyFrame):
        return Scan(value.lazy())
    if _library_of(value) == "narwhals":
        return _scan_of(value.to_native(), contract)
    if isinstance(value, pl.Series) and value.dtype != pl.Struct:
        return Scan(value.to_frame().lazy())
    if (pandas := sys.modules.get("pandas")) and isinstance(
        value, pandas.DataFrame | pandas.Series
    ):
        return _scan_of_pandas(pandas.DataFrame(value), contract)
    return _scan_of_arrow(value, contract) if _is_arrow(value) else None


def _is_arrow(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")


def _scan_of_arrow(value: Any, contract: Contract) -> Scan:
    import pyarrow

    from tailrace.rows.arrow import from_arrow

    is_column = isinstance(value, pyarrow.Array | pyarrow.ChunkedArray)
    if is_column and not pyarrow.types.is_struct(value.type):
        raise _not_rows(value, contract)
    return Scan(from_arrow(pyarrow.table(value), contract).lazy())


def _scan_of_pandas(table: Any, contract: Contract) -> Scan:
    import pyarrow

    if any(name is not None and name not in table.columns for name in table.index.names):
        table = table.reset_index()  # Where a groupby leaves its keys.
    try:
        columns = [pyarrow.array(cells, from_pandas=True) for _, cells in table.items()]
    except (pyarrow.ArrowException, OverflowError):
        # A column of objects has mixed types, so each row must be judged by itself.
        return from_records(
            table.astype(object).where(table.notna(), None).to_dict("records"), contract
        )
    return _scan_of_arrow(pyarrow.table(columns, names=list(map(str, table.columns))), contract)
