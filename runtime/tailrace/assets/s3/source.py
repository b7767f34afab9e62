"""Read an object, a folder or a glob, by way of local copies."""

from __future__ import annotations

import re
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tailrace.assets.base import FileInfo, Scan, Source
from tailrace.assets.codec import Codec
from tailrace.assets.layout import is_read_by, is_read_in_folder
from tailrace.assets.s3.bucket import Bucket, S3Options, locate, open_bucket
from tailrace.assets.s3.parallel import in_parallel
from tailrace.errors import PermanentError

if TYPE_CHECKING:
    from tailrace_contracts import Contract


class _Copy(type(Path())):  # type: ignore[misc]
    """A message names the object in its place, even one that comes long after it was opened."""

    origin: str | None = None  # A path that is derived from it has none.

    def __format__(self, spec: str) -> str:
        return format(self.origin or str(self), spec)


class S3Source(Source):
    def __init__(self, options: S3Options, codec: Codec, where: str) -> None:
        self._options = options
        self._codec = codec
        self._where = where

    @property
    def location(self) -> str:
        return locate(self._options)

    def read(self, contract: Contract, scratch: Path) -> list[Scan]:
        scratch.mkdir(parents=True, exist_ok=True)
        with open_bucket(self._options, f"Cannot read {self.location}") as bucket:

            def copy(numbered: tuple[int, str]) -> _Copy:
                at, key = numbered
                file = _Copy(bucket.download(key, scratch / f"{at}.copy{_ending(key)}"))
                file.origin = f"s3://{self._options.bucket}/{key}"
                return file

            copies = in_parallel(copy, [*enumerate(sorted(self._objects(bucket)))])
        if not copies:
            raise PermanentError(
                f"{self._where}: there is no {self._options.plugin} file at {self.location}. "
                "Upload it, or correct the asset's 'path'."
            )
        return [
            self._codec.read(file, f"{file}", contract, scratch / str(at))
            for at, file in enumerate(copies)
        ]

    def version(self) -> str:
        with open_bucket(self._options, f"Cannot read {self.location}") as bucket:
            return sha256(repr(sorted(self._objects(bucket).items())).encode()).hexdigest()[:32]

    def partitions(self) -> list[str]:
        with open_bucket(self._options, f"Cannot read {self.location}") as bucket:
            return sorted(self._objects(bucket))

    def partition(self, name: str) -> Source:
        path = f"s3://{self._options.bucket}/{name}"
        return S3Source(replace(self._options, path=path), self._codec, self._where)

    def files(self) -> dict[str, FileInfo]:
        with open_bucket(self._options, f"Cannot read {self.location}") as bucket:
            return {key: FileInfo(key, tag) for key, tag in sorted(self._objects(bucket).items())}

    def would_read(self, file: str) -> bool:
        endpoint = self.location.removeprefix(self._options.path)
        if not (file.startswith("s3://") and file.endswith(endpoint)):
            return False
        pattern, key = (it.removeprefix("s3://") for it in (self._options.path, file))
        return is_read_by(pattern, key.removesuffix(endpoint), self._codec.format.suffixes)

    def _objects(self, bucket: Bucket) -> dict[str, str]:
        path, suffixes = self._options.key, self._codec.format.suffixes
        if path and not path.endswith("/") and (stored := bucket.describe(path)):
            return {path: stored.etag}
        if magic := re.search(r"[*?[]", path):
            found = bucket.list(path[: magic.start()])
            return {key: tag for key, tag in found.items() if is_read_by(path, key, suffixes)}
        folder = f"{path.rstrip('/')}/" if path else ""
        found = bucket.list(folder)
        return {k: tag for k, tag in found.items() if is_read_in_folder(k[len(folder) :], suffixes)}


def _ending(key: str) -> str:
    """A key's suffixes, which formats look at. The rest of a key is not safe as a local path."""
    found = re.search(r"(\.\w{1,8}){1,2}$", key)
    return found[0] if found else ""
