"""Attempts at a transformation that is written for PySpark, and at the steps around it."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from contextvars import copy_context
from functools import partial, reduce
from itertools import combinations
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import trio
from msgspec.structs import asdict, replace
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from tailrace import partitions, rows
from tailrace.assets.base import Spread
from tailrace.core.records import Checkpoint, Rows
from tailrace.engine.activity import Activity
from tailrace.engine.attempts import Fields
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.row_steps import by_output, gates_of, owner_of
from tailrace.engine.threads import in_background
from tailrace.errors import ConfigurationError, with_article
from tailrace.plan.blueprint import Feed
from tailrace.plan.model import RowWork
from tailrace.rows import wording
from tailrace.rows.checkpoints import judge
from tailrace.rows.conforming import unproven
from tailrace.spark import extracts, storage
from tailrace.spark.errors import explained
from tailrace.spark.executors import Executors
from tailrace.spark.faults import with_condition
from tailrace.spark.planning import session_among
from tailrace.spark.verdicts import Verdicts, column, numbered
from tailrace_contracts import Contract, ContractError, mismatches, rejects_contract
from tailrace_contracts.compatibility import counterpart
from tailrace_contracts.gates import ExpressionGate

T = TypeVar("T")

_TIMES = "spark.sql.timeType.enabled"
_CASE = "spark.sql.caseSensitive"


async def attempt(activity: Activity) -> Fields:
    async with _job_for(activity) as job:
        if (call := activity.planned.call) is None:
            return await activity.block(job.tagged, job.extract)
        inputs = await activity.block(job.tagged, job.inputs)
        if not call.is_async:
            call = replace(call, function=partial(job.tagged, call.function))
        returned = await activity.call(call, **inputs)
        return {"outputs": await activity.block(job.tagged, job.check, returned)}


async def load(activity: Activity, publish: Callable[[Spread], int]) -> int:
    async with _job_for(activity) as job:
        return await activity.block(job.tagged, job.load, publish)


@asynccontextmanager
async def _job_for(activity: Activity) -> AsyncIterator[_Job]:
    work, resource = activity.planned.rows, session_among(activity.run.plan.available)
    assert work and resource
    await activity.open(resource)
    session = activity.lease.value(resource)
    if not isinstance(session, SparkSession):
        kind = with_article(type(session))
        raise ConfigurationError(f"The resource {resource!r} is {kind}, not a SparkSession.")
    job = _Job(activity, work, session)
    try:
        with explained(activity):
            yield job
    except trio.Cancelled:
        in_background(copy_context(), job.cancel)
        raise


class _Job:
    """Every method blocks."""

    def __init__(self, activity: Activity, work: RowWork, spark: SparkSession) -> None:
        self._activity, self._work, self._spark = activity, work, spark
        self._checkpoints: Checkpoints = activity.run.checkpoints
        self._executors = Executors(activity.run, spark)
        self._tag = f"tailrace-{uuid4().hex}"
        self._running = 0

    def tagged(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call a function so that `cancel` can find the Spark jobs that it starts."""
        self._activate()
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

    def extract(self) -> Fields:
        self._require_distinct_names(self._work.outputs.values())
        return extracts.read(self._activity, self._spark, self._executors)

    def load(self, publish: Callable[[Spread], int]) -> int:
        with self._checkpoints.scratch() as scratch:
            return publish(partial(self._executors.spread, scratch))

    def inputs(self) -> dict[str, DataFrame | None]:
        taken = (feed.contract for intake in self._work.intakes for feed in intake.feeds)
        self._require_distinct_names([*taken, *map(rejects_contract, self._work.outputs.values())])
        return {
            intake.name: reduce(DataFrame.union, frames) if frames else None
            for intake in self._work.intakes
            for frames in [[self._read(feed, intake.contract) for feed in intake.feeds]]
        }

    def check(self, returned: Any) -> dict[str, Rows]:
        outputs = by_output(self._activity.planned, returned)
        return {name: self._check(name, frame) for name, frame in outputs.items()}

    def _activate(self) -> None:
        """Spark takes some settings, this one among them, from the thread's active session."""
        spark: Any = self._spark
        spark._jvm.SparkSession.setActiveSession(spark._jsparkSession)
        if spark.conf.isModifiable(_TIMES):
            spark.conf.set(_TIMES, "true")

    def _require_distinct_names(self, contracts: Iterable[Contract]) -> None:
        for contract in contracts:
            for one, other in combinations((it.name for it in contract.columns), 2):
                if one.lower() == other.lower() and not self._minds_case():
                    raise ConfigurationError(
                        f"Spark takes the columns {one!r} and {other!r} of {contract.name} for "
                        f"one. Rename {one!r}, or set {_CASE} to true in the session's `config`."
                    )

    def _minds_case(self) -> bool:
        return str(self._spark.conf.get(_CASE)).lower() == "true"

    def _read(self, feed: Feed, wanted: Contract) -> DataFrame:
        stored, _ = self._activity.run.passing.rows(feed.port)
        frame = storage.read_in_order(self._spark, self._files(stored), feed.contract.columns)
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

    def _files(self, stored: Checkpoint) -> list[Path]:
        file = self._checkpoints.fetch(stored.path)
        files = partitions.files_of(file)
        if all(each.suffix == ".parquet" for each in files):
            return files
        # An earlier plan had no Spark in it.
        return self._files(storage.keep(self._checkpoints, rows.scan(file), self._tag))

    def _check(self, name: str, frame: object) -> Rows:
        contract, owner = self._work.outputs[name], owner_of(self._activity, name)
        if not isinstance(frame, DataFrame):
            given = with_article(type(frame))
            raise ContractError(
                f"Rows of {contract.name} were expected, but {given} was returned. A pyspark "
                "implementation returns a Spark DataFrame."
            )
        good, bad = Verdicts(numbered(frame), contract).split()
        valid, good = self._store(good, contract, f"{owner}.valid")
        invalid, bad = self._store(bad, rejects_contract(contract), f"{owner}.invalid")
        first = (f.min_by(it, "source_row") for it in ("source_file", "source_row", "reason"))
        by_code = sorted(bad.groupBy("reason_code").agg(f.count("*"), *first).collect())
        gates = gates_of(self._activity, name)
        tally = judge(good.count(), by_code, gates, partial(_try_condition, good))
        return Rows(contract=contract.name, valid=valid, invalid=invalid, **asdict(tally))

    def _store(
        self, frame: DataFrame, contract: Contract, owner: str
    ) -> tuple[Checkpoint, DataFrame]:
        """Also gives the rows as read back, which costs less than to judge them again."""
        stored = storage.store(self._executors, frame, rows.schema_of(contract), owner)
        return stored, storage.read(self._spark, self._files(stored), contract.columns)


def _try_condition(valid: DataFrame, gate: ExpressionGate) -> tuple[int, int]:
    held = with_condition(valid, "holds", gate.condition, f"Gate {gate.name!r}", alone=True)
    ((tried, broken),) = held.agg(f.count("*"), f.count_if(~f.col("holds"))).collect()
    return tried, broken
