"""Between frames and Python objects.

Objects may hold anything, so on the way in they are spelt as text, which a frame can always hold.
The same expressions that read a file then decide what is valid, one row at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import islice
from types import NoneType
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
import polars as pl

from tailrace.assets.base import Notation, Scan
from tailrace.copies import as_it_is_now
from tailrace.rows.dtypes import dtype_of
from tailrace.rows.headers import candidates, tell_near_misses
from tailrace.rows.nesting import shallow
from tailrace.rows.reserved import FAULT, RAW, misfit
from tailrace_contracts import Column, Contract, Shape
from tailrace_contracts.values import STORED_TYPES

BATCH_ROWS = 50_000
_NATIVE: dict[type, type[pl.DataType]] = {
    str: pl.String,
    int: pl.Int64,
    float: pl.Float64,
    bool: pl.Boolean,
}
_ENCODABLE = (dict, msgspec.Struct)
_encode = msgspec.json.Encoder(enc_hook=str).encode
_decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode


class Malformed(NamedTuple):
    """Stands in for a record that could not be taken apart."""

    fault: str


class _Misfit(Exception):
    """A value is of a type that its column cannot take."""


def to_records(frame: pl.LazyFrame, contract: Contract) -> list[Any]:
    table = frame.collect()
    names = [column.name for column in contract.columns]
    columns = []
    for column in contract.columns:
        values, restore = table[column.name].to_list(), _restorer(column.shape)
        columns.append(map(restore, values) if restore else values)
    build = contract.record_type
    return [build(**dict(zip(names, row, strict=False))) for row in zip(*columns, strict=True)]


def _restorer(shape: Shape) -> Callable[[Any], Any] | None:
    """What turns a stored value back into a record's, unless they are the same."""
    restore: Callable[[Any], Any]
    if shape.item and (item := _restorer(shape.item)):
        restore = lambda items: list(map(item, items))  # noqa: E731
    elif shape.fields:
        restore = partial(
            _restore_struct,
            shape.python_type,
            {it.name: _restorer(it.shape) for it in shape.fields},
        )
    elif shape.python_type or shape.kind == "uuid":
        restore = shape.python_type or UUID
    else:
        return None
    return lambda value: None if value is None else restore(value)


def _restore_struct(cls: Any, fields: dict[str, Any], values: dict[str, Any]) -> Any:
    return cls(
        **{name: f(values[name]) if (f := fields[name]) else values[name] for name in fields}
    )


def from_records(records: Iterable[object], contract: Contract) -> Scan:
    """`records` may come in pages. A generator may change each once it has been taken."""
    rows = _unpaged(records)
    if not isinstance(records, list):
        is_nested = any(it.shape.item or it.shape.fields for it in contract.columns)
        rows = map(as_it_is_now if is_nested else _flat_copy, rows)
    # Consumed here and now, so that a user's generator runs in the step's own thread.
    frames = [tabulate(batch, list(map(_evidence, batch)), contract) for batch in batched(rows)]
    frame = pl.concat(frames) if frames else pl.DataFrame()
    return Scan(frame.lazy(), notation=Notation(exact=True))


def _unpaged(items: Iterable[Any]) -> Iterator[object]:
    for item in items:
        # A list of bare values is no page, but one malformed row.
        if type(item) in (list, tuple) and (not item or any(map(_fields, item))):
            yield from item
        else:
            yield item


def _flat_copy(record: Any) -> object:
    if type(record) is dict:
        return record.copy()
    if isinstance(record, msgspec.Struct):
        return record.__copy__()  # type: ignore[attr-defined]
    fields = _fields(record)
    return record if fields is None else dict(fields)


def batched(items: Iterable[Any]) -> Iterator[list[Any]]:
    rest = iter(items)
    while batch := list(islice(rest, BATCH_ROWS)):
        yield batch


def _evidence(record: object) -> bytes:
    try:
        return _encode(record if isinstance(record, _ENCODABLE) else _fields(record) or record)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return _encode(ascii(record))


def tabulate(
    records: Sequence[object], evidence: Sequence[bytes] | pl.Series, contract: Contract
) -> pl.DataFrame:
    """A frame of text with the contract's columns. `evidence` is each record as JSON."""
    rows, faults = _aligned(records, contract)
    columns = {
        RAW: pl.Series(evidence, dtype=pl.Binary).cast(pl.String),
        FAULT: pl.Series(faults, dtype=pl.String),
    }
    for column in contract.columns:
        name, default = column.name, column.default
        columns[name], columns[misfit(name)] = _column(
            [row.get(name, default) for row in rows], column.shape
        )
    return pl.DataFrame(columns)


def _aligned(
    records: Sequence[object], contract: Contract
) -> tuple[list[Mapping[str, Any]], list[str | None]]:
    """Each record under the contract's names, and what is wrong with it as a whole."""
    names = {column.name for column in contract.columns}
    renamings: dict[tuple[str, ...], dict[str, str] | Malformed] = {}
    rows: list[Mapping[str, Any]] = []
    faults: list[str | None] = [None] * len(records)
    for record in records:
        row: Any = record if type(record) in (dict, Malformed) else _fields(record)
        if row is None:
            row = Malformed(f"the row is of type {type(record).__name__}, and not a record")
        elif type(row) is not Malformed and row.keys() != names:
            keys = tuple(row)
            if keys not in renamings:
                renamings[keys] = renaming_of(keys, contract)
            renaming = renamings[keys]
            row = (
                renaming
                if isinstance(renaming, Malformed)
                else {name: row[key] for name, key in renaming.items()}
            )
        if type(row) is Malformed:
            faults[len(rows)], row = row.fault, {}
        rows.append(row)
    return rows, faults


