"""Finds the writes whose rows an extract would read, and so bring to the same write again."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tailrace.assets import Sink, Source
from tailrace.diagnostics import Code, Diagnostic
from tailrace.plan.model import PlannedStep
from tailrace.secrets import MASK, mask


class _Read(NamedTuple):
    step_id: str
    asset: str
    source: Source
    has_cursor: bool


class _Write(NamedTuple):
    asset: str
    sink: Sink
    origins: frozenset[_Read]  # The extracts whose rows reach it.


class Feedback:
    def __init__(
        self,
        steps: Sequence[PlannedStep],
        source_of: Callable[[str], Source],
        sink_of: Callable[[str], Sink],
    ) -> None:
        self._loads: list[tuple[PlannedStep, _Write]] = []
        self._reads: list[_Read] = []
        self._redirecting: set[_Read] = set()  # Those whose rows a callback could quarantine.
        origins: dict[str, set[_Read]] = {}
        for planned in steps:
            rows, asset = planned.rows, planned.step.asset
            feeds = (feed for it in (rows.intakes if rows else ()) for feed in it.feeds)
            own = origins[planned.id] = {it for f in feeds for it in origins.get(f.port.step, ())}
            if rows and asset and not planned.call:
                if planned.kind == "extract":
                    self._reads.append(
                        _Read(planned.id, asset, source_of(asset), bool(rows.cursor))
                    )
                    own.add(self._reads[-1])
                elif own:
                    self._loads.append((planned, _Write(asset, sink_of(asset), frozenset(own))))
            if "on_invalid_data" in planned.callbacks:
                self._redirecting |= own

    def of_loads(self) -> Iterator[Diagnostic]:
        for planned, write in self._loads:
            for read in self._loops(write):
                location = write.sink.location
                is_sure = write.sink.sample_file or read.source.share_of(location) == "all"
                yield Diagnostic(
                    code=Code.BAD_ASSET,
                    severity="error" if is_sure else "warning",
                    message=mask(
                        f"It writes {location}, and {read.step_id!r} reads {read.source.location}, "
                        "so each run would take in what the last one wrote"
                        f"{'' if is_sure else ', unless the query leaves those rows out'}."
                    ),
                    remedy="Write somewhere else, or narrow what is read.",
                    step_id=planned.id,
                    source=planned.source,
                )

    def would_return_rejects(self, asset: str, sink: Sink) -> bool:
        """Whether rejects that a callback sent there would be read, and sent there again."""
        return any(self._loops(_Write(asset, sink, frozenset(self._redirecting))))

    def _loops(self, write: _Write) -> Iterator[_Read]:
        for read in self._reads:
            if self._leads_to(read, write) and _takes_as_new(read, write):
                yield read

    def _leads_to(self, start: _Read, write: _Write) -> bool:
        """Whether its rows get there, if only by way of other loads and extracts."""
        reached = [start]
        for read in reached:  # It grows meanwhile.
            if read in write.origins:
                return True
            for _, other in self._loads:
                if read in other.origins:
                    reached += [it for it in self._reads if it not in reached and _sees(it, other)]
        return False


def _sees(read: _Read, write: _Write) -> bool:
    source, sink = read.source, write.sink
    if MASK in source.location + sink.location:  # A secret, at planning.
        return False
    file = sink.sample_file
    return source.would_read(file) if file else source.share_of(sink.location) != "none"


def _takes_as_new(read: _Read, write: _Write) -> bool:
    sink = write.sink
    file, appends = sink.sample_file, sink.write_mode == "append"
    if read.has_cursor:
        return bool(file or appends) and _sees(read, write)
    # To read an asset and write it back, or to rewrite a file or a folder, is plainly meant.
    is_same_place = read.source.location.rstrip("/\\") == sink.location.rstrip("/\\")
    is_meant = read.asset == write.asset or (
        is_same_place and (file == sink.location or not appends)
    )
    return bool(file) and not is_meant and sink.write_mode != "error" and _sees(read, write)
