"""What a file format can do."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfileobj
from tempfile import NamedTemporaryFile
from typing import IO, TYPE_CHECKING, ClassVar, Literal, cast

import msgspec
from zlib_ng import gzip_ng, zlib_ng

from tailrace.assets.base import Notation, Scan
from tailrace.assets.formats.strftime import for_polars, verify_format
from tailrace.errors import ConfigurationError
from tailrace_contracts import Contract, ContractError

if TYPE_CHECKING:
    import polars as pl

_GzipFile = cast("Callable[..., IO[bytes]]", gzip_ng.GzipFile)
_DAMAGE = (gzip_ng.BadGzipFile, EOFError, cast("type[Exception]", zlib_ng.error))


class Format(msgspec.Struct, frozen=True, kw_only=True):
    """A way to lay rows out in a file. The fields are the options that users give."""

    suffixes: ClassVar[tuple[str, ...]]
    writable: ClassVar[bool] = True

    lazy: bool = True  # False takes the whole file into memory before any row is checked.

    def read(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        """Open one local file. `scratch` must last until the rows are checked."""
        scan = self._scan(path, contract, scratch)._replace(file=str(path))
        return scan if self.lazy else scan._replace(frame=scan.frame.collect().lazy())

    def write(self, frame: pl.LazyFrame, path: Path) -> None:
        if not self.writable:
            raise ConfigurationError(f"{type(self).__name__} files can be read but not written.")
        with path.open("wb") as file:
            if path.suffix == ".gz":
                # Without a name and a time, the same rows give the same bytes.
                with _GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) as packed:
                    self._encode(frame, packed)
            else:
                self._encode(frame, file)

    def _scan(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        raise NotImplementedError

    def _encode(self, frame: pl.LazyFrame, file: IO[bytes]) -> None:
        raise NotImplementedError


class Untyped(Format, frozen=True, kw_only=True):
    """A format in which a number or a date may be text, spelt in the writer's own way."""

    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    datetime_format: str | None = None

    def __post_init__(self) -> None:
        for option in ("date_format", "datetime_format"):
            if (spelling := getattr(self, option)) is not None:
                verify_format(option, spelling)

    def _notation(self, *, exact: bool = False, commas_seen: bool = False) -> Notation:
        formats = for_polars(self.date_format), for_polars(self.datetime_format)
        return Notation(exact, self.decimal, commas_seen, *formats)


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        with _GzipFile(path) if is_gzip(path) else path.open("rb") as file:
            yield file
    except _DAMAGE as error:
        raise ContractError(f"{path} is a damaged gzip file: {error}. Fetch it again.") from None


def unpacked(path: Path, scratch: Path) -> Path:
    """A plain copy of a gzipped file, for readers that seek."""
    if not is_gzip(path):
        return path
    suffix = Path(path.stem).suffix
    with (
        open_bytes(path) as file,
        NamedTemporaryFile(dir=scratch, suffix=suffix, delete=False) as copy,
    ):
        copyfileobj(file, copy)
    return Path(copy.name)
