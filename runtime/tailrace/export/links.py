"""The arrows of a pipeline's picture, whatever draws them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from tailrace.core.graph import Graph, Step

if TYPE_CHECKING:
    from tailrace.plan.model import Plan


class Link(NamedTuple):
    source: str
    target: str
    label: str = ""
    kind: Literal["data", "rejects", "order"] = "data"


def links_of_graph(graph: Graph) -> list[Link]:
    """As far as a log knows them. It does not say which output feeds which input."""
    return [link for step in graph.steps for link in _into(graph, step)]


def links_of_plan(plan: Plan) -> list[Link]:
    links: list[Link] = []
    for planned in plan.steps:
        if planned.rows is None:
            links += _into(plan.graph, planned.step)
            continue
        feeds = [(it.name, feed.port) for it in planned.rows.intakes for feed in it.feeds]
        for intake, port in feeds:
            producer = plan.by_id[port.step].rows
            words = (
                producer and len(producer.outputs) > 1 and port.name,
                port.invalid and "rejects",
                len(planned.rows.intakes) > 1 and f"as {intake}",
            )
            label = " ".join(word for word in words if word)
            links.append(Link(port.step, planned.id, label, "rejects" if port.invalid else "data"))
        fed_by = {port.step for _, port in feeds}
        waits_for = (need for need in planned.step.needs if need not in fed_by)
        links += (Link(need, planned.id, "after", "order") for need in waits_for)
    return list(dict.fromkeys(links))


def _into(graph: Graph, step: Step) -> Iterator[Link]:
    if step.within and not step.needs:
        yield Link(step.within, step.id, "each item")
    needs = [graph.by_id[need] for need in step.needs]
    guards = {need.guard for need in needs}
    for need in needs:
        if step.guard and step.guard[0] == need.id:
            if step.guard not in guards:  # Only the first step of an arm hangs on the branch.
                yield Link(need.id, step.id, "yes" if step.guard[1] else "no")
        elif need.kind == "branch" and (need.id, True) in guards:
            if (need.id, False) not in guards:  # With no `otherwise`, the value passes on.
                yield Link(need.id, step.id, "no")
        elif step.kind == "load" and any(step.asset in to for to in need.rejects_to.values()):
            yield Link(need.id, step.id, "rejects", "rejects")
        elif step.kind == "extract":
            yield Link(need.id, step.id, "after", "order")
        else:
            yield from _out_of(graph, need, step.id)


def _out_of(graph: Graph, step: Step, target: str) -> Iterator[Link]:
    """From where a step's value comes. For an `each`, that is the end of its body."""
    if step.kind != "each":
        yield Link(step.id, target)
    for inner in graph.bodies.get(step.id, ()):
        guards = {graph.by_id[it].guard for it in graph.dependants.get(inner.id, ())}
        if not guards:
            yield from _out_of(graph, inner, target)
        elif guards == {(inner.id, True)}:
            yield Link(inner.id, target, "no")
