"""An httpx client that stays on the hosts that it is allowed."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tailrace.errors import ConfigurationError, PermanentError
from tailrace.extras import require
from tailrace.providers.support import awaitable, capable_of
from tailrace.secrets import mask

require("httpx", "http")

import httpx  # noqa: E402


class HttpClient(httpx.Client):
    """An `httpx.Client`, with twins such as `aget` for coroutines on asyncio or trio."""

    def __init__(self, *, allowed_hosts: Sequence[str] | None, **options: Any) -> None:
        if isinstance(allowed_hosts, str):
            raise ConfigurationError("'allowed_hosts' must be a list, such as ['api.example.com'].")
        self._private = [*(options.get("headers") or ())]
        self._allowed = None if allowed_hosts is None else [_Host(h) for h in allowed_hosts]
        # httpx calls this hook before every request, those that follow a redirect too.
        super().__init__(event_hooks={"request": [self._guard]}, **options)
        logging.getLogger("httpx").addFilter(_mask_record)

    def allows(self, url: httpx.URL) -> bool:
        return self._allowed is None or any(host.admits(url) for host in self._allowed)

    def _guard(self, request: httpx.Request) -> None:
        if not self.allows(request.url):
            raise PermanentError(
                f"A request to {host_of(request.url)} was not sent, because that host is not "
                "allowed. If it should be, add it to the resource's 'allowed_hosts'."
            )
        # A redirect inherits extensions. httpx drops Authorization, but any header may be a key.
        first = request.extensions.setdefault("tailrace.first_url", request.url)
        if not _is_same_receiver(first, request.url):
            for name in self._private:
                request.headers.pop(name, None)

    arequest = awaitable(httpx.Client.request)
    aget = awaitable(httpx.Client.get)
    ahead = awaitable(httpx.Client.head)
    apost = awaitable(httpx.Client.post)
    aput = awaitable(httpx.Client.put)
    apatch = awaitable(httpx.Client.patch)
    adelete = awaitable(httpx.Client.delete)


class _Host:
    """An entry of `allowed_hosts`: `host`, `host:port` or `*.domain`."""

    def __init__(self, entry: str) -> None:
        self._subdomains = entry.startswith("*.")
        name = entry.removeprefix("*.")
        try:
            url = httpx.URL(f"//{name}")
        except httpx.InvalidURL:
            url = httpx.URL()
        if not url.host or any(mark in name for mark in "/@*?#"):
            raise ConfigurationError(
                "An entry of 'allowed_hosts' is not a host. Write each as api.example.com, "
                "api.example.com:8443 or *.example.com, with no scheme and no path."
            )
        self._name, self._port = url.raw_host, url.port

    def admits(self, url: httpx.URL) -> bool:
        if self._port not in (None, _port_of(url)):
            return False
        host = url.raw_host
        return host.endswith(b"." + self._name) if self._subdomains else host == self._name


def _port_of(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _is_same_receiver(first: httpx.URL, then: httpx.URL) -> bool:
    return first.netloc == then.netloc and then.scheme in (first.scheme, "https")


def host_of(url: httpx.URL) -> str:
    """All of a URL that is safe to show: its path and query often hold a token."""
    return url.netloc.decode()


def parse_url(text: str, option: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigurationError(f"The option {option!r} must be an http:// or https:// URL.")
    return url


def _mask_record(record: logging.LogRecord) -> bool:
    """httpx logs each URL whole."""
    record.msg, record.args = mask(record.getMessage()), ()
    return True


@capable_of("async", "pooling", "streaming")
def http(
    *,
    base_url: str | None = None,
    headers: Mapping[str, str] | None = None,
    allowed_hosts: Sequence[str] | None = None,
    follow_redirects: bool = True,
    timeout_seconds: float = 30,
) -> Iterator[HttpClient]:
    if base_url is not None:
        home = host_of(parse_url(base_url, "base_url"))
        # The headers are meant for this host, and an absolute URL would carry them to any other.
        allowed_hosts = [home] if allowed_hosts is None else allowed_hosts
    with HttpClient(
        base_url=base_url or "",
        headers=headers,
        allowed_hosts=allowed_hosts,
        follow_redirects=follow_redirects,
        timeout=timeout_seconds,
    ) as client:
        yield client
