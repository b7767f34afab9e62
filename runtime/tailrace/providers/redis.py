"""A pool of connections to Redis."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from tailrace.errors import ConfigurationError
from tailrace.extras import require
from tailrace.providers.support import capable_of, in_thread, refuse_split_password

require("redis", "redis")

import redis as driver  # noqa: E402


class Redis(driver.Redis):
    """A `redis.Redis`, with `acall` for coroutines on asyncio or trio."""

    async def acall(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call any of the client's methods off the loop: `await cache.acall("get", key)`."""
        return await in_thread(partial(getattr(self, method), *args, **kwargs))

    def check_health(self) -> None:
        self.ping()


@capable_of("async", "health", "pooling", "transactions")
def redis(
    *, url: str, decode_responses: bool = True, timeout_seconds: float = 30
) -> Iterator[Redis]:
    try:
        pool = driver.ConnectionPool.from_url(
            url,
            decode_responses=decode_responses,
            socket_timeout=timeout_seconds,
            socket_connect_timeout=timeout_seconds,
        )
    except ValueError:
        raise ConfigurationError(
            "The option 'url' is not a Redis URL. Write it as redis://HOST:6379/0."
        ) from None
    address = urlsplit(url)
    if address.scheme != "unix":
        refuse_split_password(address.path, address.fragment, address.query.partition("=")[0])
    try:
        yield Redis(connection_pool=pool)
    finally:
        pool.disconnect()
