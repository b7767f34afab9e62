"""Turn an asset's options into a source or a sink, by the plugin that they name."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Protocol, cast

from tailrace.assets.base import Sink, Source
from tailrace.assets.formats import FORMATS
from tailrace.errors import ConfigurationError, suggest

ENTRY_POINTS = "tailrace.assets"

_BUILT_IN = {
    **dict.fromkeys(FORMATS, "tailrace.assets.files"),
    "iterator": "tailrace.streams.iterator",
    "kafka": "tailrace.streams.kafka",
    "memory": "tailrace.assets.memory",
    "sql": "tailrace.assets.sql",
}


class Plugin(Protocol):
    """A module or object that binds assets. One that only reads or only writes omits the other.

    `options` includes "plugin". `where` names the asset, to begin an error message with.
    """

    def source(self, options: Mapping[str, object], where: str) -> Source: ...

    def sink(self, options: Mapping[str, object], where: str) -> Sink: ...


def bind_source(name: str, options: Mapping[str, object]) -> Source:
    where = f"Asset {name!r}"
    plugin = _find(options, where)
    if not hasattr(plugin, "source"):
        raise ConfigurationError(f"{where}: plugin {options['plugin']!r} writes but cannot read.")
    return plugin.source(options, where)


def bind_sink(name: str, options: Mapping[str, object]) -> Sink:
    where = f"Asset {name!r}"
    plugin = _find(options, where)
    if not hasattr(plugin, "sink"):
        raise ConfigurationError(f"{where}: plugin {options['plugin']!r} reads but cannot write.")
    return plugin.sink(options, where)


def _find(options: Mapping[str, object], where: str) -> Plugin:
    name = str(options.get("plugin", ""))
    if name in _BUILT_IN:
        return cast(Plugin, resolve_name(_BUILT_IN[name]))

    from importlib.metadata import entry_points  # Slow to import, and to call.

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        fault = f"there is no plugin {name!r}" if name else "the option 'plugin' is missing"
        known = [*_BUILT_IN, *installed.names, "function"]
        raise ConfigurationError(f"{where}: {fault}. {suggest(name, known)}")
    return cast(Plugin, installed[name].load())
