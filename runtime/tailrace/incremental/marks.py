"""Where cursors stand, as the log keeps it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime
from hashlib import blake2b
from typing import Self
from urllib.parse import quote, unquote

import msgspec
from msgspec.structs import replace

from tailrace.core.events import RunStarted
from tailrace.errors import ConfigurationError, RunRefused, suggest
from tailrace.log import Log, Move
from tailrace.wording import counted

CURSOR, HOLD = "cursor/", "hold/"  # What the names of their positions start with.
_LONGEST_VALUE = 40  # Of a param, in a name.


class LastLine(msgspec.Struct, frozen=True, array_like=True):
    """The last line of a file, which was taken although it had no line end."""

    size: int  # Of the file.
    checksum: int | None  # Of the bytes before that.
    index: int  # Among the file's rows, from 0.
    cells: str  # A digest of them as they were read.
    digest: str  # The one under which it is seen.
    inode: int = 0


class Ending(msgspec.Struct, frozen=True, array_like=True):
    """Of a file that was loaded whole, although its last line had no line end."""

    size: int
    checksum: int | None
    inode: int


class Mark(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How far one extract has read. This is a file format."""

    follows: str = ""
    source: str | None = None
    sinks: tuple[str, ...] | None = None  # Where the valid rows before it have gone.
    run_id: str | None = None  # The run that moved it here.
    watermark: datetime | None = None

    # Of a column. Values are text, and `seen` has a digest of each loaded row from `floor` on.
    value: str | None = None
    floor: str | None = None
    identity: tuple[str, ...] = ()  # The columns that those digests are of.
    former: tuple[str, ...] = ()  # Those that some are of, from before the cursor had a key.
    former_until: str | None = None  # The highest value among them.
    seen: dict[str, list[str]] = {}  # By value. Under "" are the rows whose value is unreadable.
    selection: str | None = None  # A digest of the query, if the source has one.
    last_lines: dict[str, LastLine] = {}  # By file.
    unread: dict[str, Mark] = {}  # By file, where the cursor stood when it could not be read.

    files: dict[str, tuple[str, str]] = {}  # By name, the stamp and the digest.
    vacated: tuple[str, ...] = ()  # Those of the names under which another stamp is a new file.
    unended: dict[str, Ending] = {}  # By name.
    offsets: dict[str, int] = {}  # By partition, the next to read.

    @classmethod
    def decode(cls, text: str | None) -> Self:
        return msgspec.json.decode(text, type=cls) if text else cls()

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


class CursorInfo(msgspec.Struct, frozen=True, kw_only=True):
    pipeline_id: str
    name: str  # PROFILE/STEP, and then the params of its asset.
    follows: str
    position: str
    watermark: datetime | None
    source: str | None
    moved_by: str | None
    held_by: str | None  # An unfinished run.


def spelt(params: Mapping[str, object]) -> list[str]:
    """Each as NAME=VALUE, for use in a name or an id."""
    texts = {name: getattr(it, "isoformat", it.__str__)() for name, it in params.items()}
    return [f"{name}={_short(quote(text, safe=':+'))}" for name, text in sorted(texts.items())]


def _short(text: str) -> str:
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[: _LONGEST_VALUE // 2]}~{blake2b(text.encode(), digest_size=8).hexdigest()}"


def holder_in(hold: str | None) -> str | None:
    """A hold is NONCE RUN_ID."""
    return hold.partition(" ")[2] if hold else None


def list_cursors(log: Log, pipeline_id: str | None = None) -> list[CursorInfo]:
    positions = {(it.pipeline_id, it.name): it.value for it in log.positions(pipeline_id)}
    found = []
    for (pipeline, position), hold in positions.items():
        if not position.startswith(HOLD):
            continue
        name = position.removeprefix(HOLD)
        mark = Mark.decode(positions.get((pipeline, CURSOR + name)))
        holder = log.find(holder_in(hold) or "")
        is_held = holder and holder.status != "succeeded" and holder.remains is None
        found.append(
            CursorInfo(
                pipeline_id=pipeline,
                name=name,
                follows=mark.follows,
                position=_position(mark),
                watermark=mark.watermark,
                source=mark.source,
                moved_by=mark.run_id,
                held_by=holder_in(hold) if is_held else None,
            )
        )
    return found


def reset(log: Log, pipeline_id: str, name: str) -> CursorInfo:
    """Forget a cursor, so that the next run reads everything."""
    cursor = _idle_cursor(log, pipeline_id, name)
    # In this order, an interruption leaves a cursor that is still listed.
    log.delete_position(pipeline_id, CURSOR + cursor.name)
    log.delete_position(pipeline_id, HOLD + cursor.name)
    log.sync()
    return cursor


def follow(log: Log, pipeline_id: str, name: str) -> CursorInfo:
    """Let a cursor go on from where it is, although its source or its sinks have changed."""
    cursor = _idle_cursor(log, pipeline_id, name)
    if text := log.position(pipeline_id, CURSOR + cursor.name):
        unbound = replace(Mark.decode(text), source=None, sinks=None)
        log.move(Move(pipeline_id, CURSOR + cursor.name, text, unbound.encode()))
        log.sync()
    return cursor


def _idle_cursor(log: Log, pipeline_id: str, name: str) -> CursorInfo:
    cursors = {it.name: it for it in list_cursors(log, pipeline_id)}
    by_step = [full for full in cursors if full.split("/")[1] == name]
    matches = [name] if name in cursors else by_step
    if len(matches) != 1:
        fault = "several cursors for the step" if matches else "no cursor"
        raise ConfigurationError(f"{pipeline_id} has {fault} {name!r}. {suggest(name, cursors)}")
    cursor = cursors[matches[0]]
    if user := next(_live_users(log, cursor), None):
        raise RunRefused(
            f"Run {user!r} is using the cursor {cursor.name!r}. Wait for it, or stop it with "
            f"`tailrace cancel {user}`."
        )
    return cursor


def _live_users(log: Log, cursor: CursorInfo) -> Iterator[str]:
    """A stream holds no cursor between its batches, but goes on from the mark that it has read."""
    profile, _, *params = cursor.name.split("/")
    for query in log.runs(pipeline_id=f"{cursor.pipeline_id}.stream", status="running"):
        started = log.read(query.run_id)[0]
        assert type(started) is RunStarted
        if started.profile == unquote(profile) and all(f".{it}." in query.run_id for it in params):
            yield query.run_id
    holder = log.find(cursor.held_by) if cursor.held_by else None
    if holder and holder.status == "running":
        yield holder.run_id


def _position(mark: Mark) -> str:
    if mark.follows == "files":
        return counted(len(mark.files), "file")
    offsets = " ".join(f"{partition}:{offset}" for partition, offset in mark.offsets.items())
    return mark.value or offsets or "the start"
