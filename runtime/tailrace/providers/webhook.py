"""Notifications as JSON posted to a URL, with keys by which the receiver can drop repeats."""

import logging
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from threading import Lock

from tailrace.errors import ConfigurationError, PermanentError, TransientError
from tailrace.extras import require
from tailrace.providers.http import HttpClient, host_of, parse_url
from tailrace.providers.notifications import NotificationClient
from tailrace.providers.support import capable_of, done, in_coroutine, in_thread
from tailrace.secrets import mask
from tailrace.whereabouts import CURRENT, Current

require("httpx", "http")

import httpx  # noqa: E402

_KEEPS_BODY = (307, 308)  # Other redirects turn a POST into a GET, which would drop the message.
_WORTH_RETRYING = (408, 409, 425, 429)

# httpx logs each URL whole, and a webhook's is a credential even if it was not given as a Secret.
_POSTING = ContextVar("tailrace.posting", default=False)
logging.getLogger("httpx").addFilter(lambda record: not _POSTING.get())


class _Keys:
    """Numbers the sends of one call of a callback, from the start each time that it is called."""

    REMEMBERED = 10_000

    def __init__(self) -> None:
        self._sent: dict[tuple[str, str], tuple[Current, int]] = {}
        self._lock = Lock()

    def next(self, caller: Current, host: str) -> str:
        key = caller.idempotency_key
        with self._lock:
            previous, count = self._sent.pop((key, host), (None, 0))
            count = count + 1 if previous is caller else 1
            self._sent[key, host] = caller, count
            if len(self._sent) > self.REMEMBERED:
                del self._sent[next(iter(self._sent))]
        return key if count == 1 else f"{key}-{count}"


_KEYS = _Keys()  # Shared, since two resources may post to one receiver.


class WebhookNotifications(NotificationClient):
    def __init__(self, client: HttpClient, url: httpx.URL) -> None:
        self._client = client
        self._url = url
        self._host = host_of(url)

    def send(self, channel: str, message: str) -> Awaitable[None]:
        body = {"channel": mask(str(channel)), "message": mask(str(message))}
        request = self._client.build_request("POST", self._url, json=body)
        if caller := CURRENT.get(None):
            request.headers["Idempotency-Key"] = _KEYS.next(caller, self._host)
        if in_coroutine():
            return in_thread(partial(self._post, request))
        self._post(request)
        return done()

    def _post(self, request: httpx.Request) -> None:
        # httpx's errors hold the whole URL, which is often the credential, so none is chained.
        posting = _POSTING.set(True)
        try:
            for _ in range(self._client.max_redirects):
                response = self._client.send(request, stream=True)
                response.close()
                if response.status_code not in _KEEPS_BODY or response.next_request is None:
                    break
                request = response.next_request
        except httpx.TimeoutException:
            raise TimeoutError(f"The webhook at {self._host} did not answer in time.") from None
        except (httpx.NetworkError, httpx.RemoteProtocolError, httpx.ProxyError) as error:
            raise ConnectionError(f"Cannot reach the webhook at {self._host}: {error}") from None
        except httpx.LocalProtocolError:
            raise PermanentError(
                f"Cannot post to the webhook at {self._host}: a value in 'headers' is not valid."
            ) from None
        finally:
            _POSTING.reset(posting)

        if not response.is_success:
            status = response.status_code
            fault = f"The webhook at {self._host} answered {status}"
            if response.is_server_error or status in _WORTH_RETRYING:
                raise TransientError(f"{fault}, so the message may not have arrived.")
            raise PermanentError(f"{fault}. Check the resource's 'url' and 'headers'.")


@capable_of("async", "pooling")
def webhook_notifications(
    *,
    url: str,
    headers: Mapping[str, str] | None = None,
    allowed_hosts: Sequence[str] | None = None,
    timeout_seconds: float = 10,
) -> Iterator[NotificationClient]:
    address = parse_url(url, "url")
    with HttpClient(
        headers=headers,
        allowed_hosts=[host_of(address)] if allowed_hosts is None else allowed_hosts,
        timeout=timeout_seconds,
    ) as client:
        if not client.allows(address):
            raise ConfigurationError(
                f"The webhook's own host, {host_of(address)}, is not in 'allowed_hosts'. Add it."
            )
        yield WebhookNotifications(client, address)
