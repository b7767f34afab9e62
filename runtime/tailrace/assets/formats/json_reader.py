"""Split JSON into records and judge each alone, so that a bad record is one reject."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from decimal import Decimal
from itertools import chain

import msgspec
import polars as pl

from tailrace.assets.base import Notation
from tailrace.assets.formats.json_tidy import TidyRecords
from tailrace.assets.formats.text import MAX_ROW_BYTES, TextFile, end_of_lines
from tailrace.errors import suggest
from tailrace.rows.dtypes import json_of
from tailrace.rows.headers import candidates, lacking
from tailrace.rows.nesting import shallow
from tailrace.rows.numbers import shows_decimal_mark
from tailrace.rows.records import Malformed, batched, tabulate
from tailrace.rows.reserved import RAW, ROW
from tailrace.rows.streams import ahead, frame_of
from tailrace_contracts import Contract, ContractError, Shape

_BLOCK_BYTES = 3 << 20  # Several copies of each are alive at once.
_NOT_FINITE = r"[:,\[]\s*-?(?:NaN|Infinity)\b"
_NOT_FINITE_ADVICE = "JSON has no NaN or Infinity, so write null"
_INDENTED_ADVICE = "If the rows are indented objects, `jq -c .` puts each on a line, for jsonl"
_SEARCHED_BYTES = 1 << 20
_OF_NUMBER = r'(?:[^":A-Za-z]|[eE]|\\[tnrf]|\\u[0-9a-fA-F]{4})*'
# A string that may show a decimal comma: by one, by points between thousands, or in full width.
_SUSPECT = (
    rf'"{_OF_NUMBER}(?:[0-9],|,[0-9]|\.[0-9]{{3}}[^0-9"]|\.[0-9]{{2}}\.[0-9]{{3}}'
    rf'|[\uff0c-\uff19]|\\u[fF]{{2}}[01][0-9a-fA-F]){_OF_NUMBER}"'
)
# A float would drop digits before the column's own rules could judge them.
_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_SAMPLE_ROWS = 32
_MOST_PATTERNS = 4  # For one batch. Each is a pass over the records that are left.
_FEW_ROWS = 100  # Fewer are read one by one sooner than a pattern is compiled.


class _AmongCommas(Decimal):
    """A true JSON number, spelt so that it keeps its value where strings have decimal commas."""

    def __str__(self) -> str:
        text = super().__str__().replace(".", ",")
        return text + "0" * (text[-4:-3] == "," and "E" not in text)  # 1,234 has two meanings.


def has_decimal_commas(batches: Iterable[pl.DataFrame], file: TextFile, contract: Contract) -> bool:
    """Whether a string such as "2,5" stands for one of the contract's numbers, near the top."""
    numbers = [
        it for column in contract.columns for it in _numbers(pl.col(column.name), column.shape)
    ]
    if not numbers:
        return False
    with closing(file.blocks(_SEARCHED_BYTES)) as blocks:
        top = next(blocks, b"")
    if not pl.Series([top.decode(errors="replace")]).str.contains(_SUSPECT).any():
        return False
    left = len(top)
    for batch in batches:
        sizes = batch[RAW].str.len_bytes()
        texts = batch[RAW].filter(
            (sizes.cum_sum() - sizes < left) & batch[RAW].str.contains(_SUSPECT)
        )
        cells = tabulate([_decode(text, _DECODER) for text in texts], texts, contract)
        if any(cells.select(shows_decimal_mark(it, ",").any()).item() for it in numbers):
            return True
        if (left := left - int(sizes.sum())) <= 0:
            break
    return False


def _numbers(cells: pl.Expr, shape: Shape) -> Iterator[pl.Expr]:
    """The cells, at any depth, that are to be numbers."""
    if shape.item:
        yield from _numbers(cells.explode(), shape.item)
    elif shape.kind in ("int", "float", "decimal"):
        yield cells
    for field in shape.fields:
        yield from _numbers(cells.struct.field(field.name), field.shape)


def _decode(text: str, decoder: msgspec.json.Decoder[object]) -> object:
    try:
        return decoder.decode(shallow(text))
    except msgspec.DecodeError as error:
        cause = _NOT_FINITE_ADVICE if re.search(_NOT_FINITE, text) else error
        return Malformed(f"the row is not JSON ({cause})")
    except RecursionError:
        return Malformed("the row is nested too deeply")
    except ArithmeticError:
        return Malformed("the row has a number that is out of range")


