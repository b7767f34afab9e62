"""Answers an attempt at a `reuse=True` step from an earlier run, if nothing that counts differs.

Results are kept in the state folder, as reuse/STEP/KEY/, with links to their checkpoints. It is
only a cache: an entry that is missing or damaged means that the step runs.
"""

import os
import pickle
import shutil
from contextlib import suppress
from datetime import datetime
from hashlib import blake2b, file_digest
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import msgspec
from msgspec.structs import replace

from tailrace.assets.local.disk import link_or_copy
from tailrace.core.records import Checkpoint, Reuse, Rows
from tailrace.core.state import key_of
from tailrace.engine import attempts, values
from tailrace.engine.activity import Activity
from tailrace.engine.attempts import Fields
from tailrace.engine.checkpoints import Checkpoints
from tailrace.plan.code import frozen
from tailrace.plan.reach import Reach

KEPT_FOR_A_STEP = 16  # But for the items of an `each`, which stay until they are pruned.

Key = dict[str, str]  # A digest of each thing that counts, under the words for it.


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """The fields of an `attempt_succeeded`, and where they came from. This is a file format."""

    run_id: str
    value: str = "null"
    files: tuple[Checkpoint, ...] = ()
    outputs: dict[str, Rows] = {}
    source_version: str | None = None


async def attempt(activity: Activity) -> Fields:
    shelf = _Shelf(activity)
    key = await activity.block(_key_of, activity)
    if key is None:
        reason = "its source cannot tell whether it has changed"
        return await attempts.attempt(activity) | {"reuse": Reuse(reason)}
    found = await activity.block(shelf.fetch, key)
    if isinstance(found, dict):
        return found
    fields = await attempts.attempt(activity)
    await activity.block(shelf.keep, key, fields)
    return fields | {"reuse": Reuse(found)}


def prune(state_folder: Path, cutoff: datetime) -> None:
    """Drop the results that have not been used since a moment."""
    for entry in state_folder.glob("reuse/*/*/"):
        with suppress(OSError):
            if entry.stat().st_mtime <= cutoff.timestamp():
                shutil.rmtree(entry)


class _Shelf:
    """The kept results of one step. Every method blocks."""

    def __init__(self, activity: Activity) -> None:
        self._run, self._task = activity.run, activity.task
        self._checkpoints = activity.run.checkpoints
        self._within = f"reuse/{key_of(self._run.plan.id, '', activity.planned.id)}"
        self._folder = self._checkpoints.state_folder / self._within
        self._last = self._folder / "last.json"

    def fetch(self, key: Key) -> Fields | str:
        """The fields of the attempt, or else why it has to be made."""
        folder = self._folder / _digest(key)
        if not folder.exists():
            return self._what_differs(key)
        try:
            entry = msgspec.json.decode((folder / "entry.json").read_bytes(), type=Entry)
            fields = self._restore(entry, folder)
            os.utime(folder)
            self._last.write_bytes(msgspec.json.encode(key))
        except (OSError, msgspec.DecodeError):
            shutil.rmtree(folder, ignore_errors=True)
            return "its earlier result is damaged"
        return fields | {"reuse": Reuse("its code, params and input are the same", entry.run_id)}

    def keep(self, key: Key, fields: Fields) -> None:
        entry = Entry(run_id=self._run.state.run_id, **fields)
        step = self._task.step
        for port, rows in entry.outputs.items():
            are_taken = port in step.rejects_to or "on_invalid_data" in step.hooks
            if rows.failed_gates or (rows.invalid_count and not are_taken):
                return  # It is about to be refused, and the next attempt must be a real one.
        # Without room, or if another run has kept the same, this run is none the worse.
        with suppress(OSError), self._checkpoints.scratch() as scratch:
            for file in self._files_of(entry):
                link_or_copy(self._checkpoints.fetch(file.path), scratch / Path(file.path).name)
            (scratch / "entry.json").write_bytes(msgspec.json.encode(entry))
            self._folder.mkdir(parents=True, exist_ok=True)
            scratch.rename(self._folder / _digest(key))
            self._last.write_bytes(msgspec.json.encode(key))
            if not self._task.item:
                kept = sorted(self._folder.glob("*/"), key=lambda it: it.stat().st_mtime_ns)
                for folder in kept[:-KEPT_FOR_A_STEP]:
                    shutil.rmtree(folder)

    def _files_of(self, entry: Entry) -> list[Checkpoint]:
        own = [*entry.files, *(it for r in entry.outputs.values() for it in (r.valid, r.invalid))]
        return own + [part for file in own for part in self._checkpoints.partitions_of(file.path)]

    def _restore(self, entry: Entry, folder: Path) -> Fields:
        """Link its files into this run, so that each can be cleared away without the other."""
        shelved = Checkpoints(self._checkpoints.state_folder, "")
        within = f"{self._within}/{folder.name}"

        def adopt(file: Checkpoint, owner: str) -> Checkpoint:
            name = Path(file.path).name
            if parts := shelved.partitions_of(f"{within}/{name}"):
                adopted = [adopt(part, f"{owner}.{n}") for n, part in enumerate(parts)]
                return self._checkpoints.join(adopted, owner)
            with self._checkpoints.scratch() as scratch:
                link_or_copy(folder / name, scratch / name)
                made = self._checkpoints.adopt(scratch / name, owner)
            if (made.size, made.crc32) != (file.size, file.crc32):
                raise OSError("It is damaged.")
            return made

        task = self._task.key
        files = tuple(adopt(file, f"{task}.{n}") for n, file in enumerate(entry.files))
        value = entry.value
        for old, new in zip(entry.files, files, strict=True):
            value = value.replace(old.path, new.path)
        outputs = {
            name: replace(
                rows,
                valid=adopt(rows.valid, f"{task}.{n}.valid"),
                invalid=adopt(rows.invalid, f"{task}.{n}.invalid"),
            )
            for n, (name, rows) in enumerate(entry.outputs.items())
        }
        version = entry.source_version
        return {"value": value, "files": files, "outputs": outputs, "source_version": version}

    def _what_differs(self, key: Key) -> str:
        with suppress(OSError, msgspec.DecodeError):
            last = msgspec.json.decode(self._last.read_bytes(), type=Key)
            if changed := [what for what in key if key[what] != last.get(what)]:
                return f"its {' and '.join(changed)} changed"
        return "no earlier result is kept"


