"""Runs start from plain code, threads, trio and asyncio, and coroutines may use either library."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import sniffio
import trio

from support import diagnostic, executing, run_script
from tailrace import RunFailed, Runtime, TailraceError, node

REQUEST = contextvars.ContextVar("request")


@node
async def on_asyncio(x):
    await asyncio.sleep(0)
    return x + 1


@node
async def on_trio(x):
    await trio.lowlevel.checkpoint()
    return x + 1


@node
async def which_library():
    return sniffio.current_async_library()


@node
def in_thread(x):
    return x + 1


async def blocking(flow):
    return flow.run(1)


CALLERS = {
    "plain": lambda flow: flow.run(1),
    "thread": lambda flow: ThreadPoolExecutor(1).submit(flow.run, 1).result(),
    "trio": lambda flow: trio.run(flow.arun, 1),
    "asyncio": lambda flow: asyncio.run(flow.arun(1)),
    "run() under trio": lambda flow: trio.run(blocking, flow),
    "run() in a notebook": lambda flow: asyncio.run(blocking(flow)),
}


@pytest.mark.parametrize("step", [on_asyncio, on_trio, in_thread], ids=repr)
@pytest.mark.parametrize("caller", CALLERS)
def test_every_caller_can_run_every_kind_of_step(caller, step):
    assert CALLERS[caller](step >> in_thread >> step).value == 4


@pytest.mark.parametrize(
    ("caller", "library"),
    [
        ("plain", "asyncio"),
        ("trio", "trio"),
        ("asyncio", "asyncio"),
        ("run() under trio", "asyncio"),
    ],
)
def test_with_no_evidence_the_callers_library_is_used(caller, library):
    assert CALLERS[caller](which_library).value == library


def test_the_profile_overrides_and_the_plan_shows_the_choice():
    assert which_library.run(None, executing(async_library="trio")).value == "trio"
    assert "Coroutines run on trio" in str(on_trio.plan())


def test_mixed_evidence_fails_planning():
    message = diagnostic((on_asyncio >> on_trio).validate(), "PMPLAN107").message
    assert "on_asyncio()" in message and "on_trio()" in message


@pytest.mark.parametrize(("step", "library"), [(on_asyncio, "trio"), (on_trio, "asyncio")])
def test_a_wrong_loop_error_names_the_function_and_the_remedy(step, library):
    with pytest.raises(RunFailed, match=rf"{step.__name__}\(\) ran on {library}.*async_library"):
        step.run(1, executing(async_library=library))


def test_coroutines_share_the_callers_asyncio_loop():
    async def main():
        loop = asyncio.get_running_loop()

        @node
        async def is_there():
            return asyncio.get_running_loop() is loop

        return (await is_there.arun()).value

    assert asyncio.run(main())


def test_steps_see_the_callers_context_variables_and_not_each_others():
    @node
    async def change(seen):
        before = REQUEST.get()
        REQUEST.set("changed")
        return [*seen, before]

    def call():
        REQUEST.set("r1")
        return trio.run((change >> change >> node(lambda s: [*s, REQUEST.get()])).arun, []).value

    assert contextvars.Context().run(call) == ["r1"] * 3


def test_runs_overlap_on_one_runtime():
    async def main():
        barrier = asyncio.Barrier(20)

        @node
        async def meet(x):
            await barrier.wait()
            return x

        async with Runtime() as runtime:
            results = await asyncio.gather(*(runtime.arun(meet, n) for n in range(20)))
        return [result.value for result in results]

    assert asyncio.run(main()) == list(range(20))


def hanging(sleep, notes, started):
    async def hang():
        try:
            started()
            await sleep(1000)
        finally:
            notes.append("unwound")

    callbacks = {"on_cancel": lambda context: notes.append(context.cause)}
    return node(hang).named("hanging", callbacks=callbacks)


@pytest.mark.parametrize("library", [asyncio, trio], ids=["asyncio step", "trio step"])
def test_an_asyncio_caller_cancels_its_run(library):
    notes = []

    async def main():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        flow = hanging(library.sleep, notes, lambda: loop.call_soon_threadsafe(task.cancel))
        await flow.arun(None, executing(async_library=library.__name__), run_id="r")

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert notes == ["unwound", "its caller was cancelled"]
    with Runtime() as runtime:
        assert runtime.replay("r").status == "cancelled"


@pytest.mark.parametrize("library", [asyncio, trio], ids=["asyncio step", "trio step"])
def test_a_trio_caller_cancels_its_run(library):
    notes = []

    async def main():
        token = trio.lowlevel.current_trio_token()
        with trio.CancelScope() as scope:
            flow = hanging(library.sleep, notes, lambda: token.run_sync_soon(scope.cancel))
            await flow.arun(None, executing(async_library=library.__name__))
        return scope.cancelled_caught

    assert trio.run(main)
    assert notes == ["unwound", "its caller was cancelled"]


def test_a_run_that_is_cancelled_elsewhere_tells_its_caller():
    started = threading.Event()
    with Runtime() as runtime, Runtime() as other, ThreadPoolExecutor(1) as pool:
        running = pool.submit(runtime.run, hanging(asyncio.sleep, [], started.set), run_id="r")
        assert started.wait(20)
        other.cancel("r")
        with pytest.raises(RunFailed, match="was cancelled"):
            running.result()


def test_closing_a_runtime_cancels_its_runs():
    started, notes = threading.Event(), []
    with ThreadPoolExecutor(1) as pool, Runtime() as runtime:
        running = pool.submit(runtime.run, hanging(asyncio.sleep, notes, started.set))
        assert started.wait(20)
    assert isinstance(running.exception(), RunFailed)
    assert notes == ["unwound", "its Runtime was closed"]


def test_a_step_can_run_another_flow():
    with Runtime() as runtime:

        @node
        async def outer(x):
            return (await runtime.arun(in_thread, x)).value

        flow = outer >> node(lambda x: runtime.run(on_trio, x).value)
        assert runtime.run(flow, 1).value == 3


def test_a_flow_loads_nothing_heavy():
    script = """
