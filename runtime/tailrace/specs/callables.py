"""The Python code that a spec names: whether it may be imported, and importing it."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tailrace.diagnostics import Code, Diagnostic
from tailrace.engine.failures import describe
from tailrace.errors import suggest
from tailrace.loading import extend_path, import_without_runs
from tailrace.plan.code import is_async
from tailrace.plan.problems import Problem, Problems
from tailrace.profile import Profile
from tailrace.specs.model import Model, Reference

Callables = dict[str, Callable[..., Any]]  # By dotted path.

SLA_ARGUMENTS = ("dag", "task_list", "blocking_task_list", "slas", "blocking_tis")


def forbidden(model: Model, profile: Profile | None) -> Iterator[Diagnostic]:
    if profile is None or profile.allowed_imports is None:
        return
    registered = (task for task in model.root.tasks if task.operator.is_registered)
    classes = (Reference(task.operator.path, "operator", task.source) for task in registered)
    for reference in (*model.references(), *classes):
        module = reference.path.rpartition(".")[0]
        if not any(f"{module}.".startswith(f"{each}.") for each in profile.allowed_imports):
            yield Diagnostic(
                code=Code.BAD_IMPORT,
                message=f"Profile {profile.name!r} does not allow {module} to be imported.",
                remedy="Use one of its `allowed_imports` "
                f"({', '.join(profile.allowed_imports) or 'it has none'}), or add this to them.",
                source=reference.source,
            )


def import_callables(model: Model, problems: Problems) -> Callables:
    """This runs the code of their modules."""
    folder = model.path.absolute().parent
    extend_path(str(folder), str(folder / "plugins"), str(Path.cwd()))
    callables: Callables = {}
    for reference in model.references():
        with problems.noted(source=reference.source):
            function = callables[reference.path] = _import(reference.path)
            if reference.key.endswith("_callback"):
                _check_callback(reference, function)
    return callables


def _import(path: str) -> Callable[..., Any]:
    module_name, _, name = path.rpartition(".")
    try:
        module = import_without_runs(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and path.startswith(f"{error.name}."):
            raise Problem(
                Code.BAD_IMPORT,
                f"There is no module {error.name!r}, so {path} cannot be imported.",
                "Check the spelling. Put the package beside the spec, in a plugins folder beside "
                "it or on PYTHONPATH, or install it.",
            ) from None
        described = describe(error, {})
        message = f"Importing {module_name} failed with {described}\n{described.traceback}"
        raise Problem(Code.BAD_IMPORT, message.strip(), "Fix that module.") from None
    function = getattr(module, name, None)
    if not callable(function):
        known = (key for key, value in vars(module).items() if callable(value) and key[0] != "_")
        message = f"{module_name} has no function {name!r}."
        raise Problem(Code.BAD_IMPORT, message, suggest(name, known))
    return function  # type: ignore[no-any-return]


def _check_callback(reference: Reference, function: Callable[..., Any]) -> None:
    what = f"The {reference.key} {reference.path}"
    if is_async(function):
        message = f"{what} is an `async def`, which Airflow would never await."
        raise Problem(Code.BAD_CALLBACK, message, "Make it a plain function.")
    arguments = SLA_ARGUMENTS if reference.key == "sla_miss_callback" else ("context",)
    try:
        inspect.signature(function).bind(*arguments)
    except ValueError:  # Some functions written in C do not say.
        pass
    except TypeError as error:
        raise Problem(
            Code.BAD_CALLBACK,
            f"{what} will fail when it is called: {error}.",
            f"Give it the parameters ({', '.join(arguments)}).",
            severity="warning",
        ) from None
