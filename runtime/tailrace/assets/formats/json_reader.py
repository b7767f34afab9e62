"""Read JSON one record at a time, so that a bad record is one reject."""

import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import chain

import msgspec
import polars as pl

from tailrace.assets.formats.streams import frame_of
from tailrace.assets.formats.text import MAX_ROW_BYTES, TextFile
from tailrace.errors import suggest
from tailrace.rows.headers import candidates, lacking
from tailrace.rows.records import Malformed, batched, tabulate
from tailrace.rows.reserved import ROW
from tailrace_contracts import Contract, ContractError, Shape

Batch = tuple[Sequence[int], list[bytes]]  # Row numbers, and each row's JSON.


def lines_of(file: TextFile) -> Iterator[Batch]:
    row, rest = 1, b""
    for block in chain(file.blocks(), [b"\n"]):
        lines = (rest + block).splitlines(keepends=True)
        rest = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        for offset, line in enumerate([*lines, rest]):
            if len(line) > MAX_ROW_BYTES:
                raise file.too_long(row + offset, "If the file is one array, use the json plugin.")
        texts = [line.strip() for line in lines]
        yield [n for n, text in enumerate(texts, row) if text], list(filter(None, texts))
        row += len(lines)


def items_of(file: TextFile, under: str | None) -> Iterator[Batch]:
    row = 1
    for batch in batched(map(bytes, _array(file, under))):
        yield range(row, row + len(batch)), batch
        row += len(batch)


def _array(file: TextFile, under: str | None) -> list[msgspec.Raw]:
    document = b"".join(file.blocks())
    value: bytes | msgspec.Raw = document
    try:
        for key in under.split(".") if under else []:
            members = msgspec.json.decode(value, type=dict[str, msgspec.Raw])
            if key not in members:
                raise ContractError(f"{file.path} has no key {key!r}. {suggest(key, members)}")
            value = members[key]
        return msgspec.json.decode(value, type=list[msgspec.Raw])
    except msgspec.ValidationError:
        raise ContractError(
            f"{file.path} has no array {f'under {under!r}' if under else 'at its top'}. Set the "
            "asset's records option to the key that holds the rows, or use the jsonl plugin if "
            "there is one object a line."
        ) from None
    except msgspec.DecodeError as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        line = document.count(b"\n", 0, int(byte[1]) if byte else None) + 1
        raise ContractError(
            f"{file.path} is not JSON in line {line:,}: {error}. Repair it there."
        ) from None
    except RecursionError:
        raise ContractError(f"{file.path} is nested too deeply to be read. Flatten it.") from None


def tabulated(
    batches: Callable[[], Iterator[Batch]], file: TextFile, contract: Contract
) -> pl.LazyFrame:
    exactly = any(_has_decimals(column.shape) for column in contract.columns)
    decoder = msgspec.json.Decoder(float_hook=Decimal if exactly else None)

    def decode(text: bytes) -> object:
        try:
            return decoder.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            return Malformed(f"the row is not JSON ({error})")
        except RecursionError:
            return Malformed("the row is nested too deeply")

    def frame(rows: Sequence[int], texts: list[bytes], records: list[object]) -> pl.DataFrame:
        try:
            evidence = pl.Series(texts, dtype=pl.Binary).cast(pl.String)
        except pl.exceptions.PolarsError:
            raise file.undecodable() from None
        return tabulate(records, evidence, contract).with_columns(pl.Series(ROW, rows, pl.Int64))

    def frames() -> Iterator[pl.DataFrame]:
        # A key that is left out is a null, but one that no record has is a missing column.
        unseen = [it for it in contract.columns if it.required and not it.shape.nullable]
        keys: set[str] = set()
        for rows, texts in batches():
            records = list(map(decode, texts))
            if unseen:
                keys.update(*(record for record in records if isinstance(record, dict)))
                found = candidates(list(keys), unseen)
                unseen = [column for column in unseen if column.name not in found]
            yield frame(rows, texts, records)
        if unseen and keys:
            others = sorted(keys - {column.name for column in contract.columns})
            raise lacking([column.name for column in unseen], others, contract, str(file.path))

    return frame_of(frames, frame([], [], []).schema)


def _has_decimals(shape: Shape) -> bool:
    inner = [shape.item] if shape.item else [field.shape for field in shape.fields]
    return shape.kind == "decimal" or any(map(_has_decimals, inner))
