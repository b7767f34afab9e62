"""JSON and JSON Lines."""

from __future__ import annotations

from pathlib import Path
from typing import IO, TYPE_CHECKING, ClassVar

from tailrace.assets.base import Scan
from tailrace.assets.formats.base import Untyped
from tailrace.assets.formats.text import TextFile, verify_encoding
from tailrace_contracts import Contract

if TYPE_CHECKING:
    import polars as pl


class JsonLines(Untyped, frozen=True, kw_only=True):
    suffixes: ClassVar[tuple[str, ...]] = (".jsonl", ".ndjson")

    encoding: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        verify_encoding(self.encoding)

    def _scan(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        from tailrace.assets.formats.json_reader import lines_of, tabulated

        file = TextFile(path, self.encoding)
        frame = tabulated(lambda: lines_of(file), file, contract)
        return Scan(frame, notation=self._notation(exact=True))

    def _encode(self, frame: pl.LazyFrame, file: IO[bytes]) -> None:
        from tailrace.assets.formats.json_writer import write_lines

        write_lines(frame, file)


class Json(JsonLines, frozen=True, kw_only=True):
    suffixes = (".json",)

    records: str | None = None  # The key that holds the array, with dots between nested keys.

    def _scan(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        from tailrace.assets.formats.json_reader import items_of, tabulated

        file = TextFile(path, self.encoding)
        frame = tabulated(lambda: items_of(file, self.records), file, contract)
        return Scan(frame, notation=self._notation(exact=True))

    def _encode(self, frame: pl.LazyFrame, file: IO[bytes]) -> None:
        from tailrace.assets.formats.json_writer import write_array

        write_array(frame, file, self.records)
