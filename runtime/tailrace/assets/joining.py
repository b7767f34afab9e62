"""Join new rows to files that hold some already, for appending and merging.

Text is copied record by record and never converted, so no held cell can change on the way.
"""

import csv
import gzip
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import polars as pl

from tailrace.assets.formats import Format
from tailrace.assets.formats.base import open_bytes, unpacked
from tailrace.assets.formats.columnar import Parquet
from tailrace.assets.formats.delimited import Csv
from tailrace.assets.formats.json import Json, JsonLines
from tailrace.assets.writing import check_columns, check_schemas, combine, misfit

Keys = dict[str, int]  # The position of each key column, by its name.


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
        self._kind.write(combine(list(map(self._scan, held)), self._scan(new), [*keys]), joined)

    def _scan(self, file: Path) -> pl.LazyFrame:
        scan = pl.scan_parquet if isinstance(self._kind, Parquet) else pl.scan_ipc
        return scan(unpacked(file, self._scratch), glob=False, hive_partitioning=False)


class _Delimited(Joiner):
    def __init__(self, kind: Csv, scratch: Path, location: str) -> None:
        super().__init__(kind, scratch, location)
        self._has_header = kind.header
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
        def key_of(cells: list[str]) -> tuple[str, ...]:
            return tuple(cell for at in keys.values() for cell in cells[at : at + 1])

        def body(file: Path) -> Iterator[tuple[str, list[str]]]:
            return islice(self._records(file), self._has_header, None)

        replaced = {key_of(cells) for _, cells in body(new)} if keys else set()
        with io.TextIOWrapper(_create(joined), self._encoding, newline="") as out:
            first = next(file for file in (*held, new) if file is new or self.columns(file))
            out.writelines(text for text, _ in islice(self._records(first), self._has_header))
            for file in held:
                out.writelines(
                    text for text, cells in body(file) if not keys or key_of(cells) not in replaced
                )
            out.writelines(text for text, _ in body(new))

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
        def key_of(record: bytes) -> bytes:
            return msgspec.json.encode(list(map(_fields(record).get, keys)))

        replaced = set(map(key_of, self._records(new))) if keys else set()
        for file in held:
            yield from (r for r in self._records(file) if not keys or key_of(r) not in replaced)
        yield from self._records(new)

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


def _fields(record: bytes) -> dict[str, Any]:
    return msgspec.json.decode(record, type=dict[str, Any])


def _create(file: Path) -> IO[bytes]:
    if file.suffix == ".gz":
        return cast(IO[bytes], gzip.open(file, "wb", compresslevel=4))
    return file.open("wb")