def lines_of(file: TextFile) -> Iterator[pl.DataFrame]:
    """Batches of each record's number and text."""
    row, rest = 1, b""
    for block in chain(file.blocks(_BLOCK_BYTES), [b"\n"]):
        data = rest + block
        end = end_of_lines(data)
        lines, rest = data[:end], data[end:]
        if b"\r" in lines:
            lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        try:
            # After a line end, no text can be taken for the signature of a compressed file.
            lead = b"" if lines.startswith(b"{") else b"\n"
            texts = pl.read_lines(lead + lines).to_series()[len(lead) :]
        except pl.exceptions.PolarsError:
            raise file.undecodable() from None
        is_long = (texts.str.len_bytes() > MAX_ROW_BYTES).append(
            pl.Series([len(rest) > MAX_ROW_BYTES])
        )
        if is_long.any():
            advice = "If the file is one array, use the json plugin."
            raise file.too_long(row + is_long.arg_true()[0], advice)
        batch = _numbered(texts, row)
        if not (texts.str.starts_with("{").all() and texts.str.ends_with("}").all()):
            # A file that was joined to another may have kept its byte-order mark.
            batch = batch.with_columns(texts.str.strip_chars(" \t\ufeff").alias(RAW))
            batch = batch.filter(pl.col(RAW) != "")
        if row == 1 and batch[RAW].head(1).str.contains(r"^(?:\[\s*(?:\{|$)|\{$)").any():
            raise ContractError(
                f"{file.path} does not have an object a line. Use the json plugin if its rows are "
                f"in one array. {_INDENTED_ADVICE}."
            )
        yield batch
        row += len(texts)


def items_of(file: TextFile, under: str | None) -> Iterator[pl.DataFrame]:
    row = 1
    for items in batched(map(bytes, _array(file, under))):
        try:
            texts = pl.Series(items, dtype=pl.Binary).cast(pl.String)
        except pl.exceptions.PolarsError:
            raise file.undecodable() from None
        yield _numbered(texts, row)
        row += len(items)


def _numbered(texts: pl.Series, first: int) -> pl.DataFrame:
    return pl.DataFrame({RAW: texts, ROW: pl.int_range(first, first + len(texts), eager=True)})


def _array(file: TextFile, under: str | None) -> list[msgspec.Raw]:
    document = b"".join(file.blocks())
    if not document or document.isspace():
        raise ContractError(f"{file.path} is empty. Even without rows it needs an array: [].")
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
            f"there is one object a line. {_INDENTED_ADVICE}."
        ) from None
    except msgspec.DecodeError as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        line = document.count(b"\n", 0, int(byte[1]) if byte else None) + 1
        advice = "Repair it there"
        if "trailing characters" in str(error):
            advice = f"If there is one object a line, use the jsonl plugin. {_INDENTED_ADVICE}"
        elif byte and document.startswith((b"NaN", b"Infinity"), int(byte[1])):
            advice = _NOT_FINITE_ADVICE
        raise ContractError(
            f"{file.path} is not JSON in line {line:,}: {error}. {advice}."
        ) from None
    except RecursionError:
        raise ContractError(f"{file.path} is nested too deeply to be read. Flatten it.") from None


def tabulated(
    batches: Callable[[], Iterator[pl.DataFrame]],
    file: TextFile,
    contract: Contract,
    notation: Notation,
) -> pl.LazyFrame:
    has_commas = notation.decimal == "," or notation.commas_seen
    decoder = msgspec.json.Decoder(float_hook=_AmongCommas) if has_commas else _DECODER

    def decode(texts: pl.Series) -> list[object]:
        return [_decode(text, decoder) for text in texts.to_list()]

    def one_by_one(batch: pl.DataFrame, records: list[object]) -> pl.DataFrame:
        unparsed = pl.Series([isinstance(it, Malformed) for it in records], dtype=pl.Boolean)
        evidence = batch.select(pl.when(unparsed).then(json_of(pl.col(RAW))).otherwise(RAW))
        return tabulate(records, evidence.to_series(), contract).with_columns(batch[ROW])

    def parse_tidy(batch: pl.DataFrame) -> tuple[list[pl.DataFrame], pl.DataFrame]:
        """What polars can read of a batch, if anything, and the rest of it."""
        parts: list[pl.DataFrame] = []
        while not has_commas and len(batch) >= _FEW_ROWS and len(parts) < _MOST_PATTERNS:
            # At random, as records may take turns. Which are drawn bears only on speed.
            tidy = TidyRecords.like(decode(batch[RAW].sample(_SAMPLE_ROWS, seed=0)), contract)
            if not tidy or (is_tidy := tidy.among(batch[RAW])).sum() < len(batch) / _SAMPLE_ROWS:
                break
            quick, batch = batch.filter(is_tidy), batch.filter(~is_tidy)
            parts.append(tidy.tabulate(quick[RAW]).with_columns(quick[ROW]))
        return parts, batch

    def frames() -> Iterator[pl.DataFrame]:
        # A key that is left out is a null, but one that no record has is a missing column.
        unseen = [it for it in contract.columns if it.required and not it.shape.nullable]
        keys: set[str] = set()
        for parts, rest in ahead(parse_tidy, filter(len, batches())):
            unseen = [] if parts else unseen
            if records := decode(rest[RAW]):
                parts.append(one_by_one(rest, records))
            if unseen:
                keys.update(*(record for record in records if isinstance(record, dict)))
                found = candidates(list(keys), unseen)
                unseen = [column for column in unseen if column.name not in found]
            yield pl.concat(parts).sort(ROW) if len(parts) > 1 else parts[0]
        if unseen and keys:
            others = sorted(keys - {column.name for column in contract.columns})
            raise lacking([column.name for column in unseen], others, contract, f"{file.path}")

    return frame_of(frames, one_by_one(_numbered(pl.Series(dtype=pl.String), 1), []).schema)
