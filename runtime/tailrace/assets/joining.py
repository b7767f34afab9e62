"""Join new rows to files that hold some already, for appending and merging.

Text is copied record by record and never converted, so no held cell can change on the way.
"""

import csv
import gzip
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar, cast

import msgspec
import polars as pl

from tailrace.assets.formats import Format
from tailrace.assets.formats.base import Untyped, open_bytes, unpacked
from tailrace.assets.formats.columnar import Parquet
from tailrace.assets.formats.csv_reader import FORMULA
from tailrace.assets.formats.delimited import Csv
from tailrace.assets.formats.json import Json, JsonLines
from tailrace.assets.spellings import Cells, respelt
from tailrace.assets.writing import check_columns, check_schemas, combine, misfit

_BATCH_RECORDS = 10_000
_ESCAPED = re.compile(f"'{FORMULA}")
_fields = msgspec.json.Decoder(dict[str, Any], float_hook=str).decode  # A float would round.


class Key(NamedTuple):
    name: str
    position: int
    kind: pl.DataType


Keys = Sequence[Key]
Record = TypeVar("Record")


class Joiner(ABC):
    def __init__(self, kind: Format, scratch: Path, location: str) -> None:
        self._kind, self._scratch, self._location = kind, scratch, location

    @abstractmethod
    def columns(self, file: Path) -> list[str]:
        """As the file spells them. A file of text with no records may have none."""

    @abstractmethod
    def join(self, held: Sequence[Path], new: Path, keys: Keys, joined: Path) -> None:
        """Write the held rows whose keys are not among the new, and then the new."""

    def order(self, held: Path, rows: pl.LazyFrame) -> list[int] | None:
        """Where the held columns are in the rows, if elsewhere. Other columns are an error."""
        # Text may need a row to show its columns.
        return self._order(self.columns(held), self.columns(self._written(rows.head(1))))

    def _order(self, old: list[str], new: list[str]) -> list[int] | None:
        if not old or not new or old == new:
            return None
        check_columns(old, new, self._location)
        return [new.index(name) for name in old]

    def _written(self, rows: pl.LazyFrame) -> Path:
        self._kind.write(rows, sample := self._scratch / "sample")
        return sample

    def _merged(
        self,
        held: Sequence[Path],
        new: Path,
        keys: Keys,
        records: Callable[[Path], Iterator[Record]],
        key_of: Callable[[Record], Cells],
    ) -> Iterator[Record]:
        """The records that `join` writes, from files of text."""
        kinds, notation = [key.kind for key in keys], cast(Untyped, self._kind)._notation()

        def keyed(file: Path) -> Iterator[tuple[Record, Cells]]:
            rest = records(file)
            while batch := [*islice(rest, _BATCH_RECORDS)]:
                yield from zip(batch, respelt([*map(key_of, batch)], kinds, notation), strict=True)

        replaced = {key for _, key in keyed(new)} if keys else set()
        for file in held:
            yield from (
                (it for it, key in keyed(file) if key not in replaced) if keys else records(file)
            )
        yield from records(new)


@contextmanager
def joiner(kind: Format, scratch: Path, location: str) -> Iterator[Joiner]:
    try:
        if isinstance(kind, Csv):
            yield _Delimited(kind, scratch, location)
        elif isinstance(kind, Json):
            yield _JsonArray(kind, scratch, location)
        elif isinstance(kind, JsonLines):
            yield _JsonLines(kind, scratch, location)
        else:
            yield _Columnar(kind, scratch, location)
    except (UnicodeError, csv.Error, msgspec.MsgspecError, KeyError, pl.exceptions.ComputeError):
        fault = "what it holds is not in the format and encoding that the asset's options describe"
        raise misfit(location, fault) from None


class _Columnar(Joiner):
    def columns(self, file: Path) -> list[str]:
        return self._scan(file).collect_schema().names()

    def order(self, held: Path, rows: pl.LazyFrame) -> list[int] | None:
        old, new = self._scan(held).collect_schema(), rows.collect_schema()
        if old != new:  # The format may store a type as another.
            new = self._scan(self._written(rows.clear())).collect_schema()
            check_schemas(old, new, self._location)
        return self._order(old.names(), new.names())

    def join(self, held: Sequence[Path], new: Path, keys: Keys, joined: Path) -> None:
        names = [key.name for key in keys]
        self._kind.write(combine(list(map(self._scan, held)), self._scan(new), names), joined)

    def _scan(self, file: Path) -> pl.LazyFrame:
        scan = pl.scan_parquet if isinstance(self._kind, Parquet) else pl.scan_ipc
        return scan(unpacked(file, self._scratch), glob=False, hive_partitioning=False)


