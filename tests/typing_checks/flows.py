"""For mypy and pyright, and never run. Each ignore marks an error that both must find."""

# pyright: reportUnnecessaryTypeIgnoreComment=error, reportUnusedExpression=false

from typing import assert_type

from tailrace import Param, Resource, Runtime, node, tap, when


@node
def inc(x: int) -> int:
    return x + 1


@node(maximum_attempts=3)
async def show(x: int, prefix: Param[str], cache: Resource[dict[int, str]]) -> str:
    assert_type(prefix, str)
    return cache.get(x, prefix)


@node
def half(x: int) -> float:
    return x / 2


@node
def length(text: str) -> int:
    return len(text)


@node
def first(pair: tuple[int, str]) -> int:
    return pair[0]


def is_big(x: int) -> bool:
    return x > 10


assert_type((inc >> show).run(1).value, str)
assert_type((inc & show).run(1).value, tuple[int, str])
assert_type((inc & show & half).run(1).value, tuple[int, str, float])
assert_type((inc >> (inc & show) >> first).run(1).value, int)
assert_type((show * length).run((1, "a")).value, tuple[str, int])
assert_type(((inc & show) >> (half * length)).run(1).value, tuple[float, int])
assert_type((inc >> show).each(limit=2).run([1]).value, list[str])
assert_type((tap(show) >> half).run(1).value, float)
assert_type(when(is_big, show).run(1).value, int | str)
assert_type(when(is_big, show).otherwise(half).run(1).value, str | float)
assert_type((inc >> show).named("shown").run(1).value, str)
assert_type(Runtime().run(inc >> show, 1).value, str)


async def main() -> None:
    assert_type((await show.arun(1)).value, str)
    assert_type((await Runtime().arun(half, 1)).value, float)


show >> inc  # type: ignore[operator]
(show & inc) >> first  # type: ignore[operator]
inc >> inc.each()  # type: ignore[operator]
when(is_big, show) >> length  # type: ignore[operator]
when(is_big, show).otherwise(length)  # type: ignore[arg-type]
inc.run("one")  # type: ignore[arg-type]
inc.run(1, run_name="r")  # type: ignore[call-arg]
