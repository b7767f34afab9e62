"""CSV and TSV."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import IO, TYPE_CHECKING, ClassVar

from tailrace.assets.base import Scan
from tailrace.assets.formats.base import Untyped
from tailrace.assets.formats.text import TextFile, verify_encoding
from tailrace_contracts import Contract, ContractError

if TYPE_CHECKING:
    import polars as pl


class Csv(Untyped, frozen=True, kw_only=True):
    suffixes: ClassVar[tuple[str, ...]] = (".csv",)
    _separators: ClassVar[str] = ",;\t|"  # The first is for writing.

    separator: str | None = None
    encoding: str | None = None
    header: bool = True  # Without one, the columns are in the contract's order.
    title_rows: int = 0  # So many rows above the header are no data, whatever they look like.
    trim: bool = True
    null_values: tuple[str, ...] = ()
    escape_formulas: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        verify_encoding(self.encoding)
        if (it := self.separator) is not None and (len(it.encode()) != 1 or it in '"\r\n '):
            raise ValueError("separator is one ASCII character, and not a quote, space or line end")

    def _scan(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        from tailrace.assets.formats.csv_points import points_are_in_doubt
        from tailrace.assets.formats.csv_reader import CsvReader
        from tailrace.assets.formats.table import with_nulls
        from tailrace.rows.brakes import Brake
        from tailrace.rows.streams import frame_of

        file = TextFile(path, self.encoding)
        reader = CsvReader(
            file,
            contract,
            separators=self.separator or self._separators,
            has_header=self.header,
            title_rows=self.title_rows,
            trim=self.trim,
            unescape=self.escape_formulas,
        )
        commas_seen = not self.decimal and points_are_in_doubt(file, reader)
        brake = Brake()
        cells = frame_of(lambda: brake.on(reader.batches()), reader.schema)
        notation = self._notation(commas_seen=commas_seen)
        return Scan(with_nulls(cells, self.null_values), notation=notation, brake=brake)

    def _encode(self, frame: pl.LazyFrame, file: IO[bytes]) -> None:
        from tailrace.assets.formats.csv_writer import refuse_lookalikes, spelt

        separator = self.separator or self._separators[0]
        null = self.null_values[0] if self.null_values else ""
        if null:
            refuse_lookalikes(frame, null)
        if not {*null}.isdisjoint(f'{separator}"\r\n'):
            null = '"' + null.replace('"', '""') + '"'
        header, cells = spelt(frame, separator, self._notation(), escape=self.escape_formulas)
        options = {
            "separator": separator,
            "quote_style": "never",
            "include_header": False,
            "null_value": null,
        }
        parts = [header, cells] if self.header else [cells]
        if self.encoding is None:
            for part in parts:
                part.sink_csv(file, **options)  # type: ignore[call-overload]
            return
        encoder = codecs.getincrementalencoder(self.encoding)()
        for batch in (batch for part in parts for batch in part.collect_batches()):
            try:
                file.write(encoder.encode(batch.write_csv(**options)))  # type: ignore[call-overload]
            except UnicodeEncodeError:
                raise ContractError(
                    f"Some text has characters that {self.encoding} lacks. Remove the asset's "
                    "encoding option to write UTF-8."
                ) from None


class Tsv(Csv, frozen=True, kw_only=True):
    suffixes = (".tsv", ".tab")
    _separators = "\t,;|"
