"""Objects and folders in an S3-compatible server."""

import gzip
import json
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from assets.helpers import Person, mode_options, people, read, write
from servers import free_port, s3_client
from tailrace.assets import Delivery, bind_sink, bind_source
from tailrace.assets.s3 import bucket
from tailrace.errors import PermanentError, TransientError
from tailrace_contracts import ContractError

pytestmark = pytest.mark.servers


@pytest.fixture
def asset(s3_options, s3_bucket):
    def asset(key, mode="error", plugin="parquet", **more):
        path = f"s3://{s3_bucket}/{key}"
        return {"plugin": plugin, "path": path, **mode_options(mode), **s3_options, **more}

    return asset


@pytest.fixture
def client(s3_options):
    return s3_client(s3_options)


def ids(options):
    return sorted(read(options, Person)[0]["id"])


def stage(options, rows):
    return bind_sink("out", options).stage(Delivery(rows.lazy(), None, "abc"))


@pytest.mark.parametrize(
    ("key", "mode", "more", "expected"),
    [
        ("people.parquet", "overwrite", {}, [2, 3]),
        ("people.parquet", "append", {}, [1, 2, 2, 3]),
        ("people.csv.gz", "merge", {"plugin": "csv"}, [1, 2, 3]),
        ("people/", "overwrite", {}, [2, 3]),
        ("people/", "append", {}, [1, 2, 2, 3]),
        ("people/", "overwrite", {"partition_by": ["id"]}, [2, 3]),
        ("people/", "overwrite_partitions", {"partition_by": ["id"]}, [1, 2, 3]),
        ("people/", "append", {"partition_by": ["id"]}, [1, 2, 2, 3]),
    ],
)
def test_a_load_is_invisible_until_published_and_lands_once(asset, key, mode, more, expected):
    options = asset(key, mode, **more)
    write(asset(key, **more), people(1, 2))
    with stage(options, people(2, 3)):
        assert ids(options) == [1, 2]
    for _ in range(2):
        write(options, people(2, 3), key="abc")
        assert ids(options) == expected


@pytest.mark.parametrize("key", ["people.parquet", "people/"])
def test_the_default_mode_refuses_data_of_any_load_but_its_own(asset, key):
    write(asset(key), people(1), key="abc")
    write(asset(key), people(1), key="abc")
    with pytest.raises(PermanentError, match="already holds data"):
        write(asset(key), people(2))
    assert ids(asset(key)) == [1]


@pytest.mark.parametrize("before", [(), (1,)])
def test_an_append_that_loses_a_race_is_retried_and_loses_no_row(asset, before):
    options = asset("people.parquet", "append")
    for number in before:
        write(options, people(number))
    with pytest.raises(TransientError, match="Another writer"), stage(options, people(2)) as staged:
        write(options, people(3))
        staged.publish()
    write(options, people(2), key="abc")
    assert ids(options) == [*before, 2, 3]


def test_a_publish_that_was_cut_off_between_partitions_is_completed(asset, client, s3_bucket):
    options = asset("people/", partition_by=["id"])
    write(options, people(1, 2), key="abc")
    last = client.list_objects_v2(Bucket=s3_bucket)["Contents"][-1]["Key"]
    client.delete_object(Bucket=s3_bucket, Key=last)
    write(options, people(1, 2), key="abc")
    assert ids(options) == [1, 2]


def test_overwriting_three_parts_with_two_leaves_only_the_two(asset, client, s3_bucket):
    for number in (1, 2, 3):
        write(asset("people/", "append"), people(number))
    write(asset("people/", "overwrite", partition_by=["id"]), people(4, 5))
    assert client.list_objects_v2(Bucket=s3_bucket)["KeyCount"] == 2
    assert ids(asset("people/")) == [4, 5]


def test_overwrite_refuses_someone_elses_data(asset, client, s3_bucket):
    client.put_object(Bucket=s3_bucket, Key="people/theirs.csv", Body=b"precious")
    with pytest.raises(PermanentError, match="did not write there"):
        write(asset("people/", "overwrite"), people(1))


def test_uploads_of_killed_writers_are_swept(asset, client, s3_bucket, monkeypatch):
    def uploads():
        found = client.list_multipart_uploads(Bucket=s3_bucket, Prefix="people.parquet")
        return len(found.get("Uploads", ()))

    options = asset("people.parquet", "overwrite")
    client.create_multipart_upload(Bucket=s3_bucket, Key="people.parquet")
    with stage(options, people(1)):
        assert uploads() == 2
    assert uploads() == 1
    monkeypatch.setattr(bucket, "_ABANDONED_AFTER", timedelta(seconds=-1))
    write(options, people(1))
    assert uploads() == 0


