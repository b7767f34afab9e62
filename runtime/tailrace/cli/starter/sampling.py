"""Reads the top of a file for which there is no contract yet.

The readers find a table by its contract's names. So this finds the names, and has the real reader
do the rest, which makes sure that a run will see the cells that the draft saw.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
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
from tailrace.cli.starter.headers import Grid, Header, header_of
from tailrace.errors import ConfigurationError
from tailrace.extras import require
from tailrace.rows.reserved import FAULT, RAW
from tailrace_contracts import Alias, Contract, Data, contract_of

MOST_ROWS = 10_000
_TOTAL = re.compile(r"(?i)\s*(?:grand )?(?:totals?|sum)\b")


class Sample(NamedTuple):
    options: dict[str, Any]  # Those of an asset that reads it, but for the path.
    columns: list[pl.Series]
    notation: Notation | None  # None if the types are the file's own.
    size: int  # In rows. A column lacks its values that are not of its commonest type.
    unnamed: Sequence[str] = ()  # What to call the columns that have no name.
    malformed: int = 0  # Rows that cannot be read, which `size` leaves out.
    asides: int = 0  # Rows of units or totals, which it leaves out too.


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
    header, options = Header("", ["unused"], []), dict[str, Any]()
    if plugin == "excel":
        header = header_of(_sheets(path, scratch), path)
        options["sheet"] = header.grid
    elif not is_typed:
        header = header_of(_splittings(path), path)
    if header.title_rows:
        options["title_rows"] = header.title_rows
    scan = FORMATS[plugin](**options).read(path, _as_text(header.names), scratch)
    cells, options = scan.frame.head(MOST_ROWS).collect(), {"plugin": plugin, **options}
    if is_typed:
        return Sample(options, cells.get_columns(), None, len(cells))
    names = [name for name in header.names if name in cells]
    if len(names) > 1:  # Only a contract in which all may be null takes an empty row for data.
        cells = cells.filter(pl.any_horizontal(*(cells[it] != "" for it in [*names, FAULT])))
    total = len(cells)
    if FAULT in cells.columns:
        cells = cells.filter(pl.col(FAULT).is_null())
    data = _without_totals(cells[names])[header.has_units :]
    places = [f"column {at}" for at in header.unnamed]
    malformed, asides = total - len(cells), len(cells) - len(data)
    return Sample(options, data.get_columns(), scan.notation, len(data), places, malformed, asides)


def _without_totals(cells: pl.DataFrame) -> pl.DataFrame:
    """If its empty cells made their columns optional, a row of totals would be loaded as data."""
    if len(cells) < 2 or not _TOTAL.match(next(filter(None, cells.row(-1)), "")):
        return cells
    is_alone = any(column.null_count() == 1 and column[-1] is None for column in cells)
    return cells[:-1] if is_alone else cells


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
                yield name, sheet.to_python(skip_empty_area=False, nrows=HEADER_ROWS)
    except calamine.CalamineError as error:
        raise ConfigurationError(
            f"{path} cannot be opened as a workbook ({error}). Save it again as .xlsx."
        ) from None


def _records(path: Path, plugin: str) -> Sample:
    file, under = TextFile(path, None), ""
    if plugin == "json":
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):  # The reader explains.
            _, under = max(_arrays(msgspec.json.decode(b"".join(file.blocks()))), default=(0, ""))
    batches = lines_of(file) if plugin == "jsonl" else items_of(file, under or None)
    records: list[dict[str, Any]] = []
    texts = [*islice((text for batch in batches for text in batch[RAW]), MOST_ROWS)]
    for text in texts:
        with suppress(msgspec.DecodeError, RecursionError):  # A run will reject that row.
            records.append(msgspec.json.decode(text, type=dict[str, Any]))
    names = dict.fromkeys(name for record in records for name in record if name)
    columns = [_series(name, [record.get(name) for record in records]) for name in names]
    options = {"plugin": plugin, "records": under} if under else {"plugin": plugin}
    unnamed = ['the key ""'] * any("" in record for record in records)
    size = len(records)
    return Sample(options, columns, Notation(exact=True), size, unnamed, len(texts) - size)


def _arrays(value: object, *keys: str) -> Iterator[tuple[int, str]]:
    """How many objects each array in a document holds, and the keys that lead to it."""
    if isinstance(value, list):
        yield sum(isinstance(item, dict) for item in value), ".".join(keys)
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _arrays(member, *keys, key)


def _series(name: str, values: list[Any]) -> pl.Series:
    """Without the values that are not of the commonest kind."""
    kept = _of_commonest_kind(values, lambda value: [value])
    if any(type(value) is list for value in kept):
        kept = _of_commonest_kind(kept, _items)
    try:
        return pl.Series(name, kept, strict=False)
    except (TypeError, OverflowError, pl.exceptions.PolarsError):
        return pl.Series(name, kept, dtype=pl.Object)


def _of_commonest_kind(values: list[Any], parts: Callable[[Any], Iterable[object]]) -> list[Any]:
    kinds = [
        {float if type(part) is int else type(part) for part in parts(value) if part is not None}
        for value in values
    ]
    commonest = {kind for kind, _ in Counter(chain.from_iterable(kinds)).most_common(1)}
    return [value for value, own in zip(values, kinds, strict=True) if own <= commonest]


def _items(value: object) -> Iterable[object]:
    return chain.from_iterable(map(_items, value)) if isinstance(value, list) else [value]
