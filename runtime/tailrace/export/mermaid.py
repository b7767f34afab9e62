"""A plan as Mermaid flowcharts: one of its data, and one of its callbacks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.core.graph import StepKind
from tailrace.errors import ConfigurationError, suggest
from tailrace.export.links import links_of_plan
from tailrace.export.writing import Destination, Kind
from tailrace.secrets import mask

if TYPE_CHECKING:
    from tailrace.plan.model import Plan, PlannedStep

_SHAPES: dict[StepKind, str] = {
    "pipeline": "([{}])",
    "extract": "[({})]",
    "load": "[({})]",
    "branch": "{{{}}}",
    "each": "[[{}]]",
}
# Labels are read as Mermaid, then as Markdown, then as HTML. An underscore within a word is safe.
_MARKUP = re.compile(r"[^\w ]|(?<![^\W_])_|_(?![^\W_])")
_FILE = Kind("a diagram", r'flowchart LR\n    s[01][\[({]+"')


def flowchart(plan: Plan, diagram: str) -> str:
    diagrams = {"data": _data_flow, "callbacks": _callback_flow}
    if diagram not in diagrams:
        raise ConfigurationError(f"There is no diagram {diagram!r}. {suggest(diagram, diagrams)}")
    return "\n    ".join(["flowchart LR", *diagrams[diagram](plan)]) + "\n"


def write_flowchart(plan: Plan, path: Destination, diagram: str) -> Path:
    return _FILE.write(path, flowchart(plan, diagram))


def _data_flow(plan: Plan) -> Iterator[str]:
    # Users' names appear in labels only, so none can be taken for a keyword such as `end`.
    names = {planned.id: f"s{number}" for number, planned in enumerate(plan.steps, 1)}
    for planned in plan.steps:
        yield names[planned.id] + _shape(planned)
    for link in links_of_plan(plan):
        arrow = "-->" if link.kind == "data" else "-.->"
        label = f"|{_label(link.label)}|" if link.label else ""
        yield f"{names[link.source]} {arrow}{label} {names[link.target]}"


def _callback_flow(plan: Plan) -> Iterator[str]:
    callbacks: dict[object, str] = {}
    for number, planned in enumerate((plan.pipeline, *plan.steps)):
        if planned.callbacks or planned is plan.pipeline:
            yield f"s{number}{_shape(planned)}"
        for hook, each in planned.callbacks.items():
            for call in (one.call for one in each):
                identity = (call.name, call.source)
                if identity not in callbacks:
                    name = callbacks[identity] = f"c{len(callbacks) + 1}"
                    yield f"{name}({_label('async ' * call.is_async + call.name)})"
                yield f"s{number} -.->|{_label(hook)}| {callbacks[identity]}"


def _shape(planned: PlannedStep) -> str:
    lines = filter(None, (planned.id, ", ".join(planned.contract_names)))
    return _SHAPES.get(planned.kind, "[{}]").format(_label(*lines))


def _label(*lines: str) -> str:
    escaped = (_MARKUP.sub(lambda found: f"#{ord(found[0])};", mask(line)) for line in lines)
    return f'"{"<br>".join(escaped)}"'
