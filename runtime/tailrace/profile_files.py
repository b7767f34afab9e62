"""Profiles as TOML, JSON or YAML files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from tailrace.errors import ConfigurationError
from tailrace.profile import Profile
from tailrace.secrets import Secret

_DECODERS: dict[str, Callable[..., dict[str, Any]]] = {
    ".toml": msgspec.toml.decode,
    ".json": msgspec.json.decode,
    ".yaml": msgspec.yaml.decode,
    ".yml": msgspec.yaml.decode,
}


def read_profile(path: Path) -> Profile:
    """The keys are those of `Profile`. {secret_env = NAME} and {secret_file = PATH} are secrets."""
    decode = _DECODERS[path.suffix.lower()]
    try:
        settings = decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
    except OSError as error:
        raise ConfigurationError(f"The profile {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"The profile {path} is not UTF-8. Save it as that.") from None
    except msgspec.DecodeError as error:
        # YAML's errors quote the line, which may hold a credential.
        fault = " ".join(line.strip() for line in str(error).splitlines() if line[:4].strip())
        raise ConfigurationError(f"The profile {path} is not well formed: {fault}") from None
    profile = Profile(**{"name": path.stem, **_with_secrets(settings)})
    profile.reference = str(path.absolute())
    return profile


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
