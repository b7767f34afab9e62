"""An attempt at a transformation that is written for PySpark."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import polars as pl
import trio
from msgspec.structs import asdict, replace
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.types import StructField, StructType

from tailrace import partitions, rows
from tailrace.core.records import Checkpoint, Rows
from tailrace.engine.activity import Activity
from tailrace.engine.attempts import Fields
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.row_steps import by_output, owner_of
from tailrace.engine.threads import in_background
from tailrace.errors import ConfigurationError
from tailrace.plan.blueprint import Feed
from tailrace.plan.model import RowWork
from tailrace.rows import wording
from tailrace.rows.checkpoints import judge, write
from tailrace.rows.conforming import unproven
from tailrace.spark.errors import explained
from tailrace.spark.faults import with_condition
from tailrace.spark.planning import session_among
from tailrace.spark.reading import type_of
from tailrace.spark.verdicts import Verdicts, column, numbered
from tailrace_contracts import Contract, ContractError, mismatches, rejects_contract
from tailrace_contracts.compatibility import counterpart
from tailrace_contracts.gates import ExpressionGate

T = TypeVar("T")

MOST_FILES_IN_ORDER = 64  # Beyond that, planning a union of them takes too long.
MOST_ROWS_IN_A_FILE = 1_000_000  # An executor reads a file whole to take its checksum.


async def attempt(activity: Activity) -> Fields:
    call, work = activity.planned.call, activity.planned.rows
    resource = session_among(activity.run.plan.available)
    assert call and work and resource
    await activity.open(resource)
    session = activity.lease.value(resource)
    if not isinstance(session, SparkSession):
        kind = type(session).__name__
        raise ConfigurationError(f"The resource {resource!r} is a {kind}, not a SparkSession.")
    job = _Job(activity, work, session)
    try:
        with explained(activity):
            inputs = await activity.block(job.tagged, job.inputs)
            if not call.is_async:
                call = replace(call, function=partial(job.tagged, call.function))
            returned = await activity.call(call, **inputs)
            return {"outputs": await activity.block(job.tagged, job.check, returned)}
    except trio.Cancelled:
        in_background(copy_context(), job.cancel)
        raise


class _Job:
    """Every method blocks."""

    def __init__(self, activity: Activity, work: RowWork, spark: SparkSession) -> None:
        self._activity, self._work, self._spark = activity, work, spark
        self._checkpoints: Checkpoints = activity.run.checkpoints
        self._tag = f"tailrace-{uuid4().hex}"
        self._running = 0

    def tagged(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call a function so that `cancel` can find the Spark jobs that it starts."""
        self._spark.sparkContext.addJobTag(self._tag)
        self._running += 1
        try:
            return function(*args, **kwargs)
        finally:
            self._running -= 1
            self._spark.sparkContext.removeJobTag(self._tag)

    def cancel(self) -> None:
        while self._running:  # It may be between two jobs.
            self._spark.sparkContext.cancelJobsWithTag(self._tag)
            time.sleep(0.2)

    def inputs(self) -> dict[str, DataFrame | None]:
        return {
            intake.name: reduce(DataFrame.union, frames) if frames else None
            for intake in self._work.intakes
            for frames in [[self._read(feed, intake.contract) for feed in intake.feeds]]
        }

    def check(self, returned: Any) -> dict[str, Rows]:
        # The default, INT96, loses dates before 1677 and after 2262 in other readers.
        self._spark.conf.set("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
        for kind in ("datetime", "int96"):  # Dates are Gregorian however old, as in Python.
            self._spark.conf.set(f"spark.sql.parquet.{kind}RebaseModeInWrite", "CORRECTED")
        outputs = by_output(self._activity.planned, returned)
        return {name: self._check(name, frame) for name, frame in outputs.items()}

    def _read(self, feed: Feed, wanted: Contract) -> DataFrame:
        stored, _ = self._activity.run.passing.rows(feed.port)
        frame = self._scan(stored, feed.contract, in_order=True)
        if wanted is feed.contract:
            return frame
        sources = {it.name: counterpart(feed.contract.columns, it) for it in wanted.columns}
        picked = frame.select(*(column(it.name).alias(name) for name, it in sources.items() if it))
        contract = unproven(feed.contract, wanted)
        if not mismatches(feed.contract, wanted):
            return Verdicts(picked.select("*", f.lit(0)), replace(contract, unique=())).values()
        verdicts = Verdicts(numbered(picked), contract)
        if counts := verdicts.count_faults():
            raise wording.misfits(feed.contract, wanted, counts)
        return verdicts.values()

    def _scan(self, stored: Checkpoint, contract: Contract, *, in_order: bool = False) -> DataFrame:
        checkpoints = self._checkpoints
        file = checkpoints.fetch(stored.path)
        files = partitions.files_of(file)
        if any(each.suffix != ".parquet" for each in files):  # An earlier plan had no Spark in it.
            with checkpoints.scratch() as scratch:
                write({(copy := scratch / "rows.parquet"): rows.scan(file)})
                files = [checkpoints.fetch(checkpoints.adopt(copy, self._tag).path)]
        schema = StructType([StructField(it.name, type_of(it.shape)) for it in contract.columns])
        reader = self._spark.read.schema(schema).option("datetimeRebaseMode", "CORRECTED")
        if in_order and len(files) <= MOST_FILES_IN_ORDER:  # One read would take the largest first.
            return reduce(DataFrame.union, (reader.parquet(_pattern_for(it)) for it in files))
        return reader.parquet(*map(_pattern_for, files))

    def _check(self, name: str, frame: object) -> Rows:
        contract, owner = self._work.outputs[name], owner_of(self._activity, name)
        if not isinstance(frame, DataFrame):
            given = "None" if frame is None else f"a {type(frame).__name__}"
            raise ContractError(
                f"Rows of {contract.name} were expected, but {given} was returned. A pyspark "
                "implementation returns a Spark DataFrame."
            )
        good, bad = Verdicts(numbered(frame), contract).split()
        valid = self._store(good, contract, f"{owner}.valid")
        invalid = self._store(bad, rejects_contract(contract), f"{owner}.invalid")

        good, bad = self._scan(valid, contract), self._scan(invalid, rejects_contract(contract))
        first = (f.min_by(it, "source_row") for it in ("source_file", "source_row", "reason"))
        by_code = sorted(bad.groupBy("reason_code").agg(f.count("*"), *first).collect())
        tally = judge(good.count(), by_code, self._work.gates[name], partial(_try_condition, good))
        return Rows(contract=contract.name, valid=valid, invalid=invalid, **asdict(tally))

    def _store(self, frame: DataFrame, contract: Contract, owner: str) -> Checkpoint:
        checkpoints = self._checkpoints
        with checkpoints.scratch() as scratch:
            # An empty first partition has the types that Spark's files cannot state, such as zones.
            write(
                {
                    (mould := scratch / "mould.parquet"): pl.LazyFrame(
                        schema=rows.schema_of(contract)
                    )
                }
            )
            folder = scratch / "rows"
            writer = frame.write.option("maxRecordsPerFile", MOST_ROWS_IN_A_FILE)
            writer.parquet(f"file://{folder}", compression="zstd")
            files = self._spark.read.format("binaryFile").load(_pattern_for(folder))
            measures = files.select(
                f.substring_index("path", "/", -1), "length", f.crc32("content")
            )
            stored = [
                checkpoints.adopt(folder / file, owner, (size, checksum))
                for file, size, checksum in sorted(measures.collect(), key=_in_order)
            ]
            return checkpoints.join([checkpoints.adopt(mould, owner), *stored], owner)


def _try_condition(valid: DataFrame, gate: ExpressionGate) -> tuple[int, int]:
    held = with_condition(valid, "holds", gate.condition, f"Gate {gate.name!r}", alone=True)
    ((tried, broken),) = held.agg(f.count("*"), f.count_if(~f.col("holds"))).collect()
    return tried, broken


def _pattern_for(path: Path) -> str:
    """Spark takes every path that it reads for a glob."""
    return "file://" + re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", str(path))


def _in_order(measure: Any) -> tuple[int, ...]:
    """From a name such as part-00003-UUID-c001.zstd.parquet."""
    return tuple(map(int, re.findall(r"^part-(\d+)-.*[-.]c(\d+)\.", measure[0])[0]))
