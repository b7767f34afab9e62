"""Imports targets and profiles by name, for the command line and for resuming."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tailrace.core.records import Origin
from tailrace.errors import ConfigurationError, RunRefused, suggest
from tailrace.profile import Profile
from tailrace.whereabouts import IMPORTING

if TYPE_CHECKING:
    from tailrace.plan.blueprint import Target


def import_without_runs(module: str) -> ModuleType:
    token = IMPORTING.set(module)
    try:
        return import_module(module)
    finally:
        IMPORTING.reset(token)


def is_spec(reference: str) -> bool:
    return Path(reference).suffix.lower() in (".yaml", ".yml")


def load_target(reference: str) -> Target:
    """From a spec's path, MODULE:NAME or FILE:NAME. A name can be left out if there is only one."""
    if is_spec(reference):
        from tailrace.specs import load_spec

        return load_spec(reference)

    from tailrace.authoring.flow import Flow, Node
    from tailrace.authoring.pipeline import Pipeline

    def is_target(value: object) -> bool:
        is_pipeline = isinstance(value, type) and issubclass(value, Pipeline)
        return isinstance(value, Flow) or (is_pipeline and value is not Pipeline)

    module, name = _import(reference)
    found = _variables(module, is_target)
    if not name:
        # The parts of a flow are not rivals to it.
        parts: set[Flow[Any, Any]] = set()
        pending = [flow for flow in found.values() if isinstance(flow, Flow)]
        while pending:
            fresh = set(pending.pop()._parts) - parts
            parts |= fresh
            pending += fresh
        whole = {name: each for name, each in found.items() if each not in parts}
        found = {name: each for name, each in whole.items() if not isinstance(each, Node)} or whole
    return _pick(found, name, "pipeline or flow", reference)  # type: ignore[no-any-return]


def load_profile(reference: str) -> Profile:
    """From MODULE:NAME or FILE:NAME, or from a TOML, JSON or YAML file."""
    if Path(reference).suffix.lower() in (".toml", ".json", ".yaml", ".yml"):
        from tailrace.profile_files import read_profile

        return read_profile(Path(reference))
    module, name = _import(reference)
    found = _variables(module, lambda value: isinstance(value, Profile))
    return _pick(found, name, "profile", reference)  # type: ignore[no-any-return]


def profile_beside(reference: str) -> Profile:
    """The one profile in a target's module, or the default if there is none."""
    if is_spec(reference):
        return Profile()
    module, _ = _import(reference)
    found = _variables(module, lambda value: isinstance(value, Profile))
    if len(found) > 1:
        raise ConfigurationError(
            f"{module.__name__} has the profiles {', '.join(found)}. Choose one with --profile."
        )
    return next(iter(found.values()), None) or Profile()


def load_recorded_target(origin: Origin, run_id: str) -> Target:
    if origin.target is None:
        raise _not_importable(run_id, "pipeline")
    extend_path(*origin.paths)
    return load_target(origin.target)


def load_recorded_profile(origin: Origin, run_id: str) -> Profile:
    if origin.profile is None:
        raise _not_importable(run_id, "profile")
    extend_path(*origin.paths)
    return load_profile(origin.profile) if origin.profile else Profile()


def _not_importable(run_id: str, what: str) -> RunRefused:
    return RunRefused(
        f"The {what} of run {run_id!r} was not a variable of a module, so it cannot be imported. "
        "Run the same id again from Python, or with `tailrace run TARGET --run-id ID`."
    )


def _import(reference: str) -> tuple[ModuleType, str]:
    where, _, name = reference.rpartition(":")
    if not where or not name.isidentifier():
        where, name = reference, ""
    module_name = where
    if where.endswith(".py") or os.sep in where:
        file = Path(where).absolute()
        if not file.is_file():
            raise ConfigurationError(f"There is no file {where}. Check the path.")
        if file.suffix != ".py" or "." in file.stem:
            raise ConfigurationError(f"{where} cannot be imported. Name it like pipeline.py.")
        module_name, root = file.stem, file.parent
        while (root / "__init__.py").exists():
            module_name, root = f"{root.name}.{module_name}", root.parent
        extend_path(str(root))
    elif all(where.split(".")):
        extend_path(str(Path.cwd()))
    else:
        raise ConfigurationError(f"{where!r} is neither a module nor a Python file. Name one.")
    try:
        module = import_without_runs(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise ConfigurationError(
            f"There is no module {module_name!r}. Name one that can be imported from here, or a "
            "Python file."
        ) from None
    if module_name != where and not file.samefile(module.__file__ or "."):
        raise ConfigurationError(f"{where} has the name of another module. Rename it.")
    return module, name


def extend_path(*folders: str) -> None:
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]


def _variables(module: ModuleType, wanted: Callable[[object], bool]) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if wanted(value)}


def _pick(found: dict[str, Any], name: str, what: str, reference: str) -> Any:
    if name in found:
        return found[name]
    if name:
        raise ConfigurationError(f"{reference} is not a {what}. {suggest(name, found)}")
    if len(set(map(id, found.values()))) == 1:
        return next(iter(found.values()))
    if not found:
        raise ConfigurationError(f"{reference} has no {what} among its variables.")
    raise ConfigurationError(
        f"{reference} has more than one {what}: {', '.join(found)}. "
        f"Name one, as in {reference}:{next(iter(found))}."
    )
