"""Calls our own Python functions on Spark's executors, which write checkpoints as Dask workers do.

A checkpoint is named by its content, and counts for nothing until the driver lists it. So it does
no harm if Spark runs a task twice.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import polars as pl
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession

from tailrace.core.records import Checkpoint, ErrorInfo
from tailrace.engine import packing
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.failures import describe, from_worker
from tailrace.engine.run import Run
from tailrace.errors import ConfigurationError

T = TypeVar("T")
Item = TypeVar("Item")

Batches = Iterator[pl.DataFrame]


class Executors:
    """Every method blocks."""

    def __init__(self, run: Run, spark: SparkSession) -> None:
        self._spark, self.checkpoints = spark, run.checkpoints
        self._categories = run.plan.profile.execution.failure_categories

    def for_each(
        self, items: Sequence[Item], function: Callable[[Checkpoints, Item], T]
    ) -> list[T]:
        if not items:
            return []
        tasks = self._spark.sparkContext.parallelize(items, len(items))
        return _opened(tasks.map(partial(_perform, self._packed(function))).collect())

    def for_partitions(
        self, frame: DataFrame, function: Callable[[Checkpoints, int, Batches], T]
    ) -> list[T]:
        """In order. The function gets a partition's number and rows. Empty ones may be left out."""
        task = partial(_perform_on_batches, self._packed(function), frame.columns)
        # Spark would take a dot in a name for a field of a struct.
        plain = frame.toDF(*(f"c{number}" for number, _ in enumerate(frame.columns)))
        outcomes = plain.mapInArrow(task, "number long, outcome binary").collect()
        return _opened([outcome for _, outcome in sorted(outcomes)])

    def spread(
        self, scratch: Path, function: Callable[[Path, Path], T], files: Sequence[Path]
    ) -> list[T]:
        return self.for_each(files, partial(_in_new_folder, scratch, function))

    def gather(self, parts: Sequence[Checkpoint], owner: str) -> Checkpoint:
        self.checkpoints.trust(whole := self.checkpoints.join(parts, owner))
        return whole

    def _packed(self, function: Callable[..., object]) -> bytes:
        self.checkpoints.make_folder()
        place = self.checkpoints.state_folder, self.checkpoints.run_key, self.checkpoints.bucket
        return packing.pack((function, place, self._categories))


def _in_new_folder(
    scratch: Path, function: Callable[[Path, Path], T], _checkpoints: Checkpoints, file: Path
) -> T:
    (folder := scratch / uuid4().hex).mkdir()
    return function(file, folder)


def _opened(outcomes: Sequence[bytes]) -> list[Any]:
    values = [*map(pickle.loads, outcomes)]
    for value in values:
        if isinstance(value, ErrorInfo):
            raise from_worker(value)
    return values


def _perform(packed: bytes, *arguments: object) -> bytes:
    """An error is returned, classified and masked. Spark would print one raised, and try again."""
    categories = {}
    try:
        function, place, categories = packing.unpack(packed, "Spark executor")
        checkpoints = Checkpoints(*place)
        if not (checkpoints.state_folder / "runs" / checkpoints.run_key).is_dir():
            raise ConfigurationError(
                f"This Spark executor does not see the run's files in {checkpoints.state_folder}. "
                "Mount the state folder at that path on every machine."
            )
        return pickle.dumps(function(checkpoints, *arguments))
    except BaseException as error:  # A panic in polars is no Exception.
        return pickle.dumps(describe(error, categories, among_rows=True))


def _perform_on_batches(
    packed: bytes, names: list[str], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    context = TaskContext.get()
    assert context is not None
    frames = (pl.DataFrame(batch.rename_columns(names)) for batch in batches)
    outcome = _perform(packed, context.partitionId(), frames)
    for _ in batches:
        pass  # Spark expects them all to be taken, even after an error.
    yield pa.record_batch({"number": [context.partitionId()], "outcome": [outcome]})
