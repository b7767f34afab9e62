"""Events as checksummed JSON, in the log and in exported JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice, takewhile
from typing import Union
from zlib import crc32

import msgspec

from tailrace.core.events import EVENT_TYPES, Event
from tailrace.core.replay import ReplayError
from tailrace.errors import LogError

FORMAT_VERSION = 1
_EDITED = "it has been edited or damaged since it was written."
_UNCHECKED = "it has no checksum, like what `tailrace events --json` prints"

encode = msgspec.json.Encoder().encode


@cache  # A new run reads nothing, so it need not wait for this.
def _decoder() -> msgspec.json.Decoder[Event]:
    return msgspec.json.Decoder(Union[EVENT_TYPES])  # noqa: UP007


def decode(
    run_id: str, rows: Iterable[tuple[bytes, int]], after: int, last_seq: int
) -> list[Event]:
    """From bodies and checksums, what follows `after` in a run known to have reached `last_seq`."""
    from zlib_ng.zlib_ng import crc32  # Slow to import, but much the quicker on many small bodies.

    events: list[Event] = []
    decode_one = _decoder().decode

    def next_seq() -> int:
        return (events[-1].seq if events else after) + 1

    remaining = iter(rows)
    try:
        while chunk := [*islice(remaining, 256)]:  # Few enough to stay in the processor's cache.
            bodies, checksums = zip(*chunk, strict=True)
            if (*map(crc32, bodies),) != checksums:
                intact = takewhile(lambda row: crc32(row[0]) == row[1], chunk)
                events += (decode_one(body) for body, _ in intact)
                raise ReplayError(run_id, next_seq(), _EDITED)
            events += map(decode_one, bodies)
    except msgspec.DecodeError as error:
        raise LogError(
            f"Event {next_seq()} of run {run_id!r} is of a kind that this Tailrace does not know "
            f"({error}). Upgrade Tailrace to open it."
        ) from None
    if next_seq() <= last_seq and len(events) < last_seq - after:
        raise ReplayError(run_id, next_seq(), "it and the events after it are missing.")
    return events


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
            fault = _UNCHECKED if isinstance(error, KeyError) else error
            raise LogError(
                f"Line {number} of {name} is not an exported event ({fault}). "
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
