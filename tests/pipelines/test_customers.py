"""The example, from the CSV file to the published rows."""

import asyncio
from pathlib import Path

import polars as pl
import pytest

from support import customers, diagnostic, events_of
from tailrace import PermanentError, RunFailed, Runtime

Customers, local = customers.Customers, customers.local
HEADER = "customer_id,first_name,last_name,email,signup_date,balance\n"


def reading(text):
    Path("in.csv").write_text(text)
    return local.replace(assets={"customers": {"plugin": "csv", "path": "in.csv"}})


@pytest.fixture
def clean():
    return reading(HEADER + "1,Ada,Lovelace,A@example.com,2024-01-15,1.5\n")


def test_good_rows_are_published_and_bad_ones_quarantined():
    result = Customers.run(profile=local)

    assert (result.success, result.status, result.value) == (True, "succeeded", None)
    curated = pl.read_parquet("out/curated.parquet")
    assert curated["customer_id"].to_list() == [1, 2, 4, 6, 9, 10]
    assert curated.row(1)[1:3] == ("Grace Hopper", "grace@example.org")
    rejects = pl.read_parquet("out/quarantine/")
    assert rejects.select("source_row", "reason_code").rows() == [
        (4, "MISSING_EMAIL"),
        (6, "INVALID_CUSTOMER_ID"),
        (8, "INVALID_CUSTOMER_ID"),
        (9, "INVALID_SIGNUP_DATE"),
    ]
    assert '"C-17"' in rejects["raw"][1]
    assert not list(Path(".tailrace/runs").iterdir())


def test_the_invalid_data_callback_is_called(callback_recorder):
    Customers.run(profile=local)
    assert callback_recorder.events == ["on_invalid_data", "on_success"]


def test_the_async_write_failure_callback_is_awaited(async_callback_recorder, capsys):
    Path("out").mkdir()
    Path("out/curated.parquet").mkdir()

    result = asyncio.run(Customers.arun(profile=local, raise_on_failure=False))

    assert not result.success
    assert async_callback_recorder.was_awaited("on_write_failure")
    assert "[operations] curated was not written (PMSTEP301)" in capsys.readouterr().out


def test_retry_callbacks_come_in_order(clean, callback_recorder, faults, virtual_clock):
    faults.fail("normalized")
    Customers.run(profile=clean)
    assert callback_recorder.events == ["on_failure", "on_retry", "on_success"]
    assert virtual_clock.elapsed_seconds == 2


def test_an_unsafe_retry_is_rejected(clean):
    calls = []

    def post(rows):
        calls.append(len(rows))
        raise ConnectionError("reset")

    class Posting(Customers):
        curated = customers.Load(
            input=Customers.normalized.result,
            asset="curated",
            on_write_failure=lambda context: customers.FailureAction.retry(),
        )

    profile = clean.replace(assets={"curated": {"plugin": "function", "write": post}})
    result = Posting.run(profile=profile, raise_on_failure=False)

    assert result.has_diagnostic("PMCALLBACK_RETRY_UNSAFE")
    assert calls == [1]


def test_a_noncritical_callback_failure_warns(clean, faults):
    faults.fail(hook="on_success")
    result = Customers.run(profile=clean.replace(execution={"callback_failure_policy": "warn"}))
    assert result.success
    assert result.has_warning("PMCALLBACK204")


def test_replay_gives_the_same_result_and_calls_nothing(callback_recorder):
    live = Customers.run(profile=local)
    callback_recorder.calls.clear()
    Path("out/curated.parquet").unlink()

    with Runtime() as runtime:
        replayed = runtime.replay(live.run_id)

    assert (replayed.status, replayed.events) == (live.status, live.events)
    assert replayed.diagnostics == live.diagnostics
    assert not callback_recorder.calls
    assert not Path("out/curated.parquet").exists()


def test_a_failed_run_leaves_earlier_output_untouched(clean, faults):
    Customers.run(profile=local)
    before = Path("out/curated.parquet").read_bytes()
    faults.fail("normalized", PermanentError("no"))

    with pytest.raises(RunFailed, match="PermanentError: no") as raised:
        Customers.run(profile=clean)

    assert Path("out/curated.parquet").read_bytes() == before
    (skipped,) = events_of(raised.value.result, "step_skipped")
    assert (skipped.step_id, skipped.cause) == ("curated", "normalized")


def test_a_missing_file_is_named_without_our_traceback():
    profile = local.replace(assets={"customers": {"plugin": "csv", "path": "nowhere.csv"}})
    (error,) = Customers.run(profile=profile, raise_on_failure=False).errors
    assert error.step_id == "raw"
    assert "nowhere.csv" in error.message
    assert error.error.traceback == ""


def test_a_missing_column_is_named():
    profile = reading("customer_id,first_name,last_name,signup_date,balance\n1,A,B,2024-01-01,1\n")
    found = diagnostic(Customers.run(profile=profile, raise_on_failure=False), "PMDATA401")
    assert "email" in found.message
    assert found.error.traceback == ""


def test_a_misread_file_cannot_wipe_out_good_output():
    Customers.run(profile=local)
    result = Customers.run(profile=reading(HEADER + "x,A,B,c,never,1\n"), raise_on_failure=False)

    assert result.has_diagnostic("PMDATA403")
    assert result.rejects("raw")["reason_code"].to_list() == ["INVALID_CUSTOMER_ID"]
    assert pl.read_parquet("out/curated.parquet").height == 6


def test_many_rows_log_about_as_much_as_few():
    def logged(count):
        rows = "".join(f"{n % 3},A,B,c@example.com,2024-01-01,1\n" for n in range(count))
        return Customers.run(profile=reading(HEADER + rows)).events

    few, many = logged(10), logged(30_000)
    assert len(many) == len(few)
    assert len(repr(many)) < 1.05 * len(repr(few))
    assert pl.read_parquet("out/quarantine/").height == 10_000
