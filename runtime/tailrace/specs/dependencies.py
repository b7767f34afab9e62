"""Parses lines such as `a >> [b, c] << d`, and works out what each task waits for."""

import re
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import pairwise

from tailrace.errors import suggest
from tailrace.specs.document import Mistakes, Node
from tailrace.specs.model import Chain, Group

_STAGE = re.compile(r"[\w.-]+|\[\s*[\w.-]+(\s*,\s*[\w.-]+)*\s*,?\s*\]")

Needs = dict[str, dict[str, str]]  # For each task, those it needs, with the line that says so.


def parse_chain(
    node: Node, known: Mapping[str, str], mistakes: Mistakes, *, knows_all: bool
) -> Chain | None:
    """`known` maps the names that the line may use to full ids.

    Unless it `knows_all`, a name that it lacks may be that of a task which could not be read.
    """
    if node.is_faulty:
        return None
    pieces = [piece.strip() for piece in re.split("(>>|<<)", node.text or "")]
    if len(pieces) < 3 or not all(map(_STAGE.fullmatch, pieces[::2])):
        remedy = 'Write it in quotes, as "a >> b", "a << b" or "a >> [b, c] >> d".'
        mistakes.add(node.source, "This dependency cannot be understood.", remedy)
        return None
    stages = [re.findall(r"[\w.-]+", piece) for piece in pieces[::2]]
    for name in (name for stage in stages for name in stage if knows_all and name not in known):
        inner = [other for other in known if other.endswith(f".{name}")]
        remedy = f"Did you mean {inner[0]!r}?" if inner else suggest(name, known)
        mistakes.add(node.source, f"There is no task or group {name!r} here.", remedy)
    ids = [[known[name] for name in stage if name in known] for stage in stages]
    return Chain(ids, pieces[1::2], node.source)


def links(chain: Chain) -> Iterator[tuple[str, str]]:
    """Each upstream task or group, with one that follows it."""
    for left, arrow, right in zip(chain.stages, chain.arrows, chain.stages[1:], strict=False):
        upstream, downstream = (left, right) if arrow == ">>" else (right, left)
        yield from ((before, after) for before in upstream for after in downstream)


def resolve(root: Group, mistakes: Mistakes) -> dict[str, list[str]]:
    """What each task needs. The tasks are in the spec's order, as far as that can be kept."""
    needs: Needs = {task.id: {} for task in root.tasks}
    groups = {member.id: member for member in root.walk() if isinstance(member, Group)}
    for chain in _chains(root):
        for before, after in links(chain):
            leaves = _leaves(groups[before], needs) if before in groups else [before]
            for task_id in roots(groups[after], needs) if after in groups else [after]:
                needs[task_id] |= dict.fromkeys(leaves, chain.source)
    _break_cycles(needs, mistakes)
    return {task_id: list(needs[task_id]) for task_id in _in_order(needs)}


def roots(group: Group, needs: Needs | Mapping[str, list[str]]) -> list[str]:
    inside = {task.id for task in group.tasks}
    return [task.id for task in group.tasks if inside.isdisjoint(needs[task.id])]


def _leaves(group: Group, needs: Needs) -> list[str]:
    needed = {need for task in group.tasks for need in needs[task.id]}
    return [task.id for task in group.tasks if task.id not in needed]


def _chains(group: Group) -> Iterator[Chain]:
    """Innermost first, since a group's own lines settle which of its tasks come first and last."""
    for member in group.members:
        if isinstance(member, Group):
            yield from _chains(member)
    yield from group.chains


def _break_cycles(needs: Needs, mistakes: Mistakes) -> None:
    while True:
        try:
            return TopologicalSorter(needs).prepare()
        except CycleError as error:
            cycle = error.args[1]
        edges = list(pairwise(cycle))
        before, after = max(edges, key=lambda edge: line_of(needs[edge[1]][edge[0]]))
        message = f"These tasks wait for each other in a cycle: {' >> '.join(cycle)}."
        remedy = f"Remove one of those links, such as {before} >> {after}."
        mistakes.add(needs[after].pop(before), message, remedy)


def line_of(source: str | None) -> int:
    return int(source.rpartition(":")[2]) if source else 0


def _in_order(needs: Needs) -> Iterator[str]:
    position = {task_id: index for index, task_id in enumerate(needs)}
    sorter = TopologicalSorter(needs)
    sorter.prepare()
    ready: list[tuple[int, str]] = []
    while sorter.is_active():
        for task_id in sorter.get_ready():
            heappush(ready, (position[task_id], task_id))
        yield (task_id := heappop(ready)[1])
        sorter.done(task_id)
