"""The few things that sources and sinks ask of a bucket.

botocore is used for its conditional and multipart writes. A multipart upload is invisible until it
is completed, which is exactly staging and publishing. boto3's transfers are not, since their
thread pool refuses work once the main thread has ended.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from shutil import copyfileobj
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tailrace.assets.filesink import FileOptions
from tailrace.assets.s3.parallel import THREADS, in_parallel
from tailrace.errors import PermanentError, TransientError
from tailrace.extras import require
from tailrace.secrets import MASK

if TYPE_CHECKING:
    from botocore.session import Session
    from types_boto3_s3 import S3Client
    from types_boto3_s3.type_defs import CompletedPartTypeDef

_PART_BYTES = 8 * 2**20
_MOST_PARTS = 10_000
_MOST_TRIES = 3  # At a part whose download breaks off.
_ABANDONED_AFTER = timedelta(days=1)
_PASSING_STATUSES = (408, 429)
_ENDPOINT = re.compile(r"https?://[^/\s]")
_SESSION_LOCK = Lock()


class S3Options(FileOptions, frozen=True, kw_only=True):
    """What is not given comes from the AWS configuration, as for any boto3 client."""

    endpoint_url: str | None = None
    region: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None
    session_token: str | None = None

    def __post_init__(self) -> None:
        if not self.bucket:
            raise ValueError("'path' names no bucket. Write it as s3://BUCKET/KEY.")
        if self.endpoint_url not in (None, MASK) and not _ENDPOINT.match(self.endpoint_url or ""):
            raise ValueError("'endpoint_url' must be a URL, such as https://HOST:9000.")

    @property
    def bucket(self) -> str:
        return self.path.removeprefix("s3://").partition("/")[0]

    @property
    def key(self) -> str:
        return self.path.removeprefix("s3://").partition("/")[2]


class Stored(NamedTuple):
    etag: str
    metadata: Mapping[str, str]


class Bucket:
    def __init__(self, client: S3Client, name: str) -> None:
        self._client = client
        self._name = name

    def list(self, prefix: str) -> dict[str, str]:
        """The ETag of each object under a prefix, by its key."""
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._name, Prefix=prefix
        )
        return {item["Key"]: item["ETag"] for page in pages for item in page.get("Contents", ())}

    def describe(self, key: str) -> Stored | None:
        try:
            found = self._client.head_object(Bucket=self._name, Key=key)
        except self._client.exceptions.ClientError as error:
            if _status(error) != 404:
                raise
            return None
        return Stored(found["ETag"], found["Metadata"])

    def download(self, key: str, file: Path) -> Path:
        place: dict[str, Any] = {"Bucket": self._name, "Key": key}
        found = self._client.head_object(**place)
        place["IfMatch"] = found["ETag"]  # Or its parts could be of two versions.

        def fetch(start: int, tries: int = _MOST_TRIES) -> None:
            part = self._client.get_object(
                **place, Range=f"bytes={start}-{start + _PART_BYTES - 1}"
            )
            try:
                with closing(part["Body"]) as body, file.open("r+b") as copy:
                    copy.seek(start)
                    copyfileobj(body, copy, 2**18)
            except _network_faults():
                if tries == 1:
                    raise
                fetch(start, tries - 1)

        file.write_bytes(b"")
        in_parallel(fetch, range(0, found["ContentLength"], _PART_BYTES))
        return file

    def delete(self, key: str) -> None:
        self._client.delete_object(Bucket=self._name, Key=key)

    @contextmanager
    def stage(
        self, file: Path, key: str, metadata: Mapping[str, str], condition: Mapping[str, Any]
    ) -> Iterator[Callable[[], None]]:
        """Upload a file, and yield the call that makes it visible if `condition` then holds."""
        client = self._client
        place: dict[str, Any] = {"Bucket": self._name, "Key": key}
        place["UploadId"] = client.create_multipart_upload(**place, Metadata=metadata)["UploadId"]
        size = file.stat().st_size
        step = max(_PART_BYTES, size // _MOST_PARTS + 1)
        published = False

        def send(start: int) -> CompletedPartTypeDef:
            number = start // step + 1
            with file.open("rb") as content:
                content.seek(start)
                sent = client.upload_part(**place, PartNumber=number, Body=content.read(step))
            return {"PartNumber": number, "ETag": sent["ETag"]}

        def publish() -> None:
            nonlocal published
            client.complete_multipart_upload(**place, MultipartUpload={"Parts": parts}, **condition)
            published = True

        try:
            parts = in_parallel(send, range(0, max(size, 1), step))
            yield publish
        finally:
            if not published:
                with suppress(Exception):  # It would hide the first fault; a later write sweeps.
                    client.abort_multipart_upload(**place)

    def sweep(self, prefix: str, is_ours: Callable[[str], bool]) -> None:
        """Drop the uploads of writers that were killed. Only its age shows that one is dead."""
        try:
            found = self._client.list_multipart_uploads(Bucket=self._name, Prefix=prefix)
            for upload in found.get("Uploads", ()):
                is_old = datetime.now(UTC) - upload["Initiated"] > _ABANDONED_AFTER
                if is_old and is_ours(upload["Key"]):
                    self._client.abort_multipart_upload(
                        Bucket=self._name, Key=upload["Key"], UploadId=upload["UploadId"]
                    )
        except self._client.exceptions.ClientError as error:
            if _status(error) not in (403, 404):  # Writing needs neither this right nor this race.
                raise


@contextmanager
def open_bucket(options: S3Options, action: str) -> Iterator[Bucket]:
    """Connect. botocore's errors leave the block as ours, and begin with `action`."""
    require("botocore", "s3")
    from botocore import exceptions
    from botocore.config import Config

    config = Config(
        # The engine retries steps, and records that it did. This only rides out a blip.
        retries={"mode": "standard", "total_max_attempts": 2},
        max_pool_connections=4 * THREADS,
        request_checksum_calculation="when_required",  # Many compatible stores refuse the others.
    )
    try:
        with _SESSION_LOCK:  # A session is not safe to share, and a client is.
            client = _session().create_client(
                "s3",
                endpoint_url=options.endpoint_url,
                region_name=options.region,
                aws_access_key_id=options.access_key_id,
                aws_secret_access_key=options.secret_access_key,
                aws_session_token=options.session_token,
                config=config,
            )
        with closing(client):
            yield Bucket(cast("S3Client", client), options.bucket)
    except _network_faults() as error:
        raise ConnectionError(f"{action}: {error}") from None
    except exceptions.ClientError as error:
        raise _translate(error, action) from None
    except exceptions.BotoCoreError as error:
        raise PermanentError(f"{action}: {error}. Check the asset's options.") from None


@cache
def _session() -> Session:
    """One for the process, because it takes long to load the description of the service."""
    from botocore.session import get_session

    return get_session()


def _network_faults() -> tuple[type[Exception], ...]:
    from botocore import exceptions

    return exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError


def _status(error: Any) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


def _translate(error: Any, action: str) -> Exception:
    status, detail = _status(error), error.response["Error"]
    fault = f"{action}: {detail.get('Message', '').rstrip('.')} ({detail.get('Code')})."
    if status in (409, 412):
        return TransientError(f"{fault} Another writer changed it meanwhile, so try again.")
    if status >= 500 or status in _PASSING_STATUSES or detail.get("Code") == "RequestTimeout":
        return TransientError(fault)
    advice = "credentials and their rights" if status in (401, 403) else "'path' and 'region'"
    return PermanentError(f"{fault} Check the asset's {advice}.")


def locate(options: S3Options) -> str:
    if options.endpoint_url is None:
        return options.path
    return f"{options.path} at {options.endpoint_url.split('://')[-1].rpartition('@')[2]}"
