"""Messages for people."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import Literal

from tailrace.printable import UNPRINTABLE
from tailrace.providers.support import capable_of, done
from tailrace.secrets import mask


class NotificationClient(ABC):
    @abstractmethod
    def send(self, channel: str, message: str) -> Awaitable[None]:
        """Deliver a message. Await it in a coroutine; in a plain function, just call it."""


class ConsoleNotifications(NotificationClient):
    def __init__(self, stream: Literal["stdout", "stderr"]) -> None:
        self._stream = stream

    def send(self, channel: str, message: str) -> Awaitable[None]:
        text = mask(UNPRINTABLE.sub("", mask(f"[{channel}] {message}")))
        stream = getattr(sys, self._stream)
        # Indented, so that a message cannot pass for another; in one write, so that none splits.
        stream.write(text.replace("\n", "\n    ") + "\n")
        stream.flush()
        return done()


@capable_of("async")
def console_notifications(*, stream: Literal["stdout", "stderr"] = "stdout") -> NotificationClient:
    return ConsoleNotifications(stream)
