"""A profile: where a pipeline's data and services are, and how it is executed."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

from tailrace.core.graph import Policy
from tailrace.core.records import Category
from tailrace.errors import ConfigurationError, suggest, with_article
from tailrace.options import parse_options, refuse_unknown
from tailrace.secrets import Secret

A_YEAR = 366 * 24 * 3600
Count = Annotated[int, Meta(ge=1)]
Delay = Annotated[float, Meta(ge=0, le=A_YEAR)]
Timeout = Annotated[float, Meta(gt=0, le=A_YEAR)]
AsyncLibrary = Literal["asyncio", "trio"]
Orchestrator = Literal["local-python", "airflow"]
Engine = Literal["polars", "pyarrow", "pandas", "python", "sql", "pyspark"]
_BUCKET_OPTIONS = (
    "path",
    "endpoint_url",
    "region",
    "access_key_id",
    "secret_access_key",
    "session_token",
)


class Execution(Struct, frozen=True, kw_only=True):
    maximum_attempts: Count = 1
    retry_delay_seconds: Delay = 0.0
    retry_backoff: Annotated[float, Meta(ge=1, le=100)] = 1.0
    retry_max_delay_seconds: Timeout | None = None
    retry_jitter: Annotated[float, Meta(ge=0, le=1)] = 0.0
    timeout_seconds: Timeout | None = None
    maximum_crashes: Annotated[int, Meta(ge=0)] = 5
    failure_categories: dict[Any, Category] = {}

    max_concurrency: Count | None = None
    fail_fast: bool = False
    run_timeout_seconds: Timeout | None = None
    grace_seconds: Timeout = 5.0
    async_library: AsyncLibrary | None = None
    log_timeout_seconds: Annotated[float, Meta(ge=1, le=24 * 3600)] = 30.0

    executor: Literal["local", "dask"] = "local"
    scheduler: str | None = None  # The address of a Dask scheduler. None: start a local cluster.
    workers: Count | None = None  # Of that local cluster. None: one for each core.

    callback_failure_policy: Policy = "fail-closed"
    callback_timeout_seconds: Timeout | None = None
    callback_maximum_attempts: Count = 3
    callback_retry_delay_seconds: Delay = 0.0

    def __post_init__(self) -> None:
        if self.executor == "local" and (self.scheduler or self.workers):
            raise ValueError('`scheduler` and `workers` need "executor": "dask"')
        if self.scheduler and self.workers:
            raise ValueError("`workers` sizes a local cluster. Leave it out, or else `scheduler`")
        for kind in self.failure_categories:
            if not (isinstance(kind, type) and issubclass(kind, BaseException)):
                raise ValueError(f"failure_categories takes exception classes, not {kind!r}")


class _Settings(Struct, frozen=True, kw_only=True):
    name: str
    state: Any
    log: Any
    checkpoints: Any
    orchestrator: Orchestrator
    dataframe_engine: Engine
    execution: dict[str, Any]
    assets: dict[str, Any]
    resources: dict[str, Any]
    metadata: dict[str, str]
    allowed_imports: tuple[str, ...] | None


class Profile:
    """Binds a pipeline's assets and resources to real ones. `Profile()` has none, and works."""

    def __init__(
        self,
        *,
        name: str = "default",
        state: str | os.PathLike[str] | None = None,
        log: str | Secret | None = None,
        checkpoints: str | Mapping[str, Any] | None = None,
        orchestrator: Orchestrator = "local-python",
        dataframe_engine: Engine = "polars",
        execution: Mapping[str, Any] | None = None,
        assets: Mapping[str, Mapping[str, Any]] | None = None,
        resources: Mapping[str, Mapping[str, Any]] | None = None,
        metadata: Mapping[str, str] | None = None,
        allowed_imports: Sequence[str] | None = None,
        **unknown: object,
    ) -> None:
        where = f"Profile {name!r}"
        refuse_unknown(unknown, _Settings.__struct_fields__, where)
        self._given: dict[str, Any] = {
            "name": name,
            "state": state,
            "log": log,
            "checkpoints": checkpoints,
            "orchestrator": orchestrator,
            "dataframe_engine": dataframe_engine,
            "execution": execution or {},
            "assets": assets or {},
            "resources": resources or {},
            "metadata": metadata or {},
            "allowed_imports": allowed_imports,
        }
        settings = parse_options(_Settings, self._given, where)
        if not isinstance(state, str | os.PathLike | None):
            raise ConfigurationError(f"{where}: `state` is the path of a folder, not {state!r}.")
        if log is not None and not isinstance(log, Secret):
            check_log_url(log, f"{where}: `log`")
        self.checkpoints = _bucket(checkpoints or os.environ.get("TAILRACE_CHECKPOINTS"), where)
        """The options of the bucket that holds the checkpoints. None: the state folder does."""
        self.name = name
        self.orchestrator = orchestrator
        self.dataframe_engine = dataframe_engine
        self.execution = parse_options(Execution, settings.execution, f"{where}: `execution`")
        self.assets = _bindings(settings.assets, f"{where}: asset", '{"plugin": "csv", ...}')
        self.resources = _bindings(settings.resources, f"{where}: resource", '{"provider": ...}')
        self.metadata = MappingProxyType(settings.metadata)
        self.allowed_imports = settings.allowed_imports
        """The packages and modules that a spec may import. None: any."""
        self.home: Mapping[str, Any] = sys._getframe(1).f_globals
        self.original: Profile | None = None  # Set if this differs from it only in where it stores.
        # How to load it again, if no module holds it: a file's path, or "" for the defaults.
        plain = dataframe_engine == "polars" and not (
            execution or assets or resources or checkpoints
        )
        self.reference: str | None = "" if plain and allowed_imports is None else None

    @property
    def state(self) -> Path:
        """The folder that holds the log and the checkpoints."""
        return state_folder(self._given["state"])

    @property
    def state_is_explicit(self) -> bool:
        """Whether every process finds the same folder, wherever it starts."""
        given = self._given["state"]
        return given is not None and Path(given).expanduser().is_absolute()

    @property
    def log(self) -> str | Secret | None:
        """The URL of a PostgreSQL log. None: the log is in the state folder."""
        return self._given["log"] or os.environ.get("TAILRACE_LOG") or None

    def replace(self, **changes: Any) -> Profile:
        """A copy with some settings changed. Mappings are merged, one level deep."""
        settings = dict(self._given)
        for key, value in changes.items():
            merged = isinstance(value, Mapping) and isinstance(settings.get(key), Mapping)
            settings[key] = {**settings[key], **value} if merged else value
        copy = Profile(**settings)
        copy.home = sys._getframe(1).f_globals
        return copy

    def stored_in(
        self, state: str | os.PathLike[str] | None, log: str | Secret | None = None
    ) -> Profile:
        """The same profile, still known by its name, with another state folder, log or both."""
        copy = self.replace(state=state or self._given["state"], log=log or self._given["log"])
        copy.original = self.original or self
        return copy

    def __repr__(self) -> str:
        # Options may hold credentials, so only names are shown.
        return (
            f"<Profile {self.name!r}: assets {list(self.assets)}, resources {list(self.resources)}>"
        )


