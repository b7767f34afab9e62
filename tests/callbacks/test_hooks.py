"""Which callbacks are called, in what order, and what they are told."""

import math
import re
from pathlib import Path

import polars as pl
import pytest

from support import customers, diagnostic, events_of, executing, types
from tailrace import (
    ContractError,
    Extract,
    Gate,
    Load,
    PermanentError,
    Pipeline,
    Profile,
    Resource,
    TransientError,
    current,
    node,
)
from tailrace.callbacks import (
    FailureAction,
    InvalidDataAction,
    QualityGateAction,
    ReadContext,
    RetryContext,
)
from tailrace.core.hooks import HOOKS

ASSETS = customers.local.assets


def flaky(failures, error=TransientError, **options):
    def work():
        if current().attempt <= failures:
            raise error("not yet")
        return current().attempt

    return node(work, **options)


def everything(contexts):
    """The customers pipeline, with a callback on every hook."""

    def hooks(kind):
        return dict.fromkeys(HOOKS[kind].names, contexts.append)

    class Watched(Pipeline, version="1.2"):
        raw = Extract[customers.RawCustomer](asset="customers", **hooks("extract"))
        quarantine = Load(input=raw.invalid, asset="quarantine")
        normalized = customers.Normalize.step(customers=raw.valid, **hooks("transformation"))
        curated = Load(input=normalized.result, asset="curated", **hooks("load"))
        callbacks = hooks("pipeline")

    return Watched


ONE_SLOT = Profile(name="one", assets=ASSETS, execution={"max_concurrency": 1}, metadata={"a": "b"})


def test_every_hook_of_a_success_is_called_in_order():
    contexts = []
    result = everything(contexts).run(ONE_SLOT)

    assert [(each.step_id, each.hook) for each in contexts] == [
        (None, "before_pipeline"),
        (None, "on_start"),
        ("raw", "before_step"),
        ("raw", "before_read"),
        ("raw", "on_invalid_data"),
        ("raw", "after_read"),
        ("raw", "on_success"),
        ("raw", "after_step"),
        ("raw", "on_quarantine"),
        ("normalized", "before_step"),
        ("normalized", "before_transform"),
        ("normalized", "after_transform"),
        ("normalized", "on_success"),
        ("normalized", "after_step"),
        ("curated", "before_step"),
        ("curated", "before_write"),
        ("curated", "after_write"),
        ("curated", "on_success"),
        ("curated", "after_step"),
        (None, "on_success"),
        (None, "after_pipeline"),
    ]
    scheduled = events_of(result, "callback_scheduled")
    assert [each.event_id for each in contexts] == [each.event_id for each in scheduled]
    common = {
        (each.run_id, each.pipeline_id, each.pipeline_version, each.profile_name, each.attempt)
        for each in contexts
    }
    assert common == {(result.run_id, "Watched", "1.2", "one", 1)}
    assert (contexts[8].binding, contexts[8].invalid_count) == ("quarantine", 4)
    assert (contexts[16].valid_count, contexts[0].metadata) == (6, {"a": "b"})
    assert result.events[-1].type == "run_finished"
    with pytest.raises(AttributeError):
        contexts[0].attempt = 2


@pytest.mark.parametrize(
    ("step", "error", "specific"),
    [
        ("raw", OSError("no"), "on_read_failure"),
        ("normalized", OSError("no"), "on_transformation_failure"),
        ("curated", OSError("no"), "on_write_failure"),
        ("normalized", ContractError("no"), "on_validation_failure"),
    ],
)
def test_the_specific_failure_hook_comes_first(step, error, specific, faults):
    contexts = []
    faults.fail(step, error)
    everything(contexts).run(ONE_SLOT, raise_on_failure=False)

    hooks = [each.hook for each in contexts if each.step_id == step]
    assert hooks[2:] == [specific, "on_failure", "after_step"]
    failure, last = contexts[-2:]
    assert (failure.hook, failure.failed_steps, last.status) == ("on_failure", (step,), "failed")
    assert failure.error.message == "no"


def test_a_failed_attempt_goes_the_fixed_way_and_alerts_once(virtual_clock):
    told = []
    hooks = dict.fromkeys(("on_failure", "on_retry", "on_success"), told.append)
    step = flaky(1, maximum_attempts=3, retry_delay_seconds=300, **hooks)
    result = step.named("f", callbacks={"on_failure": told.append}).run()

    assert [kind for kind in types(result, "work") if not kind.startswith("callback_s")] == [
        *("attempt_started", "attempt_failed", "failure_classified", "callback_completed"),
        *("retry_validated", "callback_completed", "wait_started", "wait_ended"),
        *("attempt_started", "attempt_succeeded", "callback_completed", "step_finished"),
    ]
    failure, retry, success = told
    assert (failure.attempt, failure.attempts_remaining, failure.retryable) == (1, 2, True)
    assert (retry.next_attempt, retry.delay_seconds, success.attempt) == (2, 300, 2)
    assert virtual_clock.elapsed_seconds == 300


