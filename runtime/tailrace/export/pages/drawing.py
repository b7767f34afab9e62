"""Lays out a graph from left to right, in columns.

A large graph is first folded, so that it shows its shape and its trouble on one screen. Folding
merges boxes within one column, or whole neighbouring columns, and so can never make a cycle.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import groupby, pairwise
from statistics import fmean
from typing import NamedTuple

from tailrace.export.links import Link

WIDTH, HEIGHT = 176, 62
COLUMN_GAP, ROW_GAP, MARGIN = 68, 16, 6
MOST_ROWS, MOST_COLUMNS = 12, 30  # Before folding begins.
LONGEST_DETOUR = 16  # In columns. A longer arrow passes behind the boxes, not around them.


class Box(NamedTuple):
    id: str
    anchor: str
    title: str
    caption: str = ""
    detail: str = ""
    status: str = "planned"
    notable: bool = False  # Folded only among many of its like.
    steps: int = 1


class Placed(NamedTuple):
    box: Box
    x: int
    y: int


class Arrow(NamedTuple):
    link: Link
    path: str
    x: int  # Of its tip.
    y: int
    falls: bool  # If so, there is room for its label below the tip.


class Drawing(NamedTuple):
    boxes: list[Placed]
    arrows: list[Arrow]
    width: int
    height: int


class _Lane(NamedTuple):
    """The room that arrows from one box take up in a column which they only cross."""

    source: str
    kind: str
    column: int


def draw(boxes: Sequence[Box], links: Sequence[Link]) -> Drawing:
    columns = _columns(boxes, links)
    for foldable in (_crowds, _stretches):
        if groups := [group for group in foldable(columns) if len(group) > 1]:
            boxes, links = _merge(boxes, links, groups)
            columns = _columns(boxes, links)
    column_of = {box.id: number for number, column in enumerate(columns) for box in column}
    routes = {link: _route(link, column_of) for link in links}
    middles = _middles(columns, routes.values())
    placed = [Placed(box, _left(column_of[box.id]), middles[box.id] - HEIGHT // 2) for box in boxes]
    arrows = []
    for link, route in routes.items():
        x, y = _left(column_of[link.source]) + WIDTH, middles[link.source]
        path = f"M{x} {y}"
        for stop in route[1:]:
            left = _left(stop.column if isinstance(stop, _Lane) else column_of[stop])
            bend = left - COLUMN_GAP // 2
            path += f"C{bend} {y} {bend} {middles[stop]} {left} {middles[stop]}"
            x, y = left, middles[stop]
            if isinstance(stop, _Lane):
                path += f"h{WIDTH}"
        arrows.append(Arrow(link, path, x, y, falls=middles[route[-2]] < y))
    width = _left(len(columns)) - COLUMN_GAP + MARGIN
    return Drawing(placed, arrows, width, max(middles.values(), default=0) + HEIGHT // 2 + MARGIN)


def _columns(boxes: Sequence[Box], links: Sequence[Link]) -> list[list[Box]]:
    sources: dict[str, list[str]] = {box.id: [] for box in boxes}
    for link in links:
        sources[link.target].append(link.source)
    depth: dict[str, int] = {}
    for name in TopologicalSorter(sources).static_order():
        depth[name] = max((depth[source] + 1 for source in sources[name]), default=0)
    columns: list[list[Box]] = [[] for _ in range(max(depth.values(), default=0) + 1)]
    for box in boxes:
        columns[depth[box.id]].append(box)
    return columns


def _crowds(columns: list[list[Box]]) -> Iterator[list[Box]]:
    """In each tall column, all but the first few boxes of a status."""
    for column in columns:
        if len(column) > MOST_ROWS:
            ranked = sorted(column, key=lambda box: (box.status, not box.notable))
            for _, alike in groupby(ranked, lambda box: box.status):
                yield [*alike][3:]


def _stretches(columns: list[list[Box]]) -> Iterator[list[Box]]:
    """In a long graph, the inside of each stretch of columns in which nothing stands out."""

    def likeness(column: list[Box]) -> object:
        statuses = {box.status for box in column}
        return object() if len(statuses) > 1 or any(box.notable for box in column) else statuses

    if len(columns) > MOST_COLUMNS:
        for _, stretch in groupby(columns, likeness):
            if len(inside := [*stretch][1:-1]) > 1:
                yield [box for column in inside for box in column]


def _merge(
    boxes: Sequence[Box], links: Sequence[Link], groups: Iterable[list[Box]]
) -> tuple[list[Box], list[Link]]:
    home = {box.id: box for box in boxes}
    for group in groups:
        first, steps = group[0], sum(box.steps for box in group)
        title, detail = f"{steps:,} more steps", f"from {first.id}"
        merged = Box(first.id, first.anchor, title, "", detail, first.status, steps=steps)
        home.update((box.id, merged) for box in group)
    moved = (it._replace(source=home[it.source].id, target=home[it.target].id) for it in links)
    kept = dict.fromkeys(link for link in moved if link.source != link.target)
    return [*dict.fromkeys(home.values())], [*kept]


def _route(link: Link, column_of: dict[str, int]) -> list[str | _Lane]:
    crossed = range(column_of[link.source] + 1, column_of[link.target])
    lanes = crossed if len(crossed) <= LONGEST_DETOUR else ()
    return [link.source, *(_Lane(link.source, link.kind, it) for it in lanes), link.target]


def _middles(
    columns: list[list[Box]], routes: Iterable[list[str | _Lane]]
) -> dict[str | _Lane, int]:
    """Put each box and lane as nearly level with what leads to it as its neighbours allow."""
    occupants: list[list[str | _Lane]] = [[box.id for box in column] for column in columns]
    sources: dict[str | _Lane, list[str | _Lane]] = defaultdict(list)
    for source, target in dict.fromkeys(hop for route in routes for hop in pairwise(route)):
        if isinstance(target, _Lane) and target not in sources:
            occupants[target.column].append(target)
        sources[target].append(source)

    middles: dict[str | _Lane, float] = {}
    for column in filter(None, occupants):
        wanted = {it: fmean([middles[source] for source in sources[it]] or [0]) for it in column}
        floor = float("-inf")
        for occupant in sorted(column, key=wanted.__getitem__):
            half = (ROW_GAP + (0 if isinstance(occupant, _Lane) else HEIGHT)) / 2
            middles[occupant] = max(wanted[occupant], floor + half)
            floor = middles[occupant] + half
        drift = fmean(middles[it] - wanted[it] for it in column)
        middles.update((it, middles[it] - drift) for it in column)
    top = min(middles.values(), default=0) - HEIGHT / 2 - MARGIN
    return {occupant: round(middle - top) for occupant, middle in middles.items()}


def _left(column: int) -> int:
    return MARGIN + column * (WIDTH + COLUMN_GAP)
