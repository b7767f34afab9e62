"""The connection to a Dask scheduler. Its methods return at once, and are safe in any thread."""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from uuid import uuid4

from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError

from tailrace.core.records import ErrorInfo
from tailrace.dask import worker
from tailrace.dask.local import local_cluster
from tailrace.dask.orders import Order
from tailrace.engine.attempts import Fields
from tailrace.engine.loops import AsyncioLoop
from tailrace.errors import ConfigurationError, TailraceError
from tailrace.profile import Execution

MANY = 32  # With more tasks than this in flight, their results are fetched in rounds.
ROUND_SECONDS = 0.05

Outcome = Fields | ErrorInfo | None  # None: no word came, and the order may not have been begun.


@contextmanager
def open_cluster(execution: Execution) -> Iterator[Cluster]:
    with ExitStack() as stack:
        address = execution.scheduler or stack.enter_context(local_cluster(execution.workers))
        loop = AsyncioLoop.start()
        stack.callback(loop.stop, execution.grace_seconds)
        cluster = Cluster(address, loop)
        loop.spawn(cluster.connect).result()
        stack.callback(lambda: loop.spawn(partial(cluster.close, execution.grace_seconds)).result())
        yield cluster


class Cluster:
    def __init__(self, address: str, loop: AsyncioLoop) -> None:
        self._name = uuid4().hex  # By which workers know this coordinator.
        self._address, self._loop = address, loop
        self._client: Any = None
        self._connecting = asyncio.Lock()
        self._outbox: dict[str, bytes] = {}
        self._tasks: dict[str, Any] = {}  # Dask's futures, by ticket.
        self._watched: dict[Any, asyncio.Event] = {}
        self._unwanted: list[str] = []

    def send(self, ticket: str, order: Order) -> Future[Outcome]:
        return self._loop.spawn(partial(self._send, ticket, order))

    def withdraw(self, ticket: str) -> None:
        """Take an order that no worker has begun out of the queue."""
        self._loop.spawn(partial(self._withdraw, ticket))

    def interrupt(self, ticket: str) -> None:
        self._loop.spawn(partial(self._interrupt, ticket))

    async def connect(self) -> Any:
        async with self._connecting:
            if self._client is None or self._client.status != "running":
                if lost := self._client:
                    self._client = None
                    await lost.close()
                try:
                    self._client = await Client(  # type: ignore[no-untyped-call, unused-ignore]
                        self._address, asynchronous=True, set_as_default=False, name="tailrace"
                    )
                except OSError:
                    raise ConnectionError(
                        f"No Dask scheduler answers at {self._address}. Start one, or correct "
                        "`scheduler` in the profile's `execution`."
                    ) from None
                except ValueError as error:
                    raise ConfigurationError(
                        f"`scheduler` is an address such as tcp://HOST:8786: {error}."
                    ) from None
        return self._client

    async def close(self, patience_seconds: float) -> None:
        if self._client is None:
            return
        replies = {}
        with suppress(OSError, RuntimeError):  # Workers forget by themselves, in the end.
            async with asyncio.timeout(3 * patience_seconds):
                replies = await self._client.run(_dismiss, self._name, on_error="return")
        await self._client.close()
        if faults := {str(it) for it in replies.values() if isinstance(it, TailraceError)}:
            raise TailraceError("\n".join(sorted(faults)))

    async def _send(self, ticket: str, order: Order) -> Outcome:
        client = await self.connect()
        # As bytes, since Dask would search anything else for keys and futures.
        self._outbox[ticket] = pickle.dumps((self._name, ticket, order))
        await asyncio.sleep(0)  # Orders that come together cost the scheduler far less as one.
        if self._outbox:
            sealed, self._outbox = self._outbox, {}
            tasks = client.map(worker.perform, [*sealed.values()], key=[*sealed])
            self._tasks.update(zip(sealed, tasks, strict=True))
        task = self._tasks.get(ticket)
        if task is None:  # The connection fell while another order was submitting this one.
            return None
        try:
            if len(self._tasks) > MANY:
                await self._next_round_after(task)
            return await task  # type: ignore[no-any-return]
        except (KilledWorker, FutureCancelledError, OSError):
            return None
        finally:
            self._tasks.pop(ticket).release()  # Or Dask would compute it anew if its worker died.

    async def _next_round_after(self, task: Any) -> None:
        """Results that are fetched together cost the scheduler and the workers far less."""
        ended = self._watched[task] = asyncio.Event()
        if len(self._watched) == 1:
            asyncio.get_running_loop().call_later(ROUND_SECONDS, self._end_round)
        await ended.wait()

    def _end_round(self) -> None:
        few = len(self._tasks) <= MANY
        for task in [task for task in self._watched if few or task.done()]:
            self._watched.pop(task).set()
        if self._watched:
            asyncio.get_running_loop().call_later(ROUND_SECONDS, self._end_round)

    async def _withdraw(self, ticket: str) -> None:
        if task := self._tasks.get(ticket):
            await task.client.cancel([task])

    async def _interrupt(self, ticket: str) -> None:
        self._unwanted.append(ticket)
        await asyncio.sleep(0.005)  # A run that stops calls off many orders, in one message.
        tickets, self._unwanted = self._unwanted, []
        if tickets and self._client:
            await self._client.run(worker.interrupt, self._name, tickets, on_error="ignore")


async def _dismiss(coordinator: str) -> None:
    await asyncio.to_thread(worker.dismiss, coordinator)
