"""Secrets that a step picks by name while it runs."""

from abc import ABC, abstractmethod
from pathlib import Path, PurePath

from tailrace.errors import ConfigurationError
from tailrace.secrets import Secret


class SecretStore(ABC):
    @abstractmethod
    def get(self, name: str) -> Secret:
        """The secret of that name. It is read, and masked from then on, by its `reveal()`."""


class EnvSecrets(SecretStore):
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def get(self, name: str) -> Secret:
        return Secret.env(self._prefix + name)


class FileSecrets(SecretStore):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, name: str) -> Secret:
        # By name and not by resolved path: mounted secrets are often symbolic links.
        if PurePath(name).anchor or ".." in PurePath(name).parts:
            raise ConfigurationError(
                f"The secret {name!r} is outside {self._folder}. Name a file in that folder."
            )
        return Secret.file(self._folder / name)


def env_secrets(*, prefix: str = "") -> SecretStore:
    return EnvSecrets(prefix)


def file_secrets(*, path: str | Path) -> SecretStore:
    folder = Path(path).expanduser().absolute()
    if not folder.is_dir():
        raise ConfigurationError(
            f"{folder} is not a folder. Set 'path' to the folder that has a file for each secret."
        )
    return FileSecrets(folder)