def test_the_context_has_the_users_own_error_and_its_causes():
    told = []

    @node(maximum_attempts=2, on_failure=told.append)
    def fetch():
        raise RuntimeError("no reply") from ConnectionResetError("reset")

    fetch.run(raise_on_failure=False)
    error = told[-1].error
    assert (error.type, error.message, error.category) == (
        "RuntimeError",
        "no reply",
        "transient-network",
    )
    assert [(cause.type, cause.message) for cause in error.causes] == [
        ("ConnectionResetError", "reset")
    ]
    assert error.traceback.count("File") == 1 and "in fetch" in error.traceback


def test_a_stop_iteration_is_shown_as_itself():
    def first(rows):
        return next(iter(rows))

    error = node(first).run([], raise_on_failure=False).errors[0].error
    assert (error.type, error.causes) == ("StopIteration", ())
    assert "in first" in error.traceback


class Throttled(Exception):
    pass


@pytest.mark.parametrize(
    ("error", "category", "attempts"),
    [
        (ConnectionError, "transient-network", 2),
        (TransientError, "transient", 2),
        (TimeoutError, "timeout", 2),
        (ValueError, "unknown", 2),
        (TypeError, "bug", 1),
        (pl.exceptions.ColumnNotFoundError, "bug", 1),
        (PermanentError, "permanent", 1),
        (SystemExit, "permanent", 1),
        (Throttled, "transient", 2),
    ],
)
def test_the_category_decides_whether_to_retry(error, category, attempts):
    profile = executing(maximum_attempts=2, failure_categories={Throttled: "transient"})
    result = flaky(9, error).run(None, profile, raise_on_failure=False)
    classified = [event.category for event in events_of(result, "failure_classified")]
    assert classified == [category] * attempts


def test_back_off_and_jitter_are_recorded(virtual_clock):
    profile = executing(
        retry_delay_seconds=10, retry_backoff=2, retry_max_delay_seconds=30, retry_jitter=0.1
    )
    result = flaky(4, maximum_attempts=5).run(None, profile)
    delays = [event.delay_seconds for event in events_of(result, "retry_validated")]
    assert all(0.9 * full <= got < full for got, full in zip(delays, [10, 20, 30, 30], strict=True))
    assert math.isclose(virtual_clock.elapsed_seconds, sum(delays))


def retry(context):
    return FailureAction.retry()


def fail(context):
    return FailureAction.fail()


@pytest.mark.parametrize(
    ("options", "attempts", "rejected"),
    [
        ({"on_failure": retry}, 3, ["exhausted"]),
        ({"on_failure": [retry, fail]}, 1, ["vetoed"]),
        ({"on_failure": [fail, retry]}, 1, ["vetoed"]),
        ({"on_failure": retry, "idempotent": False}, 1, ["unsafe"]),
    ],
)
def test_an_action_is_only_a_request(options, attempts, rejected):
    result = flaky(9, TypeError, maximum_attempts=3, **options).run(raise_on_failure=False)
    assert len(events_of(result, "attempt_started")) == attempts
    assert [event.reason for event in events_of(result, "action_rejected")] == rejected


@pytest.mark.parametrize("returned", [True, "retry", InvalidDataAction.fail()])
def test_anything_but_the_hooks_own_action_is_refused(returned):
    step = flaky(1, maximum_attempts=2, on_failure=lambda context: returned)
    result = step.run(raise_on_failure=False)
    assert "return None or a FailureAction" in diagnostic(result, "PMCALLBACK204").message
    assert len(events_of(result, "attempt_started")) == 1


def test_a_pipelines_step_hook_is_a_default_that_a_steps_own_replaces():
    told = []
    own = flaky(0, name="own", before_step=lambda context: told.append("its own"))
    default = {"before_step": lambda context: told.append(context.step_id)}
    (flaky(0) >> own).named("f", callbacks=default).run()
    assert told == ["work", "its own"]


def wrong_context(context: ReadContext): ...
def wrong_return(context: RetryContext) -> bool: ...
def unknown_resource(context, nothing: Resource[dict]): ...


