"""Split delimited text into rows of cells, a block at a time.

polars parses a block fast, but cannot tell a short row from empty cells, forgets which cells were
quoted and gives up on a stray quote. So its result is used only where none of that can matter.
Any other piece of it goes through a regular expression that knows the whole grammar.
"""

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import polars as pl

from tailrace.assets.formats.table import HEADER_ROWS, Header, Table, find_header, trimmed
from tailrace.assets.formats.text import MAX_ROW_BYTES, TextFile, end_of_lines
from tailrace.rows.dtypes import json_of
from tailrace.rows.reserved import FAULT, RAW, ROW
from tailrace.rows.streams import ahead
from tailrace_contracts import Contract, ContractError

FORMULA = r"'*[-=+@\t\r]"  # What makes a spreadsheet compute a cell, behind any earlier escapes.
# Text that polars takes for the start of a file: zlib's, of which it finds no rows, and a mark.
_SIGNATURES = (b"x\x01", b"x^", b"x\xda", BOM_UTF8)
_PIECE_BYTES = 1 << 18
_HEAD_LINES = 2 * HEADER_ROWS
_LONG_HEAD_BYTES = 2 << 20  # Rows that fill this much are no titles.
_OPEN_QUOTE = r' *"(?:[^"]|"")*'


class _Row(NamedTuple):
    cells: Sequence[str | None]
    size: int  # In bytes.
    is_quoted: bool  # Every cell is.


