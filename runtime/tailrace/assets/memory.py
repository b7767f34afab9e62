"""The `memory` plugin: rows that live in this process."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import msgspec

from tailrace.assets.base import Delivery, Scan, Sink, Source, Staged
from tailrace.assets.writing import (
    ALREADY_PUBLISHED,
    AssetOptions,
    Ready,
    check_keys,
    check_schemas,
    combine,
    occupied,
)
from tailrace.errors import ConfigurationError, PermanentError, TailraceError
from tailrace.options import parse_options

if TYPE_CHECKING:
    import polars as pl

    from tailrace_contracts import Contract


class MemoryTable:
    """Rows that a pipeline can read and write: `{"plugin": "memory", "frame": table}`."""

    def __init__(self, rows: object = None) -> None:
        self._rows = rows
        self._delivered: set[str] = set()
        self._lock = Lock()

    @property
    def frame(self) -> pl.DataFrame:
        if self._rows is None:
            raise TailraceError("This MemoryTable has no rows: no load has published to it yet.")
        return _as_frame(self._rows).collect()

    @property
    def records(self) -> list[dict[str, Any]]:
        """The rows as dicts. There are none until a load publishes."""
        return [] if self._rows is None else self.frame.to_dicts()

    def __repr__(self) -> str:
        return "MemoryTable()"

    def __deepcopy__(self, memo: object) -> MemoryTable:
        return self  # It names a place, as a path does: a copied profile writes to the same one.


class MemoryOptions(AssetOptions, frozen=True, kw_only=True):
    frame: Any


class MemorySource(Source):
    def __init__(self, table: MemoryTable, where: str) -> None:
        self._table = table
        self._where = where

    @property
    def location(self) -> str:
        return "memory"

    def read(self, contract: Contract, scratch: Path) -> list[Scan]:
        if (rows := self._table._rows) is None:
            raise PermanentError(
                f"{self._where}: nothing has been written to its MemoryTable. Run the pipeline "
                "that fills it first, or give it rows: MemoryTable(rows)."
            )
        if isinstance(rows, list | tuple) and not rows:  # With no record, nothing names a column.
            rows = {column.name: [] for column in contract.columns}
        return [Scan(_as_frame(rows))]


class MemorySink(Sink):
    def __init__(self, table: MemoryTable, options: MemoryOptions, where: str) -> None:
        self._table = table
        self._options = options
        self._where = where
        self.write_mode = options.write_mode

    @property
    def location(self) -> str:
        return "memory"

    @contextmanager
    def stage(self, delivery: Delivery) -> Iterator[Staged]:
        table, keys, name = self._table, self._options.keys, f"the MemoryTable of {self._where}"
        with table._lock:
            if self._options.needs_marker and delivery.key in table._delivered:
                yield ALREADY_PUBLISHED
                return
            check_keys(delivery.frame, keys, name)
            rows = delivery.frame
            if self.write_mode != "overwrite" and table._rows is not None and len(table.frame):
                if self.write_mode == "error":
                    raise occupied(name)
                check_schemas(table.frame.schema, rows.collect_schema(), name)
                rows = combine([table.frame.lazy()], rows, keys)
            yield Ready(partial(self._publish, rows.collect(), delivery.key))

    def _publish(self, rows: pl.DataFrame, key: str) -> None:
        self._table._rows = rows
        self._table._delivered.add(key)


def source(given: Mapping[str, object], where: str) -> Source:
    rows = parse_options(MemoryOptions, given, where).frame
    if isinstance(rows, MemoryTable):
        return MemorySource(rows, where)
    is_records = isinstance(rows, list | tuple) and all(map(_is_record, rows))
    if not (is_records or _is_columns(rows) or _is_frame(rows)):
        raise ConfigurationError(
            f"{where}: 'frame' must be a polars, pandas or Arrow table, a list of dicts or of "
            f"records, or a dict of columns. This {type(rows).__name__} is none of those."
        )
    return MemorySource(MemoryTable(rows), where)


def sink(given: Mapping[str, object], where: str) -> Sink:
    options = parse_options(MemoryOptions, given, where)
    options.check_mode(where)
    if not isinstance(options.frame, MemoryTable):
        raise ConfigurationError(
            f"{where}: to be written, 'frame' must be a MemoryTable(). After the run, the rows "
            "are its .frame and its .records."
        )
    return MemorySink(options.frame, options, where)


def _is_record(row: object) -> bool:
    is_model = hasattr(row, "model_dump") or dataclasses.is_dataclass(row)
    return is_model or isinstance(row, Mapping | msgspec.Struct)


def _is_columns(rows: object) -> bool:
    return isinstance(rows, Mapping) and all(isinstance(c, list | tuple) for c in rows.values())


def _is_frame(rows: object) -> bool:
    is_lazy = "polars" in sys.modules and isinstance(rows, sys.modules["polars"].LazyFrame)
    return is_lazy or hasattr(rows, "__arrow_c_stream__")


def _as_frame(rows: Any) -> pl.LazyFrame:
    import polars as pl

    from tailrace.assets.cells import loose_column

    if isinstance(rows, pl.DataFrame | pl.LazyFrame):
        return rows.lazy()
    if "pandas" in sys.modules and isinstance(rows, sys.modules["pandas"].DataFrame):
        loose = rows.select_dtypes(object, exclude=["string"]).columns  # Arrow refuses mixed cells.
        return pl.LazyFrame(
            loose_column(str(name), cells.where(cells.notna(), None).tolist())
            if name in loose
            else pl.Series(str(name), cells, nan_to_null=True)
            for name, cells in rows.items()
        )
    if _is_frame(rows):
        return pl.DataFrame(rows).lazy()
    columns = rows if isinstance(rows, Mapping) else _transpose(rows)
    return pl.LazyFrame([loose_column(name, cells) for name, cells in columns.items()])


def _transpose(rows: Sequence[Any]) -> dict[str, list[Any]]:
    records = [_as_mapping(row) for row in rows]
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def _as_mapping(row: Any) -> Mapping[str, Any]:
    if isinstance(row, Mapping):
        return row
    if isinstance(row, msgspec.Struct):
        return msgspec.structs.asdict(row)
    return dict(row.model_dump()) if hasattr(row, "model_dump") else dataclasses.asdict(row)
