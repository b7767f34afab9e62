"""An extract on Spark's executors. Each runs the readers and checks that one process would run.

A task takes one file, and ignores unique keys. Spark then finds the rows that repeat a key, and the
files that have any are checked again, since only a file has the cells to reject its rows with.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from msgspec import Struct
from msgspec.structs import asdict, replace
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

from tailrace import rows
from tailrace.assets import Scan, bind_source
from tailrace.core.records import Checkpoint, Rows
from tailrace.engine import apart, row_steps
from tailrace.engine.activity import Activity
from tailrace.engine.attempts import Fields
from tailrace.engine.checkpoints import Checkpoints
from tailrace.engine.run import Run
from tailrace.errors import PermanentError, TransientError
from tailrace.plan.assets import placeholders, revealed
from tailrace.rows import wording
from tailrace.rows.checkpoints import Tally, tally
from tailrace.rows.reserved import ROW
from tailrace.rows.spanning import rules_span_rows
from tailrace.rows.verdicts import Verdicts
from tailrace.secrets import Secret, replace_secrets
from tailrace.spark import storage
from tailrace.spark.executors import Batches, Executors
from tailrace.spark.verdicts import REPEATS, column, with_repeats
from tailrace_contracts import Contract, Gate, Rule
from tailrace_contracts.model import duplicate_code


class Share(Struct, frozen=True):
    """The files that one task checks."""

    number: int
    names: Sequence[str]
    commas_elsewhere: bool = False


class Checked(Struct, frozen=True):
    share: Share
    valid: Checkpoint
    invalid: Checkpoint
    tally: Tally
    commas: apart.Commas
    versions: list[str | None]


class _Opened(Struct):
    scans: list[Scan]
    versions: list[str | None]
    commas: apart.Commas


def read(activity: Activity, spark: SparkSession, executors: Executors) -> Fields:
    run, work, asset = activity.run, activity.planned.rows, activity.planned.step.asset
    assert work and asset
    ((output, contract),) = work.outputs.items()
    source, owner = run.assets.sources[asset], row_steps.owner_of(activity, output)
    version, names = source.version(), source.partitions()
    if not names:
        return row_steps.read(activity)  # It says what is missing.
    groups = [names] if rules_span_rows(contract) else [[name] for name in names]
    keys = contract.unique if len(groups) > 1 else ()

    alone = replace(contract, unique=()) if keys else contract
    reader = Reader(asset, run.plan.profile.assets[asset], _params_of(run, asset), alone, owner)
    checked = executors.for_each([Share(*each) for each in enumerate(groups)], reader.check)
    misread = apart.misread([each.commas for each in checked])
    again = [replace(checked[at].share, commas_elsewhere=True) for at in misread]
    for each in executors.for_each(again, reader.check):
        checked[each.share.number] = each

    if keys:
        files = [run.checkpoints.fetch(each.valid.path) for each in checked]
        repeats = _repeats_in(spark, files, contract)
        for some in executors.for_partitions(repeats, partial(reader.reject, keys, checked)):
            for each in some:
                checked[each.share.number] = each

    good = [each.valid for each in checked if each.tally.valid_count] or [checked[0].valid]
    bad = [each.invalid for each in checked if each.tally.invalid_count] or [checked[0].invalid]
    valid = executors.gather(good, f"{owner}.valid")
    invalid = executors.gather(bad, f"{owner}.invalid")
    gates = row_steps.gates_of(activity, output)
    (counts,) = executors.for_each([(valid, invalid)], partial(_tally, gates))
    found = Rows(contract=contract.name, valid=valid, invalid=invalid, **asdict(counts))
    return {"outputs": {output: found}, "source_version": version}


def _params_of(run: Run, asset: str) -> dict[str, Any]:
    """Those in its path, even if that is a secret."""
    options = replace_secrets(dict(run.plan.profile.assets[asset]), Secret.reveal)
    params = {name: it.default for name, it in run.plan.params.items()} | run.params()
    return {name: params[name] for name in placeholders(options)}


def _repeats_in(spark: SparkSession, files: Sequence[Path], contract: Contract) -> DataFrame:
    """The place of each row that repeats a key, with those of one file in one partition."""
    keys = contract.unique
    columns = [it for it in contract.columns if any(it.name in key for key in keys)]
    marked = with_repeats(storage.read_placed(spark, files, columns), keys, f.lit(True))
    repeats = marked.filter(column(REPEATS).isNotNull()).select(ROW, REPEATS)
    return repeats.repartition(len(files), f.expr(f"`{ROW}` div {storage.ROWS_IN_A_FILE}"))


def _tally(gates: Sequence[Gate], checkpoints: Checkpoints, both: Sequence[Checkpoint]) -> Tally:
    valid, invalid = (checkpoints.fetch(each.path) for each in both)
    return tally(valid, invalid, gates)


class Reader(Struct, frozen=True):
    """It travels to the executors, and reveals the asset's secrets only there."""

    asset: str
    options: Mapping[str, Any]
    params: Mapping[str, Any]
    contract: Contract
    owner: str

    def check(self, checkpoints: Checkpoints, share: Share) -> Checked:
        with self._open(share) as opened:
            return self._store(checkpoints, share, opened, self.contract)

    def reject(
        self,
        keys: Sequence[tuple[str, ...]],
        checked: Sequence[Checked],
        checkpoints: Checkpoints,
        _number: int,
        batches: Batches,
    ) -> list[Checked]:
        """Check files again, given the rows of theirs that repeat a key."""
        if not (taken := [*batches]):
            return []
        repeats = pl.concat(taken).select(
            share=pl.col(ROW) // storage.ROWS_IN_A_FILE,
            among_valid=pl.col(ROW) % storage.ROWS_IN_A_FILE,
            key=REPEATS,
        )
        return [
            self._reject(keys, checked[number], checkpoints, theirs)
            for (number,), theirs in repeats.group_by("share")
        ]

    def _reject(
        self,
        keys: Sequence[tuple[str, ...]],
        before: Checked,
        checkpoints: Checkpoints,
        repeats: pl.DataFrame,
    ) -> Checked:
        with self._open(before.share) as opened:
            if opened.versions != before.versions:
                raise TransientError(f"{before.share.names[0]} changed while it was being read.")
            every = Verdicts(opened.scans, self.contract).judged.select(ROW)
            rejects = rows.scan(checkpoints.fetch(before.invalid.path))
            valid = every.join(
                rejects, left_on=ROW, right_on="source_row", how="anti", maintain_order="left"
            )
            numbers = valid.collect(engine="streaming").to_series()
            rules = [*self.contract.rules]
            for at, names in enumerate(keys):
                lost = numbers.gather(repeats.filter(key=at)["among_valid"])
                is_first = ~pl.col(ROW).is_in(lost.implode())
                rules.append(Rule(duplicate_code(names), is_first, wording.repeated(names)))
            ruled = replace(self.contract, rules=tuple(rules))
            return self._store(checkpoints, before.share, opened, ruled)

    @contextmanager
    def _open(self, share: Share) -> Iterator[_Opened]:
        source = bind_source(self.asset, revealed(self.asset, self.options, self.params))
        opened = _Opened([], [], "irrelevant")
        with TemporaryDirectory(prefix="tailrace-") as scratch:
            for at, name in enumerate(share.names):
                file = source.partition(name)
                if not file.partitions():
                    raise PermanentError(
                        f"This Spark executor does not see {file.location}. Put the files of "
                        f"asset {self.asset!r} in S3, or at the same path on every machine."
                    )
                opened.versions.append(file.version())
                scans, opened.commas = apart.read(
                    file,
                    self.contract,
                    Path(scratch, str(at)),
                    commas_elsewhere=share.commas_elsewhere,
                )
                opened.scans += scans
            yield opened

    def _store(
        self, checkpoints: Checkpoints, share: Share, opened: _Opened, contract: Contract
    ) -> Checked:
        with checkpoints.scratch() as scratch:
            valid, invalid = scratch / "valid.parquet", scratch / "invalid.parquet"
            counts = rows.check(opened.scans, contract, (), valid_to=valid, invalid_to=invalid)
            return Checked(
                share,
                checkpoints.adopt(valid, f"{self.owner}.valid.{share.number}"),
                checkpoints.adopt(invalid, f"{self.owner}.invalid.{share.number}"),
                counts,
                opened.commas,
                opened.versions,
            )
