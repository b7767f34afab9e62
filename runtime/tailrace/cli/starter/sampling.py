"""Reads the top of a file for which there is no contract yet.

The readers find a table by its contract's names. So this finds the names, and has the real reader
do the rest, which makes sure that a run will see the cells that the draft saw.
"""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import msgspec
import polars as pl

from tailrace.assets.base import Notation
from tailrace.assets.formats import FORMATS
from tailrace.assets.formats.base import unpacked
from tailrace.assets.formats.json_reader import items_of, lines_of
from tailrace.assets.formats.table import HEADER_ROWS
from tailrace.assets.formats.text import TextFile
from tailrace.errors import ConfigurationError
from tailrace.extras import require
from tailrace.rows.reserved import FAULT, RAW
from tailrace_contracts import Alias, Contract, Data, contract_of

MOST_ROWS = 10_000

Grid = Sequence[Sequence[object]]


class Sample(NamedTuple):
    options: dict[str, str]  # Those of an asset that reads it, but for the path.
    columns: list[pl.Series]
    notation: Notation | None  # None if the types are the file's own.


def read_sample(path: Path) -> Sample:
    plugin = _plugin_for(path)
    if plugin in ("json", "jsonl"):
        sample = _records(path, plugin)
    else:
        with TemporaryDirectory() as scratch:
            sample = _table(path, plugin, Path(scratch))
    if not sample.columns:
        raise ConfigurationError(f"{path} has no named columns. Give a sample that has some.")
    return sample


def _plugin_for(path: Path) -> str:
    name = path.name.lower().removesuffix(".gz")
    for plugin, kind in FORMATS.items():
        if name.endswith(kind.suffixes) or (plugin == "csv" and name.endswith(".txt")):
            return plugin
    endings = ", ".join(suffix for kind in FORMATS.values() for suffix in kind.suffixes)
    raise ConfigurationError(
        f"The format of {path} is not known. End its name in one of {endings}."
    )


def _table(path: Path, plugin: str, scratch: Path) -> Sample:
    is_typed = plugin in ("parquet", "arrow")
    names, options = ["unused"], dict[str, Any]()
    if plugin == "excel":
        options["sheet"], names = _header(_sheets(path, scratch), path)
    elif not is_typed:
        _, names = _header(_splittings(path), path)
    scan = FORMATS[plugin](**options).read(path, _as_text(names), scratch)
    cells, options = scan.frame.head(MOST_ROWS).collect(), {"plugin": plugin, **options}
    if is_typed:
        return Sample(options, cells.get_columns(), None)
    if FAULT in cells.columns:
        cells = cells.filter(pl.col(FAULT).is_null())
    return Sample(options, [cells[name] for name in names if name in cells], scan.notation)


def _as_text(names: Sequence[str]) -> Contract:
    # The fields' own names must not be among the header's.
    stem = "c" * (max(map(len, names)) + 1)
    columns = {f"{stem}{n}": Annotated[str | None, Alias(name)] for n, name in enumerate(names)}
    return contract_of(type(Data)("Sample", (Data,), {"__annotations__": columns}))  # type: ignore


def _splittings(path: Path) -> Iterator[tuple[str, Grid]]:
    file = TextFile(path, None)
    with closing(file.blocks(1 << 20)) as blocks:
        try:
            text = next(blocks, b"").decode()
        except UnicodeDecodeError:
            raise file.undecodable() from None
    for separator in "\t;|,":  # On a tie, a comma is the likeliest to be part of a cell.
        rows: list[list[str]] = []
        reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # The rows before it will do, and the real reader explains it.
            rows.extend(islice(reader, HEADER_ROWS))
        yield separator, rows


def _sheets(path: Path, scratch: Path) -> Iterator[tuple[str, Grid]]:
    calamine = require("python_calamine", "excel")
    try:
        with (
            unpacked(path, scratch).open("rb") as file,
            calamine.CalamineWorkbook.from_filelike(file) as book,
        ):
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                yield name, sheet.to_python(nrows=HEADER_ROWS)
    except calamine.CalamineError as error:
        raise ConfigurationError(
            f"{path} cannot be opened as a workbook ({error}). Save it again as .xlsx."
        ) from None


def _header(grids: Iterable[tuple[str, Grid]], path: Path) -> tuple[str, list[str]]:
    """Which of the grids is most like a table, and its header."""
    tables = ((*_table_in(grid), which) for which, grid in grids)
    _, header, which = max(tables, key=lambda it: it[0], default=(0, list[str](), ""))
    if not header:
        raise ConfigurationError(f"{path} is empty. Give a sample with a header and some rows.")
    if 2 * sum(not any(map(str.isalpha, name)) for name in header) > len(header):
        raise ConfigurationError(
            f"{path} does not seem to start with a header. Add a row that names the columns."
        )
    if repeated := [name for name, count in Counter(header).items() if count > 1]:
        raise ConfigurationError(
            f"The header of {path} has {repeated[0]!r} more than once. Rename all but one."
        )
    return which, header


def _table_in(grid: Grid) -> tuple[int, list[str]]:
    """How much it looks like a table, and the first row that is about as full as the others."""
    rows = [(len(row), filled) for row in grid if (filled := _filled(row))]
    if not rows:
        return 0, []
    # Rows of several cells outweigh a title, or lines that this separator does not split.
    weights = {width: n * min(width, 3) for width, n in Counter(it for it, _ in rows).items()}
    width = max(weights, key=lambda each: (weights[each], each))
    table = [filled for each, filled in rows if each == width]
    fullest = max(map(len, table))
    return weights[width], next(filled for filled in table if 2 * len(filled) > fullest)


def _filled(row: Sequence[object]) -> list[str]:
    return [text for cell in row if (text := str(cell).strip())]


def _records(path: Path, plugin: str) -> Sample:
    file, under = TextFile(path, None), ""
    if plugin == "json":
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):  # The reader explains.
            _, under = max(_arrays(msgspec.json.decode(b"".join(file.blocks()))), default=(0, ""))
    batches = lines_of(file) if plugin == "jsonl" else items_of(file, under or None)
    records: list[dict[str, Any]] = []
    for text in islice((text for batch in batches for text in batch[RAW]), MOST_ROWS):
        with suppress(msgspec.DecodeError, RecursionError):  # A run will reject that row.
            records.append(msgspec.json.decode(text, type=dict[str, Any]))
    names = dict.fromkeys(name for record in records for name in record if name)
    columns = [_series(name, [record.get(name) for record in records]) for name in names]
    options = {"plugin": plugin, "records": under} if under else {"plugin": plugin}
    return Sample(options, columns, Notation(exact=True))


def _arrays(value: object, *keys: str) -> Iterator[tuple[int, str]]:
    """How many objects each array in a document holds, and the keys that lead to it."""
    if isinstance(value, list):
        yield sum(isinstance(item, dict) for item in value), ".".join(keys)
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _arrays(member, *keys, key)


def _series(name: str, values: list[Any]) -> pl.Series:
    """Of the commonest kind of value. The others count as missing."""
    kinds = Counter(float if type(it) is int else type(it) for it in values if it is not None)
    kind = max(kinds, key=kinds.__getitem__, default=str)
    kept = [it if (float if type(it) is int else type(it)) is kind else None for it in values]
    try:
        return pl.Series(name, kept, strict=False)
    except (TypeError, OverflowError, pl.exceptions.PolarsError):
        return pl.Series(name, kept, dtype=pl.Object)
