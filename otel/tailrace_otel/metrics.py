"""The instruments. No label is a run id or an item, so the number of series is bounded."""

from collections.abc import Mapping
from typing import Literal

from opentelemetry.metrics import Meter

from tailrace.core.events import AttemptSucceeded

Kind = Literal["run", "step", "attempt", "callback", "quarantine"]
Labels = Mapping[str, str]

# The default buckets are meant for milliseconds.
_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


class Instruments:
    def __init__(self, meter: Meter) -> None:
        self._durations = {
            kind: meter.create_histogram(
                f"tailrace.{kind}.duration",
                "s",
                f"How long each {kind} took.",
                explicit_bucket_boundaries_advisory=_SECONDS,
            )
            for kind in ("run", "step", "attempt", "callback")
        }
        counter = meter.create_counter
        self._attempts = counter("tailrace.attempts", "{attempt}", "Attempts that ended.")
        self._rows = counter("tailrace.rows", "{row}", "Rows found valid, or written.")
        self._rejects = counter("tailrace.rejects", "{row}", "Rows that broke their contract.")
        self._callback_failures = counter(
            "tailrace.callback.failures", "{call}", "Calls of callbacks that raised or timed out."
        )

    def ended(self, kind: Kind, labels: Labels, seconds: float | None) -> None:
        """`seconds` is None for work that this process did not see begin."""
        if seconds is not None and kind in self._durations:
            self._durations[kind].record(seconds, labels)
        if kind == "attempt":
            self._attempts.add(1, labels)
        elif kind == "callback" and labels["tailrace.status"] in ("failed", "timed_out"):
            self._callback_failures.add(1, labels)

    def count_rows(self, event: AttemptSucceeded, labels: Labels) -> None:
        if event.written is not None:
            self._rows.add(event.written, {**labels, "tailrace.rows.kind": "written"})
        for port, rows in event.outputs.items():
            output = {**labels, "tailrace.output": port}
            self._rows.add(rows.valid_count, {**output, "tailrace.rows.kind": "valid"})
            for code, count in rows.reasons.items():
                self._rejects.add(count, {**output, "tailrace.reason_code": code})