def renaming_of(keys: Sequence[str], contract: Contract) -> dict[str, str] | Malformed:
    """The key that holds each column that a record has."""
    return _renaming(keys, contract.columns, contract.name, closed=contract.closed)


def _renaming(
    keys: Sequence[str], columns: Sequence[Column], owner: str, *, closed: bool = False
) -> dict[str, str] | Malformed:
    found = candidates(list(map(str, keys)), columns)
    if repeated := [name for name, positions in found.items() if len(positions) > 1]:
        return Malformed(f"the row has {repeated[0]} more than once")
    if closed and len(found) < len(keys):
        return Malformed("the row has fields that the contract forbids")
    renaming = {name: keys[positions[0]] for name, positions in found.items()}
    if len(found) < min(len(keys), len(columns)):
        optional = (it.name for it in columns if it.shape.nullable or not it.required)
        used = set(renaming.values())
        others = [str(key) for key in keys if key not in used]
        tell_near_misses([it for it in optional if it not in found], others, owner, "A record")
    return renaming


def _fields(record: Any) -> Mapping[str, Any] | None:
    if isinstance(record, msgspec.Struct):
        return msgspec.structs.asdict(record)
    if isinstance(record, Mapping):
        return record
    if isinstance(record, type):
        return None
    if hasattr(record, "_asdict"):
        return dict(record._asdict())
    if is_dataclass(record) or hasattr(type(record), "model_fields"):
        names = getattr(record, "__dataclass_fields__", None) or type(record).model_fields
        return {name: getattr(record, name) for name in names}
    return None


def _column(values: list[Any], shape: Shape) -> tuple[pl.Series, pl.Series]:
    """The values as text, and where one was of the wrong type."""
    types = set(map(type, values)) - {NoneType}
    if Decimal in types and all(it in (Decimal, int) and _takes(shape, it) for it in types):
        cells = pl.Series([None if it is None else str(it) for it in values], dtype=pl.String)
        return cells, pl.repeat(False, len(values), eager=True)
    if len(types) == 1 and (only := types.pop()) in _NATIVE and _takes(shape, only):
        try:
            cells = pl.Series(values, dtype=_NATIVE[only]).cast(pl.String)
            return cells, pl.repeat(False, len(values), eager=True)
        except (TypeError, OverflowError, UnicodeError):
            pass  # Some value is beyond what a frame holds. The loop below finds which.
    spelt, misfits = [], []
    for value in values:
        try:
            spelt.append(_spell(value, shape))
            misfits.append(False)
        except (_Misfit, ValueError):
            spelt.append(None)
            misfits.append(True)
    if shape.item or shape.fields:
        cells = pl.Series(list(map(_encode, spelt)), dtype=pl.Binary).cast(pl.String)
        cells = cells.str.json_decode(dtype_of(shape, as_text=True))
    else:
        cells = pl.Series(spelt, dtype=pl.String)
    return cells, pl.Series(misfits, dtype=pl.Boolean)


def _takes(shape: Shape, kind: type) -> bool:
    if shape.item or shape.fields:
        return False
    if shape.kind == "str":
        return issubclass(kind, str | UUID)
    if shape.strict and shape.kind in ("int", "float", "bool"):
        return kind in STORED_TYPES[shape.kind] or (
            shape.kind == "float" and issubclass(kind, Decimal)
        )
    return issubclass(kind, str | int | float | Decimal | date | time | UUID)


def _spell(value: Any, shape: Shape) -> Any:
    if isinstance(value, Enum):
        value = value.value
    elif type(value).__module__ == "numpy":
        value = value.tolist()
    if value is None:
        return None
    if shape.item and isinstance(value, list | tuple):
        return [_spell(item, shape.item) for item in value]
    if shape.fields and (fields := _fields(value)) is not None:
        keys = {it.name: it.name for it in shape.fields}
        renaming = (
            keys
            if fields.keys() == keys.keys()
            else _renaming(list(fields), shape.fields, shape.python_type.__name__)
        )
        if isinstance(renaming, Malformed):
            raise _Misfit
        return {
            it.name: _spell(
                fields[renaming[it.name]] if it.name in renaming else it.default, it.shape
            )
            for it in shape.fields
        }
    if not _takes(shape, type(value)):
        raise _Misfit
    if isinstance(value, datetime) and (offset := value.utcoffset()) and offset.seconds % 60:
        value = value.astimezone(UTC)  # ISO 8601 has no seconds in its offsets.
    text = value.isoformat() if isinstance(value, date | time) else str(value)
    text.encode()  # A lone surrogate raises.
    return text


def from_json_text(cells: pl.Expr, shape: Shape) -> pl.Expr:
    """Lists and structs of text, from cells that hold JSON. Null where that is something else."""

    def decode(text: str | None) -> object:
        try:
            return text and _decode_exactly(shallow(text))
        except (msgspec.DecodeError, RecursionError, ArithmeticError):
            return None

    return cells.cast(pl.String).map_batches(
        lambda texts: _column([decode(text) for text in texts.to_list()], shape)[0],
        dtype_of(shape, as_text=True),
        is_elementwise=True,
    )