def state_folder(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("TAILRACE_STATE") or ".tailrace").expanduser().absolute()


def check_log_url(url: object, what: str) -> str:
    if isinstance(url, str) and url.startswith(("postgresql://", "postgres://")):
        return url
    raise ConfigurationError(  # It is not quoted, since it may hold a password.
        f"{what} must be a URL that starts with postgresql://, or a Secret that holds one. "
        "Leave it out to keep the log in the state folder."
    )


def _bucket(given: object, where: str) -> dict[str, Any] | None:
    if not given:
        return None
    options = dict(given) if isinstance(given, Mapping) else {"path": given}
    refuse_unknown(options, _BUCKET_OPTIONS, f"{where}: `checkpoints`")
    if not str(options.get("path")).startswith("s3://"):
        raise ConfigurationError(
            f"{where}: `checkpoints` takes a path such as s3://BUCKET/FOLDER. To keep them in a "
            "shared folder, make that the profile's `state`."
        )
    return options


def _bindings(given: dict[str, Any], what: str, example: str) -> Mapping[str, Mapping[str, Any]]:
    for name, options in given.items():
        if not isinstance(options, Mapping):
            kind = with_article(type(options))
            raise ConfigurationError(f"{what} {name!r} is {kind}. Give a dict such as {example}.")
    return MappingProxyType({name: MappingProxyType(dict(each)) for name, each in given.items()})


def check_engine(engine: str) -> str | None:
    """What is wrong with the name of a dataframe engine, if anything."""
    known = get_args(Engine)
    return None if engine in known else f"There is no engine {engine!r}. {suggest(engine, known)}"