import sys, tailrace
tailrace.node(lambda: 1).run()
print([name for name in ("polars", "pyarrow", "opentelemetry", "narwhals") if name in sys.modules])
"""
    assert run_script(script) == (0, "[]\n")


def test_leaving_a_plain_with_inside_a_loop_does_not_deadlock():
    async def main():
        started = trio.Event()
        flow = hanging(trio.sleep, [], started.set)
        async with trio.open_nursery() as nursery:
            with pytest.raises(TailraceError, match="async with"), Runtime() as runtime:
                nursery.start_soon(partial(runtime.arun, flow, raise_on_failure=False))
                await started.wait()
        runtime.close()

    trio.run(main)


def test_quick_steps_leave_the_callers_loop_time_to_cancel_them():
    done = []
    flow = node(lambda x: done.append(x)).each(limit=1)

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(flow.arun, list(range(5000)))
            while not done:
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()

    trio.run(main)
    assert len(done) < 2500


def test_a_run_that_is_cancelled_in_a_def_step_keeps_the_callers_context_variables():
    seen, freed = [], threading.Event()

    async def main():
        REQUEST.set("r1")
        token = trio.lowlevel.current_trio_token()

        @node
        def hold():
            token.run_sync_soon(scope.cancel)
            freed.wait()

        flow = hold.named("held", callbacks={"on_cancel": lambda _: seen.append(REQUEST.get())})
        with trio.CancelScope() as scope:
            await flow.arun()

    trio.run(main)
    freed.set()
    assert seen == ["r1"]


async def through_a_thread():
    async def look():
        return REQUEST.get()

    def come_back():
        REQUEST.set("the thread's")
        return trio.from_thread.run(look)

    return await trio.to_thread.run_sync(come_back)


@pytest.mark.parametrize("function", [through_a_thread, lambda: through_a_thread()])
def test_a_coroutine_on_trio_has_a_task_of_its_own(function):
    assert node(function).run(None, executing(async_library="trio")).value == "the thread's"