class _Delimited(Joiner):
    def __init__(self, kind: Csv, scratch: Path, location: str) -> None:
        super().__init__(kind, scratch, location)
        self._has_header, self._trims, self._escapes = kind.header, kind.trim, kind.escape_formulas
        self._separator = kind.separator or kind._separators[0]
        self._encoding = kind.encoding or "utf-8"
        csv.field_size_limit(2**31 - 1)  # The default is below the size of cells that we write.

    def columns(self, file: Path) -> list[str]:
        for _, cells in self._records(file):
            if self._has_header:
                return [cell.removeprefix("\ufeff") for cell in cells]
            return [f"column {number}" for number in range(1, len(cells) + 1)]
        return []

    def join(self, held: Sequence[Path], new: Path, keys: Keys, joined: Path) -> None:
        def key_of(record: tuple[str, list[str]]) -> Cells:
            return tuple([self._as_read(*record, key.position) for key in keys])

        def body(file: Path) -> Iterator[tuple[str, list[str]]]:
            return islice(self._records(file), self._has_header, None)

        with io.TextIOWrapper(_create(joined), self._encoding, newline="") as out:
            first = next(file for file in (*held, new) if file is new or self.columns(file))
            out.writelines(text for text, _ in islice(self._records(first), self._has_header))
            out.writelines(text for text, _ in self._merged(held, new, keys, body, key_of))

    def _as_read(self, record: str, cells: list[str], position: int) -> str | None:
        if position >= len(cells):
            return None
        cell = cells[position]
        if self._trims and cell != cell.strip():
            is_quoted = '"' + cell.replace('"', '""') + '"' in record
            cell = cell if is_quoted else cell.strip()
        return cell[1:] if self._escapes and _ESCAPED.match(cell) else cell

    def _records(self, file: Path) -> Iterator[tuple[str, list[str]]]:
        """Each record's own text, and its cells."""
        taken: list[str] = []

        def take(line: str) -> str:
            taken.append(line)
            return line

        with open_bytes(file) as content:
            lines = map(take, io.TextIOWrapper(content, self._encoding, newline=""))
            for cells in csv.reader(lines, delimiter=self._separator, strict=True):
                text = "".join(taken)
                taken.clear()
                yield text if text.endswith(("\n", "\r")) else text + "\n", cells


class _JsonLines(Joiner):
    def columns(self, file: Path) -> list[str]:
        return [name for record in islice(self._records(file), 1) for name in _fields(record)]

    def join(self, held: Sequence[Path], new: Path, keys: Keys, joined: Path) -> None:
        with _create(joined) as out:
            out.writelines(record + b"\n" for record in self._joined(held, new, keys))

    def _joined(self, held: Sequence[Path], new: Path, keys: Keys) -> Iterator[bytes]:
        def key_of(record: bytes) -> Cells:
            fields = _fields(record)
            return tuple([_text(fields.get(key.name)) for key in keys])

        return self._merged(held, new, keys, self._records, key_of)

    def _records(self, file: Path) -> Iterator[bytes]:
        with open_bytes(file) as content:
            yield from filter(None, map(bytes.strip, content))


class _JsonArray(_JsonLines):
    def __init__(self, kind: Json, scratch: Path, location: str) -> None:
        super().__init__(kind, scratch, location)
        self._under = kind.records.split(".") if kind.records else []

    def join(self, held: Sequence[Path], new: Path, keys: Keys, joined: Path) -> None:
        content = b"[\n%s\n]" % b",\n".join(self._joined(held, new, keys))
        # Whatever surrounds the array is kept too.
        objects, _ = self._descend(held[0])
        for key, outer in reversed(list(zip(self._under, objects, strict=True))):
            content = msgspec.json.encode(outer | {key: msgspec.Raw(content)})
        with _create(joined) as out:
            out.write(content + b"\n")

    def _records(self, file: Path) -> Iterator[bytes]:
        return map(bytes, msgspec.json.decode(self._descend(file)[1], type=list[msgspec.Raw]))

    def _descend(self, file: Path) -> tuple[list[dict[str, msgspec.Raw]], bytes]:
        """The objects on the way to the array, and the array."""
        with open_bytes(file) as content:
            value, objects = content.read(), []
        for key in self._under:
            objects.append(msgspec.json.decode(value, type=dict[str, msgspec.Raw]))
            value = bytes(objects[-1][key])
        return objects, value


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def _create(file: Path) -> IO[bytes]:
    if file.suffix == ".gz":
        return cast(IO[bytes], gzip.open(file, "wb", compresslevel=4))
    return file.open("wb")
