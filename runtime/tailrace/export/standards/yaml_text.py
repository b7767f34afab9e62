"""YAML in which a name stays a name and a number keeps its digits."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from tailrace.errors import ConfigurationError
from tailrace.strict_yaml import StrictLoader

_TAG = "tag:yaml.org,2002:"

Document = dict[str, Any]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_decimal(dumper: _Dumper, number: Decimal) -> yaml.Node:
    text = f"{number:f}"
    return dumper.represent_scalar(_TAG + ("float" if "." in text else "int"), text)


_Dumper.add_representer(Decimal, _represent_decimal)
# Text that only YAML 1.2 takes for a number must be quoted too.
_Dumper.add_implicit_resolver(
    f"{_TAG}float", re.compile(r"[-+]?(0o\d+|\d*\.?\d+([eE][-+]?\d+)?)$"), "-+.0123456789"
)


class _Loader(StrictLoader):
    """Leaves every scalar but null as text. Otherwise NO would be false, and 012 would be 10."""

    yaml_implicit_resolvers = {
        first: [it for it in resolvers if it[0] in (f"{_TAG}null", f"{_TAG}merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def dump(document: Document) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def parse(source: str | bytes, where: object) -> Document:
    try:
        document = yaml.load(source, _Loader)
    except yaml.reader.ReaderError as error:
        raise ConfigurationError(
            f"{where} is not UTF-8 text, at position {error.position:,}. Save it as that."
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", in line {mark.line + 1}" if mark else ""
        fault = getattr(error, "problem", error)
        raise ConfigurationError(f"{where} is not well formed YAML{line}: {fault}.") from None
    if not isinstance(document, dict):
        raise ConfigurationError(f"{where} is not a contract: it has no keys. Check the path.")
    return document


def read(path: Path) -> Document:
    try:
        return parse(path.read_bytes(), path)
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be read: {error.strerror}.") from None


def present(**entries: Any) -> Document:
    """The entries that say something: zero does, but None, False and what is empty do not."""
    return {
        key: it for key, it in entries.items() if it is not False and it not in (None, "", [], {})
    }
