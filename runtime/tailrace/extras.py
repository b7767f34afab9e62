"""Import an optional dependency, or say which extra installs it."""

from importlib import import_module
from types import ModuleType

from tailrace.errors import ConfigurationError


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise  # The package is there but broken, and installing the extra would not help.
        raise ConfigurationError(
            f"This needs {error.name}, which is not installed. Run: pip install 'tailrace[{extra}]'"
        ) from None