def _key_of(activity: Activity) -> Key | None:
    run, task, planned = activity.run, activity.task, activity.planned
    call, given = planned.call, run.state.started.params
    inputs: list[object] = []
    if planned.rows is None and task.step.inputs:
        text = run.passing.input_of(task)
        for path in [*values.frames_in(text)]:
            with run.checkpoints.fetch(path).open("rb") as file:
                text = text.replace(path, file_digest(file, "sha256").hexdigest())
        inputs.append(text)
    for intake in planned.rows.intakes if planned.rows else ():
        files = (run.checkpoints.fetch(run.passing.rows(it.port)[0].path) for it in intake.feeds)
        inputs.append([*map(_digest_of_rows, files)])
    if call is None:
        version = run.assets.sources[task.step.asset or ""].version()
        if version is None:
            return None
        inputs += task.step.location, version
    resources = [(name, run.plan.profile.resources[name]) for name in planned.resources]
    return {
        "code": task.step.fingerprint,
        "data": _digest([*map(_digest_of_data, call.reach.data())] if call else []),
        "params": _digest([(it.name, given.get(it.name)) for it in call.params] if call else []),
        "input": _digest(inputs),
        "profile": Reach((run.plan.profile.name, frozen(dict(resources)))).fingerprint,
    }


def _digest_of_data(value: object) -> str:
    hasher = blake2b(digest_size=16)
    try:
        _DataPickler(SimpleNamespace(write=hasher.update)).dump(value)
    except (RecursionError, pickle.PicklingError):  # There is no telling, so the step runs.
        hasher.update(os.urandom(16))
    return hasher.hexdigest()


class _DataPickler(pickle.Pickler):
    """Knows how to reach the state of any object. What it writes is never loaded."""

    def persistent_id(self, it: object) -> object:
        if isinstance(it, set | frozenset):  # Their order differs among processes.
            return sorted(map(_digest_of_data, it))
        if isinstance(it, FunctionType) and "<" in it.__qualname__:  # Its name tells nothing.
            return Reach(it).fingerprint
        if isinstance(it, type | FunctionType | ModuleType):
            return getattr(it, "__qualname__", it.__name__)
        return None

    def reducer_override(self, it: object) -> Any:
        try:
            return it.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        except Exception:  # Such as a lock or a connection, which then counts by its type.
            return type(it), ()


def _digest_of_rows(file: Path) -> str:
    """Of names, types and cells. The file's bytes also depend on how its writer was scheduled."""
    import polars as pl

    from tailrace import rows

    frame = rows.scan(file)
    schema = frame.collect_schema()
    hashers = [blake2b() for _ in schema]
    for batch in frame.select(pl.all().hash()).collect_batches():
        for hasher, column in zip(hashers, batch, strict=True):
            cells = column.rechunk().to_arrow()
            hasher.update(cells.buffers()[1].slice(cells.offset * 8, len(cells) * 8))
    return _digest([pl.__version__, str(schema), [it.hexdigest() for it in hashers]])


def _digest(parts: object) -> str:
    return blake2b(msgspec.json.encode(parts), digest_size=16).hexdigest()