@pytest.mark.parametrize(
    ("callback", "fault"),
    [
        (wrong_context, "is given a RetryContext"),
        (wrong_return, "is declared to return bool"),
        (lambda: None, "takes no context"),
        (lambda context, extra: None, "'extra', which nothing can fill"),
        (unknown_resource, "asks for the resource 'nothing'"),
        ("notify", "must be a function"),
    ],
)
def test_a_wrong_callback_is_found_before_the_run(callback, fault):
    (error,) = flaky(0, on_retry=callback).validate(Profile()).errors
    assert fault in error.message and error.hook == "on_retry"


async def misspelt(context):
    await context.caht.send("alerts", context.error.message)


def for_two_hooks(context):
    print(context.error if context.hook == "on_failure" else context.status, context.chat)


def careful(context):
    if hasattr(context, "pager"):
        context.pager.send("alerts", "failed")


@pytest.mark.parametrize(
    ("hooks", "fault"),
    [
        ({"on_failure": misspelt}, "context.caht.*Did you mean 'chat'"),
        ({"before_step": lambda it: it.error}, "it.error, which is neither a field of StepContext"),
        (dict.fromkeys(("on_failure", "on_success"), for_two_hooks), None),
        ({"on_failure": careful}, None),
    ],
)
def test_what_a_context_will_lack_is_warned_of_before_the_run(hooks, fault):
    profile = Profile(resources={"chat": {"provider": "console-notifications"}})
    report = flaky(0, **hooks).validate(profile)
    assert report.valid and len(report.warnings) == bool(fault)
    assert not fault or re.search(fault, str(diagnostic(report, "PMCALLBACK201")), re.S)


def extracting(**options):
    class Reading(Pipeline):
        raw = Extract[customers.RawCustomer](asset="customers", **options)

    return Reading.run(Profile(assets=ASSETS), raise_on_failure=False)


@pytest.mark.parametrize("callback", [None, lambda _: None, lambda _: InvalidDataAction.fail()])
def test_rejects_that_nothing_takes_fail_the_step(callback):
    result = extracting(on_invalid_data=callback)
    assert "MISSING_EMAIL 1, first in row 4" in diagnostic(result, "PMDATA402").message
    assert (result.success, result.rejects("raw").height) == (False, 4)


def test_rejects_that_a_callback_lets_pass_are_kept():
    seen = []

    def let_pass(context):
        seen.append((dict(context.reasons), context.invalid_data_reference.read().height))
        return InvalidDataAction.continue_()

    result = extracting(on_invalid_data=let_pass)
    assert seen == [({"INVALID_CUSTOMER_ID": 2, "INVALID_SIGNUP_DATE": 1, "MISSING_EMAIL": 1}, 4)]
    assert (result.success, result.rejects("raw").height) == (True, 4)


def test_a_callback_can_send_rejects_to_an_asset_that_no_load_fills():
    found = []
    result = extracting(
        on_invalid_data=lambda _: InvalidDataAction.quarantine(binding="quarantine"),
        on_quarantine=lambda _: found.append(pl.read_parquet("out/quarantine/").height),
    )
    assert (result.success, found) == (True, [4])


@pytest.mark.parametrize("binding", ["customers", "nowhere"])
def test_a_quarantine_to_an_unusable_asset_is_rejected(binding):
    result = extracting(on_invalid_data=lambda _: InvalidDataAction.quarantine(binding=binding))
    assert not result.success
    assert binding in diagnostic(result, "PMCALLBACK203").message


@pytest.mark.parametrize(
    "options",
    [
        {"max_invalid_fraction": 0.1},
        {"gates": [Gate.rows(min=7)]},
        {"gates": [Gate.expression("rich", pl.col("balance").mean() > 1e6)]},
    ],
)
def test_a_gate_fails_its_step_unless_a_callback_lets_it_pass(options):
    options = {"on_invalid_data": lambda _: InvalidDataAction.continue_(), **options}
    assert diagnostic(extracting(**options), "PMDATA403").severity == "error"
    refused = extracting(**options, on_quality_gate_failure=lambda _: QualityGateAction.fail())
    assert not refused.success
    passed = extracting(**options, on_quality_gate_failure=lambda _: QualityGateAction.continue_())
    assert passed.success and passed.has_warning("PMDATA403")


def test_after_write_finds_the_complete_output():
    heights = []

    def look(context):
        heights.append(pl.read_parquet(Path("out/curated.parquet")).height)

    class Looking(customers.Customers):
        callbacks = {"after_write": [], "on_success": look}
        curated = Load(input=customers.Customers.normalized, asset="curated", after_write=look)

    Looking.run(customers.local)
    assert heights == [6, 6]
