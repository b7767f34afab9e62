"""What makes a request the same work as a recorded run. It outlasts pruning, so it is a format."""

from collections.abc import Mapping

import msgspec

from tailrace.core.graph import Graph
from tailrace.plan.code import digest


def identity_of(value: str | None, params: Mapping[str, str], graph: Graph) -> dict[str, str]:
    """What must be the same for a request to mean the same run, in the words of a refusal."""
    identity = {"set of params": digest(sorted(params.items()))}
    if value is not None:
        identity["input"] = digest(msgspec.json.encode(msgspec.json.decode(value), order="sorted"))
    for step in graph.steps:
        if step.kind == "load" and step.location and not step.location.startswith("function "):
            identity[destination_of(step.id)] = step.location
    return identity


def destination_of(step_id: str) -> str:
    return f"destination for step {step_id!r}"