def test_a_file_of_several_parts_arrives_whole(asset):
    rows = pl.DataFrame({"id": range(300), "name": [os.urandom(32_000).hex() for _ in range(300)]})
    write(asset("big.arrow", plugin="arrow"), rows)
    assert read(asset("big.arrow", plugin="arrow"), Person)[0].equals(rows)


def test_globs_folders_versions_and_the_origin_of_rejects(asset, client, s3_bucket):
    def put(key, text):
        client.put_object(Bucket=s3_bucket, Key=key, Body=f"id,name\n{text}\n".encode())

    for number, key in enumerate(["in/a.csv", "in/deep/b.csv", "in/.hidden.csv", "inn/c.csv"]):
        put(key, f"{number},x")
    assert ids(asset("in/*.csv", plugin="csv")) == [0]
    assert ids(asset("in/d*/", plugin="csv")) == [1]
    for key in ("in", "in/", "in/**/*.csv"):
        assert ids(asset(key, plugin="csv")) == [0, 1]

    source = bind_source("in", asset("in/", plugin="csv"))
    before = source.version()
    assert source.version() == before
    put("in/a.csv", "0,x\nbad,y")
    assert source.version() != before
    rejected = read(asset("in/", plugin="csv"), Person)[1]
    assert rejected.select("source_file", "source_row").row(0) == (f"s3://{s3_bucket}/in/a.csv", 3)


def test_faults_say_whether_to_retry(asset):
    with pytest.raises(PermanentError, match="there is no parquet file at s3://"):
        ids(asset("missing.parquet"))
    with pytest.raises(PermanentError, match="NoSuchBucket"):
        write(asset("", path="s3://missing-bucket/a.parquet"), people(1))
    with pytest.raises(PermanentError, match="credentials"):
        ids(asset("a.parquet", secret_access_key="wrong"))
    with pytest.raises(ConnectionError):
        ids(asset("a.parquet", endpoint_url=f"http://127.0.0.1:{free_port()}"))


def test_an_object_that_cannot_be_read_is_named_by_its_key(asset, client, s3_bucket):
    client.put_object(Bucket=s3_bucket, Key="in/a.parquet", Body=b"id\n1\n")
    with pytest.raises(ContractError, match=f"s3://{s3_bucket}/in/a.parquet is not a Parquet"):
        read(asset("in/"), Person)


LATE_RUN = """
import json, sys, threading
from tailrace import Data, Extract, Load, Pipeline, Profile

def later():
    threading.main_thread().join()

    class Row(Data):
        id: int

    class Copy(Pipeline):
        raw = Extract[Row](asset="in")
        out = Load(input=raw.valid, asset="out")

    Copy.run(Profile(assets=json.loads(sys.argv[1])))

threading.Thread(target=later).start()
"""


def test_a_thread_can_read_and_write_after_the_main_one_has_ended(asset, client, s3_bucket):
    for number in (1, 2):
        write(asset(f"in/{number}.parquet"), people(number))
    assets = json.dumps({"in": asset("in/"), "out": asset("out.csv", plugin="csv")})
    ended = subprocess.run([sys.executable, "-c", LATE_RUN, assets], capture_output=True, text=True)
    assert not ended.stderr, ended.stderr
    assert client.get_object(Bucket=s3_bucket, Key="out.csv")["Body"].read() == b"id\n1\n2\n"


@pytest.mark.parametrize(
    ("key", "tail"), [("a.csv", b'"1,a\n'), ("a.csv", b"1,\xff\xfe\n"), ("a.csv.gz", b"")]
)
def test_a_fault_in_the_midst_of_an_object_names_the_object(asset, client, s3_bucket, key, tail):
    content = b"id,name\n" + b"1,a\n" * 3_000_000 + tail
    body = gzip.compress(content, 1)[:-100] if key.endswith(".gz") else content
    client.put_object(Bucket=s3_bucket, Key=key, Body=body)
    with pytest.raises(ContractError, match=f"s3://{s3_bucket}/{key}"):
        read(asset(key, plugin="csv"), Person)


@pytest.mark.parametrize("size", [0, 9, 10, 11, 95])
def test_a_download_in_parts_is_the_object(client, s3_bucket, monkeypatch, size):
    monkeypatch.setattr(bucket, "_PART_BYTES", 10)
    client.put_object(Bucket=s3_bucket, Key="a", Body=(content := os.urandom(size)))
    (file := Path("copy")).write_bytes(b"longer, and left by an earlier download" * 9)
    assert bucket.Bucket(client, s3_bucket).download("a", file).read_bytes() == content


def test_an_object_that_is_replaced_during_its_download_is_never_mixed(client, s3_bucket):
    def replace(**_):
        client.put_object(Bucket=s3_bucket, Key="a", Body=os.urandom(9))

    replace()
    client.meta.events.register("after-call.s3.HeadObject", replace)
    with pytest.raises(client.exceptions.ClientError, match="PreconditionFailed"):
        bucket.Bucket(client, s3_bucket).download("a", Path("copy"))
