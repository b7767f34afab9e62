"""The `memory` plugin: rows that live in this process."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import asdict

from tailrace.assets.base import Delivery, Scan, Sink, Source, Staged
from tailrace.assets.writing import (
    ALREADY_PUBLISHED,
    AssetOptions,
    Ready,
    check_keys,
    check_schemas,
    combine,
    occupied,
    without_older,
)
from tailrace.errors import ConfigurationError, PermanentError, TailraceError
from tailrace.options import parse_options

if TYPE_CHECKING:
    import polars as pl

    from tailrace_contracts import Contract


class MemoryTable:
    """Rows that a pipeline can read and write: `{"plugin": "memory", "frame": table}`."""

    def __init__(self, rows: Any = None) -> None:
        self._rows = rows
        self._delivered: set[str] = set()
        self._lock = Lock()

    @property
    def frame(self) -> pl.DataFrame:
        if self._rows is None:
            raise TailraceError("This MemoryTable has no rows: no load has published to it yet.")
        import polars as pl

        rows = self._rows
        if isinstance(rows, list | tuple):
            records = [asdict(row) if isinstance(row, Struct) else row for row in rows]
            return pl.DataFrame(records, infer_schema_length=None)
        return rows.collect() if isinstance(rows, pl.LazyFrame) else pl.DataFrame(rows)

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
        return f"{self._where} in memory"

    def read(self, contract: Contract, scratch: Path) -> list[Scan]:
        if (rows := self._table._rows) is None:
            raise PermanentError(
                f"{self._where}: nothing has been written to its MemoryTable. Run the pipeline "
                "that fills it first, or give it rows: MemoryTable(rows)."
            )
        from tailrace.rows import from_engine

        return from_engine(rows, contract, session={})


class MemorySink(Sink):
    idempotent = True

    def __init__(self, table: MemoryTable, options: MemoryOptions, where: str) -> None:
        self._table = table
        self._options = options
        self._where = where
        self.write_mode = options.write_mode

    @property
    def location(self) -> str:
        return f"{self._where} in memory"

    @contextmanager
    def stage(self, delivery: Delivery) -> Iterator[Staged]:
        table, keys, name = self._table, self._options.keys, self.location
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
                held = table.frame.lazy()
                if delivery.order:
                    rows = without_older(rows, held, keys, delivery.order.column)
                rows = combine([held], rows, keys)
            yield Ready(partial(self._publish, rows.collect(), delivery.key))

    def _publish(self, rows: pl.DataFrame, key: str) -> None:
        self._table._rows = rows
        self._table._delivered.add(key)


def source(given: Mapping[str, object], where: str) -> Source:
    rows = parse_options(MemoryOptions, given, where).frame
    if isinstance(rows, MemoryTable):
        return MemorySource(rows, where)
    # An iterator or a reader would be spent by the first attempt, and a retry would find no rows.
    if not isinstance(rows, list | tuple) and not _is_frame(rows):
        raise ConfigurationError(
            f"{where}: 'frame' must be a polars, pandas or Arrow table, or a list of records or "
            f"dicts. This {type(rows).__name__} is none of those."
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


def _is_frame(rows: object) -> bool:
    is_table = hasattr(rows, "__arrow_c_stream__") or hasattr(rows, "collect_schema")
    return is_table and not hasattr(rows, "read_next_batch")
