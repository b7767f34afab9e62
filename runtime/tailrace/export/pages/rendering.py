"""The templates, and the one gate through which all text passes into them."""

import os
import re
from base64 import b64encode
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from tailrace.diagnostics import label
from tailrace.export.pages import drawing
from tailrace.export.writing import Destination, Kind
from tailrace.printable import printable
from tailrace.secrets import mask
from tailrace.wording import counted

STYLE, SCRIPT = "tailrace.css", "tailrace.js"
_BANNER = "/* Written by Tailrace. */\n"
_BESIDE = Kind("a page's style or script", re.escape(_BANNER))
_PAGES = {"run.html": "the report of a run", "plan.html": "the page of a plan"}


def render(template: str, *, linked: bool = False, served: bool = False, **context: Any) -> str:
    """`linked` pages refer to the style and script as files. `served` ones may poll for news."""
    style, script = _asset(STYLE), _asset(SCRIPT)
    digest = b64encode(sha256(script.encode()).digest()).decode()
    beside = "'self' file:"
    policy = [
        "default-src 'none'; base-uri 'none'; img-src data:",
        "style-src 'unsafe-inline'" + f" {beside}" * linked,
        f"script-src {beside}" if linked else f"script-src 'sha256-{digest}'",
        *["connect-src 'self'"] * served,
    ]
    page = _environment().get_template(template)
    context["template"] = template
    return page.render(
        context, linked=linked, served=served, style=style, script=script, policy="; ".join(policy)
    )


def write_page(
    path: Destination, template: str, *, self_contained: bool = True, **context: Any
) -> Path:
    kind = Kind(_PAGES[template], f"<!doctype html>\n<!-- Tailrace {template} -->")
    file = kind.write(path, render(template, linked=not self_contained, **context))
    if not self_contained:
        for name in (STYLE, SCRIPT):
            _BESIDE.write(file.with_name(name), f"{_BANNER}{_asset(name)}")
    return file


def duration(seconds: float) -> str:
    """Down to milliseconds, since most bars of a timeline are that short."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms" if seconds else "0"
    if seconds < 60:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    parts = ((minutes // 60, "h"), (minutes % 60, "min"), (rest * (minutes < 60), "s"))
    return " ".join(f"{number} {unit}" for number, unit in parts if number)


@cache
def _asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath("templates", name).read_text(encoding="utf-8"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(label=label, BOX=(drawing.WIDTH, drawing.HEIGHT))
    environment.filters.update(
        count=counted,
        duration=duration,
        grouped="{:,}".format,
        clipped=_clipped,
        moment=lambda at: _utc(at, "%Y-%m-%d %H:%M:%S UTC"),
        clock=lambda at: _utc(at, "%H:%M:%S.%f")[:-3],
    )
    return environment


def _utc(moment: datetime, form: str) -> str:
    return moment.astimezone(UTC).strftime(form)


def _clipped(text: str, length: int) -> str:
    text = mask(text)  # First, since half a secret would not be recognised.
    return text if len(text) <= length else f"{text[: length - 1]}…"


@pass_context
def _shown(context: Context, value: object) -> object:
    """Printable text with no secrets, and with paths relative to the page's `home`."""
    if isinstance(value, Markup | int | float):
        return value
    text, home = printable(str(value).replace("\r\n", "\n")), context.get("home")
    if not home or home not in text or not Path(home).name:
        return text
    return re.sub(rf"(?<![\w/.-]){re.escape(home + os.sep)}", "", text)
