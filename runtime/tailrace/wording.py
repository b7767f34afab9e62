"""Counts, durations and tables, as people read them."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.2f} s"
    hours, minutes = divmod(int(seconds // 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min {int(seconds % 60)} s"


def columns(rows: Sequence[Sequence[str]], *, indent: str = "") -> Iterator[str]:
    widths = [max(map(len, cells)) for cells in zip_longest(*rows, fillvalue="")]
    for row in rows:
        yield (indent + "  ".join(map(str.ljust, row, widths))).rstrip()
