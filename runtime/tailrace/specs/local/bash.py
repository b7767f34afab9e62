"""BashOperator."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from tempfile import TemporaryDirectory
from threading import Event
from typing import IO

from tailrace.engine.threads import in_background
from tailrace.plan.step_options import listed
from tailrace.specs.local.job import Job, Value, interruptibly
from tailrace.specs.templates import script_of

SKIP_EXIT_CODE = 99
POLL_SECONDS = 0.02
GRACE_SECONDS = 2


class CommandFailed(Exception):
    pass


async def run_bash(job: Job) -> Value:
    return await interruptibly(partial(_run, job))


def _run(job: Job, stop: Event) -> Value:
    script = job.render(script_of(job.settings["bash_command"], job.model.path), "bash_command")
    with (
        TemporaryDirectory(prefix="tailrace-") as scratch,
        subprocess.Popen(
            [shutil.which("bash") or "bash", "-c", script],
            cwd=job.rendered("cwd") or scratch,
            env=_environment(job),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # So that all it starts can be ended with it.
        ) as process,
    ):
        # The reader closes it. To do that here would wait for any daemon that still holds it.
        pipe, process.stdout = process.stdout, None
        output = in_background(copy_context(), _echo, pipe, job)
        while not _has_ended(process, output):
            if stop.is_set():
                _end(process)
                break
    if process.returncode in listed(job.settings.get("skip_on_exit_code", SKIP_EXIT_CODE)):
        return job.skipped()
    if process.returncode:
        raise CommandFailed(f"The command ended with exit status {process.returncode}.")
    return job.done(output.result())


def _environment(job: Job) -> dict[str, str]:
    given, instance = job.rendered("env"), job.context["ti"]
    inherited = os.environ if given is None or job.settings.get("append_env") else {}
    return {
        **inherited,
        **(given or {}),
        "AIRFLOW_CTX_DAG_ID": instance.dag_id,
        "AIRFLOW_CTX_DAG_RUN_ID": instance.run_id,
        "AIRFLOW_CTX_TASK_ID": instance.task_id,
        "AIRFLOW_CTX_TRY_NUMBER": str(instance.try_number),
        "AIRFLOW_CTX_LOGICAL_DATE": job.context["ts"],
    }


def _echo(output: IO[bytes], job: Job) -> str:
    """Show the output as it comes. Returns its last line."""
    line = ""
    with output:
        for raw in output:
            line = raw.decode(errors="backslashreplace").rstrip()
            job.say(line)
    return line


def _has_ended(process: subprocess.Popen[bytes], output: Future[str]) -> bool:
    """Waits a moment for that. Either of the two may outlast the other."""
    try:
        output.exception(POLL_SECONDS)
        process.wait(POLL_SECONDS)
    except (TimeoutError, subprocess.TimeoutExpired):
        return False
    return True


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
