"""JSON and JSON Lines."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, ClassVar

from tailrace.assets.base import Scan
from tailrace.assets.formats.base import Untyped
from tailrace.assets.formats.text import TextFile, verify_encoding
from tailrace_contracts import Contract, ContractError

if TYPE_CHECKING:
    import polars as pl


class JsonLines(Untyped, frozen=True, kw_only=True):
    suffixes: ClassVar[tuple[str, ...]] = (".jsonl", ".ndjson")

    encoding: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        verify_encoding(self.encoding)

    def _scan(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        from tailrace.assets.formats.json_reader import has_decimal_commas, tabulated
        from tailrace.rows.brakes import Brake

        file = TextFile(path, self.encoding)
        commas_seen = not self.decimal and has_decimal_commas(self._batches(file), file, contract)
        notation = self._notation(exact=True, commas_seen=commas_seen)
        brake = Brake()
        frame = tabulated(lambda: brake.on(self._batches(file)), file, contract, notation)
        return Scan(frame, notation=notation, brake=brake)

    def _batches(self, file: TextFile) -> Iterator[pl.DataFrame]:
        from tailrace.assets.formats.json_reader import lines_of

        return lines_of(file)

    def _encode(self, frame: pl.LazyFrame, file: IO[bytes]) -> None:
        if self.decimal == ",":  # It would read back as a thousand times more.
            raise ContractError(
                "JSON is written with decimal points. Remove the asset's decimal option."
            )
        self._write(frame, file)

    def _write(self, frame: pl.LazyFrame, file: IO[bytes]) -> None:
        from tailrace.assets.formats.json_writer import write_lines

        write_lines(frame, file)


class Json(JsonLines, frozen=True, kw_only=True):
    suffixes = (".json",)

    records: str | None = None  # The key that holds the array, with dots between nested keys.

    def _batches(self, file: TextFile) -> Iterator[pl.DataFrame]:
        from tailrace.assets.formats.json_reader import items_of

        return items_of(file, self.records)

    def _write(self, frame: pl.LazyFrame, file: IO[bytes]) -> None:
        from tailrace.assets.formats.json_writer import write_array

        write_array(frame, file, self.records)
