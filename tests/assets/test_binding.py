"""What is wrong with an asset's options is found before anything runs."""

import pytest

from tailrace.assets import MemoryTable, Sink, bind_sink, bind_source
from tailrace.errors import ConfigurationError

FILE = {"plugin": "parquet", "path": "out.parquet"}
SQL = {"plugin": "sql", "url": "***"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'plugin' is missing. Choose from: .*function"),
        ({"plugin": "parqet"}, "Did you mean 'parquet'"),
        ({"plugin": "csv"}, "missing required field `path`"),
        ({"plugin": "csv", "path": "a", "seperator": ";"}, "Did you mean 'separator'"),
        ({**FILE, "write_mode": "overwite"}, "Did you mean 'overwrite'"),
        ({**FILE, "region": "here"}, "no option 'region'"),
        ({**FILE, "path": "gs://bucket/a"}, "cannot begin with gs://"),
        ({**FILE, "path": "s3:///a"}, "names no bucket"),
        ({**FILE, "path": "s3://b/a", "endpoint_url": "127.0.0.1:9"}, "must be a URL"),
        ({"plugin": "memory", "frame": "rows"}, "This str is none of those"),
        ({**SQL, "table": "t", "url": "sqlite:///:memory:"}, "must name a SQLite file"),
        ({**SQL, "table": "t", "url": "sqlite:///a.db?timeout=5"}, "must name a SQLite file"),
        (SQL, "either 'table' or 'query'"),
        ({**SQL, "table": "t", "parameters": {"a": 1}}, "are for a 'query'"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ConfigurationError, match=f"Asset 'people'.*{message}"):
        bind_source("people", options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({**FILE, "write_mode": "merge"}, "needs 'keys'"),
        ({**FILE, "keys": ["id"]}, "'keys' does nothing"),
        ({**FILE, "path": "*.parquet"}, "pattern can be read but not written"),
        ({**FILE, "partition_by": ["id"]}, "needs a folder"),
        ({**FILE, "path": "s3://b/out/", "write_mode": "merge", "keys": ["id"]}, "into one file"),
        ({**FILE, "write_mode": "overwrite_partitions"}, "needs a folder of files with"),
        ({**SQL, "table": "t", "write_mode": "overwrite_partitions"}, "either 'where' or"),
        ({**SQL, "table": "t", "write_mode": "overwrite", "where": "a = 1"}, "No other mode"),
        ({"plugin": "excel", "path": "a.xlsx"}, "reads but cannot write"),
        ({"plugin": "memory", "frame": []}, "must be a MemoryTable"),
        ({**SQL, "query": "SELECT 1"}, "Give a 'table'"),
    ],
)
def test_a_sink_refuses_what_it_cannot_do(options, message):
    bind_source("people", options)
    with pytest.raises(ConfigurationError, match=f"Asset 'people'.*{message}"):
        bind_sink("people", options)


@pytest.mark.parametrize(
    ("query", "message"), [("SELECT :dy", "Did you mean 'day'"), ("SELECT ':day'", "does not use")]
)
def test_a_query_and_its_parameters_must_agree(query, message):
    with pytest.raises(ConfigurationError, match=message):
        bind_source("people", {**SQL, "query": query, "parameters": {"day": 1}})


@pytest.mark.parametrize("options", [{"path": "***"}, {"path": "***", "endpoint_url": "***"}])
def test_secrets_may_be_placeholders(options):
    assert "***" in bind_sink("people", {**FILE, **options}).location


@pytest.mark.parametrize(
    "options",
    [
        *({**FILE, "path": path} for path in ("out", "out/", "s3://b/out", "s3://b/out/")),
        {**SQL, "table": "t"},
        {"plugin": "memory", "frame": MemoryTable()},
    ],
)
def test_built_in_loads_are_safe_to_retry(options):
    assert bind_sink("people", options).idempotent


def test_a_custom_load_is_unsafe_to_retry_unless_it_says_so():
    class Queue(Sink):
        location = stage = None

    assert not Queue().idempotent


def test_a_plugin_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "acme.py").write_text("def source(options, where): return options['topic']")
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text("[tailrace.assets]\nqueue = acme")
    monkeypatch.syspath_prepend(tmp_path)
    assert bind_source("people", {"plugin": "queue", "topic": "hires"}) == "hires"
    with pytest.raises(ConfigurationError, match="reads but cannot write"):
        bind_sink("people", {"plugin": "queue"})
