import asyncio

import pytest
import trio

from tailrace import ConfigurationError, Runtime, node


@node
def inc(n: int) -> int:
    return n + 1


async def drained(live):
    return tuple([event async for event in live])


def test_a_reader_sees_events_while_the_run_is_going():
    async def main():
        seen_start = asyncio.Event()

        @node
        async def wait() -> None:
            await seen_start.wait()

        async def read(live):
            events = []
            async for event in live:
                events.append(event)
                if event.type == "attempt_started":
                    seen_start.set()
            return tuple(events)

        async with Runtime() as runtime:
            reading = asyncio.create_task(read(runtime.events()))
            result = await runtime.arun(wait)
        assert await reading == result.events

    asyncio.run(main())


def test_each_reader_gets_every_event_under_trio():
    seen = []

    async def read(live):
        seen.append(await drained(live))

    async def main():
        async with trio.open_nursery() as nursery, Runtime() as runtime:
            for _ in range(2):
                nursery.start_soon(read, runtime.events())
            return await runtime.arun(inc >> inc, 1)

    result = trio.run(main)
    assert seen == [result.events] * 2


def test_a_reader_that_falls_behind_loses_the_oldest_and_stalls_nothing():
    with Runtime() as runtime:
        live = runtime.events(buffer=3)
        result = runtime.run(inc.each(), list(range(50)))

    assert asyncio.run(drained(live)) == result.events[-3:]
    assert live.missed == len(result.events) - 3


def test_a_reader_that_gave_up_waiting_can_go_on():
    async def main():
        async with Runtime() as runtime:
            live = runtime.events()
            with trio.move_on_after(0):
                await anext(live)
            result = await runtime.arun(inc, 1)
        assert await drained(live) == result.events

    trio.run(main)


def test_a_closed_runtime_has_no_events_to_wait_for():
    with Runtime() as runtime, pytest.raises(ConfigurationError, match="1 or more"):
        runtime.events(buffer=0)

    assert trio.run(drained, runtime.events()) == ()
