"""PythonOperator and BranchPythonOperator."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from tailrace.engine.run import RUNNING
from tailrace.errors import PermanentError, suggest, with_article
from tailrace.specs.dependencies import roots
from tailrace.specs.local.context import call_with
from tailrace.specs.local.job import Job, Value
from tailrace.specs.model import Group

# By name, since Airflow need not be installed.
SKIP = "AirflowSkipException"
FATAL = ("AirflowFailException", "AirflowSensorTimeout", "PermanentError")


def run_python(job: Job) -> Value | Awaitable[Value]:
    return _call(job, job.done)


def run_branch(job: Job) -> Value | Awaitable[Value]:
    return _call(job, lambda chosen: job.done(chosen, skip=_not_chosen(job, chosen)))


def _call(job: Job, finish: Callable[[Any], Value]) -> Value | Awaitable[Value]:
    offered = {**job.context, "templates_dict": job.rendered("templates_dict")}
    offered |= job.rendered("op_kwargs", {})
    try:
        returned = call_with(job.callable("python_callable"), job.rendered("op_args", []), offered)
    except Exception as error:
        return _after_error(job, error)

    async def awaited() -> Value:
        try:
            return finish(await returned)
        except Exception as error:
            return _after_error(job, error)

    return awaited() if inspect.iscoroutine(returned) else finish(returned)


def _after_error(job: Job, error: Exception) -> Value:
    own, *bases = (kind.__name__ for kind in type(error).__mro__)
    if SKIP in (own, *bases):
        return job.skipped()
    if own not in FATAL and any(base in FATAL for base in bases):  # The kernel sees only `own`.
        raise PermanentError(f"{own}: {error}") from error
    raise error


def _not_chosen(job: Job, chosen: Any) -> list[str]:
    """The tasks right after a branch, but for those chosen and any that come after them too."""
    names = [] if chosen is None else [chosen] if isinstance(chosen, str) else chosen
    if not isinstance(names, list | tuple | set) or not all(type(each) is str for each in names):
        raise PermanentError(
            f"{job.settings['python_callable']} returned {with_article(type(chosen))}. A branch "
            "returns the id of a task or a group, a list of them, or None."
        )
    members = {member.id: member for member in job.model.root.walk()}
    followed: set[str] = set()
    for name in names:
        if (member := members.get(name)) is None:
            raise PermanentError(
                f"The branch chose {name!r}, which is no task. {suggest(name, members)}"
            )
        followed.update(roots(member, job.model.needs) if isinstance(member, Group) else [name])
    graph = RUNNING.get().state.graph
    followed.update(graph.downstream(followed))
    return [each for each in graph.dependants.get(job.task.id, ()) if each not in followed]
