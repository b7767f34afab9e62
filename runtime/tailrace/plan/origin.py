"""Finds the name under which another process could import a target or a profile."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tailrace.core.records import Origin
from tailrace.plan.blueprint import Blueprint
from tailrace.profile import Profile


def origin_of(target: object, blueprint: Blueprint, profile: Profile) -> Origin:
    profile = profile.original or profile
    target_name, target_root = _locate(target, blueprint.home)
    profile_name, profile_root = _locate(profile, profile.home)
    roots = dict.fromkeys(root for root in (target_root, profile_root) if root)
    if profile.reference is not None:
        profile_name = profile.reference
    return Origin(
        paths=tuple(roots), target=blueprint.reference or target_name, profile=profile_name
    )


def reference_of(profile: Profile) -> str | None:
    """Unlike an origin, this names even a profile that differs little from the default."""
    profile = profile.original or profile
    file, variable = profile.reference, _locate(profile, profile.home)[0]
    return variable if variable and not file else file


def module_name(namespace: Mapping[str, Any]) -> str:
    """What a module is called when it is imported, which a script is not."""
    name = str(namespace.get("__name__"))
    if name != "__main__" or not namespace.get("__file__"):
        return name
    return str(getattr(namespace.get("__spec__"), "name", Path(namespace["__file__"]).stem))


def _locate(thing: object, home: Mapping[str, Any]) -> tuple[str | None, str | None]:
    variable = next((name for name, value in list(home.items()) if value is thing), None)
    if variable is None or not home.get("__file__"):
        return None, None
    module, file = module_name(home), Path(home["__file__"]).absolute()
    depth = module.count(".") + (file.stem == "__init__")
    return f"{module}:{variable}", str(file.parents[min(depth, len(file.parents) - 1)])
