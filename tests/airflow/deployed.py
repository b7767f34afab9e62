"""The code that the tests put in Airflow's DAGs folder."""

import os
from datetime import date
from importlib import import_module
from pathlib import Path

from tailrace import Param, Profile, current, node, when

CALLS = []


def _noting(hook):
    def note(context):
        error = context.get("exception")
        instance = context["ti"]
        CALLS.append((hook, instance.task_id, instance.try_number, error and type(error).__name__))

    return note


on_failure, on_retry, on_success = map(_noting, ("on_failure", "on_retry", "on_success"))


def fail(*args):
    raise KeyError("This always fails.")


def fail_first(times, ti, ds_nodash, data_interval_end, day=None):
    CALLS.append(("body", ti.task_id, ti.try_number, ti.max_tries, ds_nodash, day))
    if ti.try_number <= times:
        raise ValueError("Not yet.")
    ti.xcom_push("extra", {"rows": [1, 2]})
    return "done"


def read_xcoms(**context):
    pull = context["task_instance"].xcom_pull
    CALLS.append((pull("shell"), pull("flaky", key="extra"), list(pull(["flaky", "shell"]))))
    CALLS.append((context["dag"].dag_id, context["task"].task_id, context.get("logical_date")))
    CALLS.append(dict(context["params"]))


def give_up():
    raise import_module("airflow.sdk.exceptions").AirflowFailException("For good.")


def pick(choice):
    return choice


@node
def is_even(x: int) -> bool:
    return x % 2 == 0


@node
def halve(x: int) -> int:
    return x // 2


@node
async def triple(x: int) -> int:
    return 3 * x + 1


@node
def stamp(x: int, day: Param[date]) -> tuple[date, int]:
    return day, x


@node
def dies_then_fails() -> None:
    attempt = current().attempt
    with Path("attempts").open("a") as attempts:
        attempts.write(str(attempt))
    if attempt == 1:
        os._exit(9)
    if attempt == 2:
        raise ValueError("Not yet.")


stamped = (when(is_even, halve).otherwise(triple) >> stamp).named("stamped")
fragile = dies_then_fails.named("fragile")
plain = Profile()
