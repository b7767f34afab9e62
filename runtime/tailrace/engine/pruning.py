"""Drops the events and files of finished runs, and keeps the outcome of each id."""

from datetime import timedelta
from pathlib import Path

import msgspec

from tailrace.core.records import Remains
from tailrace.core.replay import replay
from tailrace.core.state import key_of
from tailrace.engine import parts, values
from tailrace.engine.checkpoints import Bucket, Checkpoints
from tailrace.engine.clock import CLOCK
from tailrace.engine.identity import identity_of
from tailrace.engine.passing import Passing
from tailrace.errors import RunRefused
from tailrace.incremental.holds import is_needed
from tailrace.log import Log

LARGEST_KEPT_VALUE = 4096


def prune(
    log: Log, folder: Path, *, older_than: timedelta, failed: bool, bucket: Bucket = None
) -> list[str]:
    """Returns the ids of the runs that it pruned."""
    cutoff = CLOCK.get().now() - older_than
    statuses = ("succeeded", "failed", "cancelled") if failed else ("succeeded",)
    pruned = []
    for listed in log.runs():
        if listed.pipeline_id.endswith(".stream") and listed.status != "running":
            files_of_query(folder, listed.run_id).sweep()  # Even one that is resumed needs none.
        if listed.status not in statuses or not listed.finished_at or listed.finished_at > cutoff:
            continue
        if listed.remains is None and prune_run(log, folder, listed.run_id, statuses, bucket):
            pruned.append(listed.run_id)
    if pruned:
        log.compact()
    return pruned


def files_of_query(folder: Path, run_id: str) -> Checkpoints:
    """What one life of a stream has read ahead. It is left behind only if the process dies."""
    return Checkpoints(folder, key_of("", run_id, "ahead"))


def prune_run(
    log: Log, folder: Path, run_id: str, statuses: tuple[str, ...], bucket: Bucket = None
) -> bool:
    try:
        record = log.claim(run_id)
    except RunRefused:  # It has been resumed since it was listed.
        return False
    try:
        if record is None or record.status not in statuses or record.remains is not None:
            return False
        state = replay(events := log.read(run_id))
        assert state.status is not None
        if parts.is_awaited(log, state) or (state.status != "succeeded" and is_needed(log, events)):
            return False
        value = Passing(state).result() if state.status == "succeeded" else "null"
        remains = Remains(
            status=state.status,
            identity=identity_of(state.started.value, state.started.params, state.graph),
            params=state.started.params,
            value=None if len(value) > LARGEST_KEPT_VALUE or values.has_frames(value) else value,
        )
        # Files first: a run that has lost them can be pruned again, or can make them anew.
        Checkpoints(folder, key_of(record.pipeline_id, run_id), bucket).sweep()
        log.prune(run_id, msgspec.json.encode(remains).decode())
        return True
    finally:
        log.release(run_id)
