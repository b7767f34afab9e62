"""Events as checksummed JSON, in the log and in exported JSON Lines."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from operator import itemgetter
from typing import Union
from zlib import crc32

import msgspec

from tailrace.core.events import EVENT_TYPES, Event
from tailrace.core.replay import ReplayError
from tailrace.errors import LogError

FORMAT_VERSION = 1
_EDITED = "it has been edited or damaged since it was written."

encode = msgspec.json.Encoder().encode


@cache  # A new run reads nothing, so it need not wait for this.
def _decoder() -> msgspec.json.Decoder[Event]:
    return msgspec.json.Decoder(Union[EVENT_TYPES])  # noqa: UP007


def decode(run_id: str, rows: Sequence[tuple[int, bytes, int]]) -> list[Event]:
    """Events from their position, body and checksum."""
    bodies = [*map(itemgetter(1), rows)]
    if [*map(crc32, bodies)] == [*map(itemgetter(2), rows)]:
        with suppress(msgspec.DecodeError):
            return [*map(_decoder().decode, bodies)]
    return [_decode_one(run_id, *row) for row in rows]  # To say which is at fault.


def _decode_one(run_id: str, seq: int, body: bytes, checksum: int) -> Event:
    if crc32(body) != checksum:
        raise ReplayError(run_id, seq, _EDITED)
    try:
        return _decoder().decode(body)
    except msgspec.DecodeError as error:
        raise LogError(
            f"Event {seq} of run {run_id!r} is of a kind that this Tailrace does not know "
            f"({error}). Upgrade Tailrace to open it."
        ) from None


def decode_through(
    run_id: str, rows: Sequence[tuple[int, bytes, int]], after: int, last_seq: int
) -> list[Event]:
    """The events that follow `after`, of a run that is known to have reached `last_seq`."""
    reached = rows[-1][0] if rows else after
    if reached < last_seq:
        raise ReplayError(run_id, reached + 1, "it and the events after it are missing.")
    return decode(run_id, rows)


def to_lines(events: Iterable[Event]) -> Iterator[bytes]:
    """One object a line: the event, with its format and checksum added."""
    for event in events:
        body = encode(event)
        yield b'%s,"format":%d,"crc32":%d}\n' % (body[:-1], FORMAT_VERSION, _of_content(body))


def from_lines(lines: Iterable[bytes], name: str) -> list[Event]:
    events = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            fields = msgspec.json.decode(line, type=dict[str, object])
            version, checksum = fields.pop("format"), fields.pop("crc32")
            if version != FORMAT_VERSION:
                raise newer_format(name, version)
            event = _decoder().decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, KeyError) as error:
            raise LogError(
                f"Line {number} of {name} is not an exported event ({error}). "
                "Write such a file with `tailrace events ID --export FILE`."
            ) from None
        if _of_content(encode(fields)) != checksum:
            raise ReplayError(event.run_id, event.seq, _EDITED)
        events.append(event)
    if not events:
        raise LogError(f"{name} holds no events.")
    return events


def _of_content(body: bytes) -> int:
    """A checksum that stays the same if a tool reorders the keys, or writes 5.0 as 5."""
    return crc32(msgspec.json.encode(json.loads(body, parse_int=float), order="sorted"))


def newer_format(name: object, version: object) -> LogError:
    return LogError(
        f"{name} has format version {version}, which is newer than this Tailrace's "
        f"{FORMAT_VERSION}. It has not been touched. Upgrade Tailrace to open it."
    )
