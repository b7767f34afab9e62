"""Secrets, and the masking that keeps them out of whatever Tailrace records or prints.

A secret is known to the process from the moment it is first read, and is masked from then on.
"""

from __future__ import annotations

import base64
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, quote_plus, unquote

from tailrace.errors import ConfigurationError

MASK = "***"
SHORTEST = 4  # Masking anything shorter would garble ordinary words.

_URL_PASSWORD = r"(://[^\s:/@]*:)([^\s/]+)(@)"
_CREDENTIAL_OPTION = r"(?i)passw(or)?d|secret|token|api_?key|authorization"

# Both are replaced, never changed, so that threads can read them without a lock.
_masked: tuple[str, ...] = ()
_revealed: tuple[bytes, ...] = ()
_known: dict[str, bool] = {}  # Whether each came from a Secret, rather than from a plain option.
_learning = threading.Lock()
if hasattr(os, "register_at_fork"):  # Or a child could inherit the lock, held by nobody.
    os.register_at_fork(
        before=_learning.acquire,
        after_in_parent=_learning.release,
        after_in_child=_learning.release,
    )


class Secret:
    """Names a credential without holding it. It is read each time that it is revealed."""

    __slots__ = ("_kind", "_name")

    def __init__(self, kind: Literal["env", "file"], name: str) -> None:
        self._kind = kind
        self._name = name

    @classmethod
    def env(cls, name: str) -> Secret:
        return cls("env", name)

    @classmethod
    def file(cls, path: str | os.PathLike[str]) -> Secret:
        return cls("file", os.fspath(path))

    def reveal(self) -> str:
        try:
            if self._kind == "env":
                text = os.environ[self._name]
            else:
                text = Path(self._name).read_text(encoding="utf-8-sig").rstrip("\r\n")
        except KeyError:
            raise ConfigurationError(
                f"{self!r} cannot be read. Set the environment variable {self._name}."
            ) from None
        except (OSError, UnicodeDecodeError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8 text")
            raise ConfigurationError(f"{self!r} cannot be read: {reason}.") from None
        _learn(text, declared=True)
        return text

    def __repr__(self) -> str:
        return f"Secret.{self._kind}({self._name!r})"


class Revealed(str):
    """A secret's text, for a parameter that does not say whether it wants text or a Secret."""

    __slots__ = ()

    def reveal(self) -> str:
        return str.__str__(self)


def replace_secrets(option: Any, replace: Callable[[Secret], object], name: str = "") -> Any:
    """An option with each Secret in it replaced. Credentials given as plain text get masked too."""
    if isinstance(option, Secret):
        return replace(option)
    if isinstance(option, str):
        if re.search(_CREDENTIAL_OPTION, name):
            _learn(option, declared=False)
        elif found := re.search(_URL_PASSWORD, option):
            _learn(found[2], declared=False)
    elif type(option) is dict:
        new: Mapping[Any, Any] = {k: replace_secrets(v, replace, str(k)) for k, v in option.items()}
        # A container with no secret is passed on itself, since its owner may be watching it.
        return option if all(new[key] is option[key] for key in option) else new
    elif type(option) in (list, tuple):
        items = [replace_secrets(item, replace, name) for item in option]
        return option if all(a is b for a, b in zip(items, option, strict=True)) else items
    return option


def learn_secrets(options: dict[str, Any]) -> None:
    """Mask them from now on, since code may come by their text before it is handed any."""

    def learn(secret: Secret) -> None:
        with suppress(ConfigurationError):  # That is for whoever needs it to report.
            secret.reveal()

    replace_secrets(options, learn)


def mask(text: str) -> str:
    for form in _masked:
        text = text.replace(form, MASK)
    return re.sub(_URL_PASSWORD, rf"\1{MASK}\3", text) if "@" in text else text


def holds_secret(encoded: bytes) -> bool:
    return any(map(encoded.__contains__, _revealed))


def file_holds_secret(fetch: Callable[[], Path]) -> bool:
    """The file is fetched only if there is something to look for."""
    if not _revealed:
        return False
    from mmap import ACCESS_READ, mmap

    with fetch().open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        return any(content.find(form) >= 0 for form in _revealed)


def _learn(text: str, *, declared: bool) -> None:
    global _masked, _revealed
    if len(text) < SHORTEST or _known.get(text) in (True, declared):
        return
    with _learning:
        known = _known | {text: declared or _known.get(text, False)}
        forms = {secret: set(_spellings(secret)) for secret in known}
        whole = {form for secret, each in forms.items() if known[secret] for form in each}
        parts = {form for secret in forms for part in _parts(secret) for form in _spellings(part)}
        _masked = tuple(sorted(parts.union(*forms.values()), key=len, reverse=True))
        _revealed = tuple(form.encode(errors="backslashreplace") for form in whole)
        _known[text] = known[text]  # Last, since a thread that finds it here takes it to be masked.


def _parts(secret: str) -> Iterator[str]:
    """The pieces of a secret that libraries quote by themselves."""
    if found := re.search(_URL_PASSWORD, secret):
        yield from (part for part in (found[2], unquote(found[2])) if len(part) >= SHORTEST)
    yield from (part for part in secret.split() if len(part) >= 4 * SHORTEST)


def _escapes(text: str) -> Iterator[str]:
    yield repr(text.encode(errors="surrogateescape"))[2:-1]
    yield ascii(text)[1:-1]
    yield from (repr(text)[1:-1], repr(f'{text}"')[1:-2])  # The second escapes any ' too.
    yield from (json.dumps(text, ensure_ascii=plain)[1:-1] for plain in (True, False))


def _spellings(secret: str) -> Iterator[str]:
    data = secret.encode(errors="surrogateescape")
    yield from (secret, data.hex(), data.hex().upper())
    for escaped in _escapes(secret):
        yield from (escaped, *_escapes(escaped))  # Errors quote JSON that quotes it.
    yield from (quote(data), quote(data, safe=""), quote_plus(data))
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode().rstrip("=")
        # Inside a longer text, such as basic authentication, it can start at any of three offsets.
        for skipped in range(3):
            inner = data[skipped:]
            if len(middle := encode(inner[: len(inner) // 3 * 3]).decode()) >= 2 * SHORTEST:
                yield middle
