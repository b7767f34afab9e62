"""Write rows as JSON objects, one a line."""

from collections.abc import Iterator
from io import BytesIO
from typing import IO

import msgspec
import polars as pl
import polars.selectors as cs

from tailrace.rows import moments
from tailrace.rows.dtypes import in_utc
from tailrace_contracts import ContractError


def write_lines(frame: pl.LazyFrame, file: IO[bytes]) -> None:
    file.writelines(_blocks(frame))


def write_array(frame: pl.LazyFrame, file: IO[bytes], under: str | None) -> None:
    keys = under.split(".") if under else []
    file.write(b"".join(b"{%s: " % msgspec.json.encode(key) for key in keys) + b"[")
    for number, lines in enumerate(filter(None, _blocks(frame))):
        file.write((b",\n" if number else b"\n") + lines[:-1].replace(b"\n", b",\n"))
    file.write(b"\n]" + b"}" * len(keys) + b"\n")


def _blocks(frame: pl.LazyFrame) -> Iterator[bytes]:
    zoned = moments.spelt(cs.datetime(time_zone="*"), f"{moments.ISO}%:z")
    nested = {name: in_utc(it) for name, it in frame.collect_schema().items() if it.is_nested()}
    for batch in frame.cast(pl.Schema(nested)).with_columns(zoned).collect_batches():
        for column in batch:
            # polars would write a null in its place.
            if not _is_finite(column):
                raise ContractError(
                    f"Column {column.name!r} holds NaN or infinity, which JSON cannot. Replace "
                    "them in a transformation, or write Parquet."
                )
        lines = BytesIO()
        batch.write_ndjson(lines)
        yield lines.getvalue()


def _is_finite(values: pl.Series) -> bool:
    if values.dtype == pl.List:
        return _is_finite(values.explode())
    if values.dtype == pl.Struct:
        return all(map(_is_finite, values.struct.unnest()))
    return not values.dtype.is_float() or values.is_finite().all()
