"""Profiles as TOML, JSON or YAML files."""

import json
import tomllib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from tailrace.errors import ConfigurationError
from tailrace.profile import Profile
from tailrace.secrets import Secret
from tailrace.strict_yaml import StrictLoader


def read_profile(path: Path) -> Profile:
    """The keys are those of `Profile`. {secret_env = NAME} and {secret_file = PATH} are secrets."""
    try:
        settings = _PARSERS[path.suffix.lower()](_text_of(path))
        if not isinstance(settings, dict) or not all(isinstance(key, str) for key in settings):
            raise ValueError("it must map names, such as `assets`, to their settings")
        settings = _with_secrets(settings)
    except OSError as error:
        raise ConfigurationError(
            f"The profile {path} cannot be read: {error.strerror}. Check the path."
        ) from None
    except UnicodeError:
        raise ConfigurationError(f"The profile {path} is not UTF-8. Save it as that.") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise ConfigurationError(
            f"The profile {path} is not well formed: {_fault(error)}. Correct the file."
        ) from None
    try:
        profile = Profile(**{"name": path.stem, **settings})
    except ConfigurationError as error:
        raise ConfigurationError(f"{path}: {error}") from None
    profile.reference = str(path.absolute())
    return profile


def _text_of(path: Path) -> str:
    data = path.read_bytes()
    # UTF-8, 16 or 32. A guess at any other could quietly turn one path into another.
    return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")


def _fault(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        # Its own text quotes the line, which may hold a credential.
        return f"{error.problem} (at line {mark.line + 1}, column {mark.column + 1})"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The parser would keep the last of a repeated key, and so quietly drop a setting."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} is there twice")
    return dict(pairs)


_PARSERS: dict[str, Callable[[str], object]] = {
    ".toml": tomllib.loads,
    ".json": lambda text: json.loads(text, object_pairs_hook=_json_object),
    **dict.fromkeys((".yaml", ".yml"), lambda text: yaml.load(text, StrictLoader)),
}


def _with_secrets(value: Any) -> Any:
    match value:
        case {"secret_env": str(name), **others} if not others:
            return Secret.env(name)
        case {"secret_file": str(name), **others} if not others:
            return Secret.file(name)
        case dict():
            return {key: _with_secrets(item) for key, item in value.items()}
        case list():
            return [_with_secrets(item) for item in value]
    return value
