"""Publish one object, or a folder of parts.

S3 has no rename and no lock. One object appears atomically, and only if what it replaces is
unchanged. Several cannot, which is why a folder states a caveat.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from tailrace.assets.base import Delivery, Sink, Staged
from tailrace.assets.codec import Codec
from tailrace.assets.filesink import FileSink
from tailrace.assets.layout import Folder, is_part
from tailrace.assets.s3.bucket import Bucket, S3Options, locate, open_bucket
from tailrace.assets.writing import ALREADY_PUBLISHED, Ready, occupied
from tailrace.errors import ConfigurationError
from tailrace.secrets import MASK

_DELIVERIES = "tailrace-deliveries"
_REMEMBERED = 100  # As many short keys as fit in the 2 KB of an object's metadata.


def s3_sink(options: S3Options, codec: Codec, where: str) -> Sink:
    if not options.path.endswith("/"):
        if not options.key and MASK not in options.path:
            raise ConfigurationError(f"{where}: 'path' names only a bucket. Add a key, or a '/'.")
        return S3FileSink(options, codec)
    if options.write_mode == "merge":
        raise ConfigurationError(
            f"{where}: write_mode 'merge' cannot be made safe for a folder in S3. "
            "Merge into one file, by a 'path' that does not end in '/'."
        )
    return S3FolderSink(options, codec)


class S3Sink(FileSink):
    options: S3Options

    def __init__(self, options: S3Options, codec: Codec) -> None:
        super().__init__(locate(options), options, codec)

    @property
    def sample_file(self) -> str:
        return locate(replace(self.options, path=self.options.path + self._sample_part))

    @contextmanager
    def connect(self) -> Iterator[tuple[Bucket, Path]]:
        with (
            open_bucket(self.options, f"Cannot write {self.location}") as bucket,
            TemporaryDirectory(prefix="tailrace-") as scratch,
        ):
            yield bucket, Path(scratch)


class S3FileSink(S3Sink):
    @contextmanager
    def stage(self, delivery: Delivery) -> Iterator[Staged]:
        key, marker = self.options.key, sha256(delivery.key.encode()).hexdigest()[:16]
        with self.connect() as (bucket, scratch):
            bucket.sweep(key, key.__eq__)
            stored = None if self.write_mode == "overwrite" else bucket.describe(key)
            delivered = stored.metadata.get(_DELIVERIES, "").split() if stored else []
            if self.options.needs_marker and marker in delivered:
                yield ALREADY_PUBLISHED
                return
            if stored and self.write_mode == "error":
                raise occupied(self.location)
            held = [bucket.download(key, scratch / "held")] if stored else []
            staged = self.encode_file(delivery, held, scratch)
            metadata = {_DELIVERIES: " ".join([*delivered, marker][-_REMEMBERED:])}
            condition = {"IfMatch": stored.etag} if stored else {"IfNoneMatch": "*"}
            if self.write_mode == "overwrite":
                condition = {}
            with bucket.stage(staged, key, metadata, condition) as publish:
                yield Ready(publish)


class S3FolderSink(S3Sink):
    @property
    def caveat(self) -> str | None:
        if self.options.partition_by:
            return (
                "S3 publishes partitions one at a time. During a publish, and from a crash until "
                "the run resumes, readers may see new parts beside old ones."
            )
        if self.write_mode == "overwrite":
            return (
                "S3 cannot replace a folder in one step. If it holds parts that an overwrite did "
                "not write, readers may see them beside the new part until they are deleted."
            )
        if self.write_mode == "error":
            return "S3 cannot lock a folder. Two loads that both find it empty will both publish."
        return None

    def part_name(self, folder: Folder, key: str) -> str:
        if self.options.needs_marker:
            return super().part_name(folder, key)
        # With one name for every overwrite, each replaces the last in a single step.
        return super().part_name(folder._replace(parts=[]), "0")

    @contextmanager
    def stage(self, delivery: Delivery) -> Iterator[Staged]:
        prefix = self.options.key
        with self.connect() as (bucket, scratch), ExitStack() as uploads:
            bucket.sweep(prefix, lambda key: is_part(key.removeprefix(prefix)))
            folder = Folder.of(self.location, (k.removeprefix(prefix) for k in bucket.list(prefix)))
            # An earlier try may have published only some of its parts, so they are all replaced.
            earlier = folder.parts_of(delivery.key) if self.options.needs_marker else []
            if earlier and not self.options.partition_by:
                yield ALREADY_PUBLISHED
                return
            folder = folder._replace(parts=sorted({*folder.parts} - {*earlier}))

            def fetch(part: str) -> Path:
                return bucket.download(prefix + part, scratch / "held")

            parts = self.encode_parts(delivery, folder, fetch, scratch)
            stale = [*earlier, *self.displaced(delivery, folder, parts)]
            completions = [
                uploads.enter_context(bucket.stage(file, prefix + name, {}, {}))
                for name, file in parts.items()
            ]

            def publish() -> None:
                for complete in completions:
                    complete()
                for name in {*stale} - parts.keys():
                    bucket.delete(prefix + name)

            yield Ready(publish)
