"""The Jinja templates in a task: which values they are, and whether they are well-formed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.errors import ConfigurationError
from tailrace.specs.document import Mistakes, Node

if TYPE_CHECKING:
    from jinja2 import Environment, Template

# Those that Airflow fills in, among the keys of the built-in operators.
_TEMPLATED = (
    *("op_args", "op_kwargs", "templates_dict", "bash_command", "env", "cwd"),
    *("external_dag_id", "external_task_id", "sql", "configuration", "project_id"),
)


@cache
def _environment() -> Environment:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    jinja = SandboxedEnvironment(
        undefined=StrictUndefined, keep_trailing_newline=True, extensions=["jinja2.ext.do"]
    )
    jinja.filters.update(
        ds=lambda moment: f"{moment:%Y-%m-%d}",
        ds_nodash=lambda moment: f"{moment:%Y%m%d}",
        ts=lambda moment: moment.isoformat(),
    )
    return jinja


@lru_cache(maxsize=1024)
def template_of(text: str) -> Template:
    return _environment().from_string(text)


def script_of(command: str, spec: Path) -> str:
    """As in Airflow, a command that ends in .sh or .bash names a template beside the DAG."""
    if not command.endswith((".sh", ".bash")):
        return command
    file = spec.parent / command.lstrip("/")
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, ValueError):
        raise ConfigurationError(
            f"A bash_command that ends in {file.suffix} names a script beside the spec, and {file} "
            "cannot be read as UTF-8. To run it as a command, quote it with a space at the end."
        ) from None


def check_templates(task: Mapping[str, Node], spec: Path, mistakes: Mistakes) -> None:
    """Only their syntax, since Airflow has names and filters that are unknown here."""
    for key in (key for key in _TEMPLATED if key in task):
        for text, source in _texts(task[key]):
            if key == "bash_command":
                with suppress(ConfigurationError):  # It may be beside the deployed DAG only.
                    text = script_of(text, spec)
            if fault := _fault_in(text):
                remedy = "Correct it, or put text that is no template in {% raw %}...{% endraw %}."
                mistakes.add(source, f"The template in {key!r} is malformed{fault}.", remedy)


def _texts(node: Node) -> Iterator[tuple[str, str]]:
    if isinstance(node.value, str):
        yield node.value, node.source
    elif isinstance(node.value, dict | list):
        for each in node.value.values() if isinstance(node.value, dict) else node.value:
            yield from _texts(each)


@lru_cache(maxsize=1024)
def _fault_in(text: str) -> str | None:
    if "{" not in text:
        return None
    from jinja2 import TemplateSyntaxError

    try:
        _environment().parse(text)
    except TemplateSyntaxError as error:
        place = f" at its line {error.lineno}" if "\n" in text.strip() else ""
        return f"{place}: {str(error.message).rstrip('.')}"
    except RecursionError:
        return ": it is nested too deeply"
    return None