class CsvReader:
    def __init__(
        self,
        file: TextFile,
        contract: Contract,
        *,
        separators: Sequence[str],
        has_header: bool,
        title_rows: int = 0,
        trim: bool,
        unescape: bool,
    ) -> None:
        self._file, self._trim, self._unescape = file, trim, unescape
        head_by = cache(partial(self._split_head, self._head()))
        header: Header[str] = Header(separators[0], 0, [], 0)
        if has_header:
            for separator in separators:
                cells = (row.cells for row in head_by(separator)[:HEADER_ROWS])
                found = find_header(separator, cells, contract)
                header = max(header, found, key=lambda it: it.rank)
                if (header.row, header.matches) == (1, len(contract.columns)):
                    break
        else:
            names = [column.name for column in contract.columns]
            header = header._replace(names=names, matches=len(names))
        self.separator, self._header_row = header.grid, header.row
        self.table = Table(header, contract, str(file.path), title_rows)
        self._cells = dict.fromkeys(self.table.names, pl.String)
        self.schema = pl.Schema({**self._cells, FAULT: pl.String, RAW: pl.String, ROW: pl.Int64})

        top = head_by(self.separator)
        self._preamble_bytes = sum(row.size for row in top[: header.row])
        width = len(self._cells)
        written = [row for row in top[header.row - 1 :] if has_header and len(row.cells) == width]
        # The first cells of each column.
        self.top = {
            name: [row.cells[at] for row in written[:HEADER_ROWS]]
            for at, name in enumerate(self._cells)
        }
        # Where even headers and numbers are quoted, "" is the only way to write "nothing".
        self._quotes_all = has_header and all(row.is_quoted for row in written)
        self._has_empty_text = trim and not self._quotes_all

    def batches(self) -> Iterator[pl.DataFrame]:
        row, rest = self._header_row + 1, b""  # The rest is a row whose quote is still open.
        for pieces in ahead(self._parse_in_pieces, self._lines()):
            parts = []
            while pieces:
                lines, cells = pieces.pop(0)
                if rest:  # With all that follows, or a long cell would be searched again and again.
                    lines = b"".join([rest, lines, *(piece for piece, _ in pieces)])
                    cells, rest, pieces = self._parse_quickly(lines), b"", []
                if cells is None:
                    cells, used = self._parse_carefully(lines, row)
                    rest = lines[used:]
                parts.append(cells.hstack([_numbers_from(row, cells.height)]))
                row += cells.height
                if len(rest) > MAX_ROW_BYTES:
                    raise self._file.too_long(row, "Look there for a quote that is never closed.")
            yield self._finish(pl.concat(parts))
        if rest:
            raise ContractError(
                f"Row {row:,} of {self._file.path} opens a quote that is never closed. Close it, "
                "or check whether the file was cut short."
            )

    def _lines(self) -> Iterator[bytes]:
        """All below the header, cut where rows seem to end."""
        rest, skip = b"", self._preamble_bytes
        for block in self._file.blocks():
            block, skip = block[skip:], max(0, skip - len(block))
            lines, rest = _whole_rows(rest + block)
            if lines:
                yield lines
            if len(rest) - end_of_lines(rest) > MAX_ROW_BYTES:
                break  # That line is enough to be refused, with the number of its row.
        if rest:
            yield _terminated(rest)

    def _head(self) -> bytes:
        head, ends = b"", 0
        for block in self._file.blocks(1 << 16):
            head += block
            ends += block.count(b"\n") + block.count(b"\r")
            if ends > (_HEAD_LINES if len(head) < _LONG_HEAD_BYTES else 10):
                return _whole_rows(head)[0]
            if len(head) > MAX_ROW_BYTES:
                if lines := _whole_rows(head)[0]:
                    return lines
                raise self._file.too_long(1, "Check that it is a text file with line ends.")
        if not head.strip():
            raise ContractError(f"{self._file.path} is empty. Even without rows it needs a header.")
        return _terminated(head)

    def _split_head(self, head: bytes, separator: str) -> list[_Row]:
        if b'"' in head:
            rows = self._split(head, separator).select("cells", "bytes", "quoted")
            return [*map(_Row._make, rows.head(_HEAD_LINES).rows())]
        # Without quotes there is no grammar to speak of, and a query would cost more than the file.
        try:
            return [
                _Row(line.rstrip(b"\r\n").decode().split(separator), len(line), False)
                for line in head.splitlines(keepends=True)[:_HEAD_LINES]
            ]
        except UnicodeDecodeError:
            raise self._file.undecodable() from None

    def _parse_in_pieces(self, lines: bytes) -> list[tuple[bytes, pl.DataFrame | None]]:
        """One untidy row costs a piece, not a block. A piece without cells needs care."""
        if (cells := self._parse_quickly(lines)) is not None or len(lines) < 2 * _PIECE_BYTES:
            return [(lines, cells)]
        pieces: list[tuple[bytes, pl.DataFrame | None]] = []
        start = failures = 0
        while start < len(lines):
            # Where one piece after another fails, they grow, so that trying costs little.
            end = lines.find(b"\n", start + (_PIECE_BYTES << max(failures - 1, 0))) + 1
            piece = _whole_rows(lines[start:end])[0] if end else lines[start:]
            pieces.append((piece, cells := self._parse_quickly(piece)))
            start, failures = start + len(piece), failures + 1 if cells is None else 0
        return pieces

    def _parse_quickly(self, lines: bytes) -> pl.DataFrame | None:
        if len(lines) > MAX_ROW_BYTES or lines.startswith(_SIGNATURES):
            return None
        has_quotes = b'"' in lines
        try:
            if (has_quotes or b"\r" in lines) and _as_text(lines).str.contains(
                self._untidy()
            ).item():
                return None
            cells = pl.read_csv(
                lines, has_header=False, schema=self._cells, separator=self.separator
            )
        except (pl.exceptions.PolarsError, OSError):
            return None
        if cells.to_series(-1).has_nulls():
            separators = lines.count(self.separator.encode())
            if has_quotes:
                quoted = pl.all().str.count_matches(self.separator, literal=True).sum()
                separators -= sum(cells.select(quoted).row(0))
            if separators != cells.height * (cells.width - 1):
                return None
        for name in self.table.text_names if self._trim else ():
            _swap(cells, trimmed(cells[name]))
        nothing = pl.Series(dtype=pl.String).clear(cells.height)
        return cells.hstack([nothing.alias(FAULT), nothing.alias(RAW)])

    def _untidy(self) -> str:
        """A lone CR, a quote in the midst of a cell, or white space just inside or outside one."""
        edge = _literal(self.separator)
        return (
            rf'\r[^\n]|[^{edge}\n"]"[^{edge}\r\n"]|[{edge}\n]"\s|^"\s|\s"[{edge}\r\n]'
            rf'|[{edge}\n] +"|" +[{edge}\r\n]'
        )

    def _parse_carefully(self, lines: bytes, row: int) -> tuple[pl.DataFrame, int]:
        """The rows, and how many bytes they take. The rest is a row whose quote is still open."""
        rows = self._split(lines, self.separator)
        if (rows["bytes"] > MAX_ROW_BYTES).any():
            offset = (rows["bytes"] > MAX_ROW_BYTES).arg_true()[0]
            raise self._file.too_long(row + offset, "Look there for a stray quote.")
        cells, width = pl.col("cells"), len(self._cells)
        ragged = cells.list.len() != width
        as_json = json_of(cells.list.eval(pl.element().fill_null("")))
        parsed = rows.select(
            *(
                cells.list.get(n, null_on_oob=True).alias(name)
                for n, name in enumerate(self._cells)
            ),
            pl.when(ragged)
            .then(
                pl.format(f"the row has {{}} fields and the header has {width}", cells.list.len())
            )
            .alias(FAULT),
            pl.when(ragged).then(as_json).alias(RAW),
        )
        return parsed, int(rows["bytes"].sum())

    def _split(self, lines: bytes, separator: str) -> pl.DataFrame:
        """For each complete row its `cells`, its `bytes` and whether it is all `quoted`."""
        try:
            text = _as_text(lines)
        except pl.exceptions.PolarsError:
            raise self._file.undecodable() from None
        edge = _literal(separator)
        end = rf"(?:{edge}|\r\n|\n|\r)"
        grammar = rf'{_OPEN_QUOTE}" *{end}|{_OPEN_QUOTE}\z|[^{edge}\r\n]*{end}'
        tokens = text.str.extract_all(grammar).explode().to_frame("token")

        token, body, quoted = pl.col("token"), pl.col("body"), pl.col("quoted")
        is_open = tokens.tail(1).select(token.str.contains(rf"^{_OPEN_QUOTE}\z")).item()
        unquoted = (
            body.str.strip_chars(" ")
            .str.slice(1)
            .str.head(-1)
            .str.replace_all('""', '"', literal=True)
        )
        bare = body.str.strip_chars() if self._trim else body
        return (
            tokens.head(-1 if is_open else tokens.height)
            .lazy()
            .with_columns(
                last=~token.str.ends_with(separator),
                body=token.str.strip_suffix(separator).str.strip_chars_end("\r\n"),
            )
            .with_columns(
                quoted=pl.when(body.str.contains('"', literal=True))
                .then(body.str.contains(rf'^{_OPEN_QUOTE}" *$'))
                .otherwise(False),
                row=(pl.col("last").cum_sum() - pl.col("last")).set_sorted(),
            )
            .with_columns(cells=pl.when(quoted).then(unquoted).when(bare != "").then(bare))
            .group_by("row", maintain_order=True)
            .agg("cells", pl.col("last").last(), quoted.all(), bytes=token.str.len_bytes().sum())
            .filter("last")
            .collect(engine="in-memory")
        )

    def _finish(self, cells: pl.DataFrame) -> pl.DataFrame:
        first = cells.to_series(0)
        if first.has_nulls() or (first < "!").any():  # The cheapest sign of an empty row.
            cells = self.table.without_empty_rows(cells, has_empty_text=self._has_empty_text)
        if self._header_row:
            cells = self.table.with_repeated_headers_marked(cells)
        for name in self.table.text_names:
            # Comparing is the quicker way to see that no cell starts with an apostrophe.
            if self._unescape and (cells[name] < "(").any():
                _swap(cells, cells[name].str.replace(f"^'({FORMULA})", "$1"))
            if self._quotes_all:
                _swap(cells, cells[name].replace("", None))
        return cells


def _numbers_from(row: int, count: int) -> pl.Series:
    return pl.int_range(row, row + count, eager=True).alias(ROW)


def _swap(cells: pl.DataFrame, column: pl.Series) -> None:
    """Unlike `with_columns`, this costs nothing for the columns that stay."""
    cells.replace_column(cells.get_column_index(column.name), column)


def _as_text(lines: bytes) -> pl.Series:
    return pl.Series([lines]).cast(pl.String)


def _literal(separator: str) -> str:
    return rf"\x{ord(separator):02x}"


def _terminated(lines: bytes) -> bytes:
    return lines if lines.endswith(b"\n") else lines + b"\n"


def _whole_rows(data: bytes) -> tuple[bytes, bytes]:
    """Cut after the last line, or a little earlier if that seems to be inside quotes."""
    end = cut = end_of_lines(data)
    quotes = data.count(b'"', 0, end) if b'"' in data else 0
    for _ in range(100):
        if quotes % 2 == 0:
            end = cut or end
            break
        earlier = data.rfind(b"\n", 0, max(cut - 1, 0)) + 1
        quotes, cut = quotes - data.count(b'"', earlier, cut), earlier
    return data[:end], data[end:]
