"""Finds the loads that write where an extract before them would read it all again."""

from collections.abc import Callable, Iterator, Sequence

from tailrace.assets import Sink, Source
from tailrace.diagnostics import Code, Diagnostic
from tailrace.plan.model import PlannedStep
from tailrace.secrets import MASK, mask


def feedback(
    steps: Sequence[PlannedStep], source_of: Callable[[str], Source], sink_of: Callable[[str], Sink]
) -> Iterator[Diagnostic]:
    origins: dict[str, dict[str, PlannedStep]] = {}  # By step, the extracts whose rows reach it.
    for planned in steps:
        feeds = (f for it in (planned.rows.intakes if planned.rows else ()) for f in it.feeds)
        own = origins[planned.id] = {}
        for feed in feeds:
            own |= origins.get(feed.port.step, {})
        if not (planned.rows and planned.step.asset) or planned.call:
            continue
        if planned.kind == "extract":
            own[planned.id] = planned
            continue
        for extract in own.values():
            source, sink = source_of(extract.step.asset or ""), sink_of(planned.step.asset)
            if _feeds(extract, source, planned, sink):
                yield Diagnostic(
                    code=Code.BAD_ASSET,
                    message=mask(
                        f"It writes {sink.location}, and {extract.id!r} reads {source.location}, "
                        "so each run would take in what the last one wrote."
                    ),
                    remedy="Write somewhere else, or narrow what is read.",
                    step_id=planned.id,
                    source=planned.source,
                )


def _feeds(extract: PlannedStep, source: Source, load: PlannedStep, sink: Sink) -> bool:
    if MASK in source.location + sink.location:  # A secret, at planning.
        return False
    file, appends = sink.sample_file, sink.write_mode == "append"
    is_same_place = source.location.rstrip("/\\") == sink.location.rstrip("/\\")
    if extract.rows and extract.rows.cursor:
        return source.would_read(file) if file else is_same_place and appends
    # To read an asset and write it back, or to rewrite a file or a folder, is plainly meant.
    is_meant = extract.step.asset == load.step.asset or (
        is_same_place and (file == sink.location or not appends)
    )
    return bool(file and not is_meant and sink.write_mode != "error" and source.would_read(file))
