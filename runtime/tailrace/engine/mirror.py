"""The copy of the checkpoints in a bucket, for machines that share no folder."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tailrace.assets.s3.bucket import Bucket, S3Options, open_bucket
from tailrace.errors import TransientError
from tailrace.options import parse_options
from tailrace.secrets import Secret, replace_secrets


class Mirror:
    """Paths are those within the state folder. Every method blocks."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        revealed = replace_secrets(dict(given), Secret.reveal)
        self._options = parse_options(S3Options, {"plugin": "", **revealed}, "`checkpoints`")
        self._prefix = f"{self._options.key.strip('/')}/".lstrip("/")

    def upload(self, path: str, file: Path, **condition: str) -> None:
        with self._open() as bucket, bucket.stage(file, self._prefix + path, {}, condition) as end:
            end()

    def download(self, path: str, file: Path) -> None:
        """If the bucket has no such file, nothing happens."""
        with self._open() as bucket:
            if bucket.describe(self._prefix + path):
                file.parent.mkdir(parents=True, exist_ok=True)
                partial = file.with_name(f"download-{os.urandom(6).hex()}")
                bucket.download(self._prefix + path, partial).replace(file)

    def has(self, path: str) -> bool:
        with self._open() as bucket:
            return bucket.describe(self._prefix + path) is not None

    def create(self, path: str) -> bool:
        """Make an empty file, unless it exists. Of several who try, one is told True."""
        with TemporaryDirectory() as folder:
            (empty := Path(folder, "empty")).touch()
            try:
                self.upload(path, empty, IfNoneMatch="*")
            except TransientError:
                if self.has(path):
                    return False
                raise
        return True

    def sweep(self, folder: str, keep: Collection[str]) -> None:
        with self._open() as bucket:
            for key in bucket.list(f"{self._prefix}{folder}/"):
                if key.removeprefix(self._prefix) not in keep:
                    bucket.delete(key)

    def _open(self) -> AbstractContextManager[Bucket]:
        return open_bucket(self._options, f"The checkpoints in {self._options.path} cannot be used")
