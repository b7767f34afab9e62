"""Between checkpoints and Spark DataFrames. The driver handles only the names of files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial, reduce
from itertools import chain
from pathlib import Path

import polars as pl
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.types import StructField, StructType

from tailrace.core.records import Checkpoint
from tailrace.engine.checkpoints import Checkpoints
from tailrace.rows.checkpoints import write
from tailrace.rows.reserved import PREFIX, ROW
from tailrace.rows.streams import frame_of
from tailrace.spark.executors import Batches, Executors
from tailrace.spark.reading import type_of
from tailrace.spark.verdicts import column
from tailrace_contracts import Column

MOST_FILES_IN_A_UNION = 64  # Beyond that, planning one takes too long.
ROWS_IN_A_FILE = 2**40  # At most.
# Whatever the session allows for its own reads, ours skip no file and shift no date.
_EXACTLY = {
    "ignoreMissingFiles": "false",
    "ignoreCorruptFiles": "false",
    "datetimeRebaseMode": "CORRECTED",
}


def read(spark: SparkSession, files: Sequence[Path], columns: Sequence[Column]) -> DataFrame:
    """In no order, since Spark takes the largest file first."""
    schema = StructType([StructField(it.name, type_of(it.shape)) for it in columns])
    return spark.read.schema(schema).options(**_EXACTLY).parquet(*map(_pattern_for, files))


def read_in_order(
    spark: SparkSession, files: Sequence[Path], columns: Sequence[Column]
) -> DataFrame:
    if len(files) <= MOST_FILES_IN_A_UNION:
        return reduce(DataFrame.union, (read(spark, [file], columns) for file in files))
    return read_placed(spark, files, columns).orderBy(ROW).drop(ROW)


def read_placed(spark: SparkSession, files: Sequence[Path], columns: Sequence[Column]) -> DataFrame:
    """With a `ROW`. Its `divmod` by `ROWS_IN_A_FILE` is a file and a row in it, from 0."""
    name, start = f"{PREFIX}name", f"{PREFIX}start"
    starts = [(file.name, at * ROWS_IN_A_FILE) for at, file in enumerate(files)]
    frame = read(spark, [*{*files}], columns)
    origin = frame.metadataColumn("_metadata")
    return (
        frame.select("*", origin["file_name"].alias(name), origin["row_index"].alias(ROW))
        .join(f.broadcast(spark.createDataFrame(starts, [name, start])), name)
        .withColumn(ROW, column(start) + column(ROW))
        .drop(name, start)
    )


def store(executors: Executors, frame: DataFrame, schema: pl.Schema, owner: str) -> Checkpoint:
    """polars writes the files, since Spark's own could not state all our types, such as zones."""
    written = executors.for_partitions(frame, partial(_store_partition, schema, owner))
    parts = [*filter(None, written)] or [keep(executors.checkpoints, schema.to_frame(), owner)]
    return executors.gather(parts, owner)


def keep(checkpoints: Checkpoints, rows: pl.DataFrame | pl.LazyFrame, owner: str) -> Checkpoint:
    with checkpoints.scratch() as scratch:
        write({(file := scratch / "rows.parquet"): rows.lazy()})
        return checkpoints.adopt(file, owner)


def _store_partition(
    schema: pl.Schema, owner: str, checkpoints: Checkpoints, number: int, batches: Batches
) -> Checkpoint | None:
    typed = (batch.cast(schema) for batch in batches if batch.height)
    if (first := next(typed, None)) is None:
        return None
    return keep(checkpoints, frame_of(lambda: chain([first], typed), schema), f"{owner}.{number}")


def _pattern_for(path: Path) -> str:
    """Spark takes every path that it reads for a glob."""
    return "file://" + re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", str(path))
