"""The manual's samples run, its links lead somewhere, and its reference pages are complete.

A page's blocks run in order, in one folder. A `python` block with a title is saved as that file. In
a `console` block, each line after a command must be in the block's output.
"""

import os
import re
import subprocess
import sys
from inspect import signature
from pathlib import Path

import pytest

import tailrace
from support import ROOT
from tailrace.core.events import EVENT_TYPES
from tailrace.diagnostics import Code
from tailrace.plan.step_options import ALL_HOOKS, StepOptions
from tailrace.profile import Execution

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(python|console)(?: title="(.+?)")?\n(.*?)^```', re.M | re.S)
CONSOLE = """
def _console(text):
    import subprocess
    lines = text.splitlines()
    commands = "\\n".join(line[2:] for line in lines if line.startswith("$ "))
    done = subprocess.run(["bash", "-ec", commands], capture_output=True, text=True)
    output = done.stdout + done.stderr
    missing = [it for it in lines if not it.startswith("$ ") and it not in output]
    assert not (done.returncode or missing), (commands, missing, output)
"""


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda it: it.name
)
def test_the_samples_run(page):
    script = [CONSOLE]
    for language, title, text in BLOCK.findall(page.read_text()):
        if title:
            script.append(f"__import__('pathlib').Path({title!r}).write_text({text!r})")
        else:
            script.append(text if language == "python" else f"_console({text!r})")
    Path("samples.py").write_text("\n".join(script))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "samples.py"],
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings
            ]


REFERENCES = {
    "api.md": tailrace.__all__,
    "diagnostics.md": list(Code),
    "events.md": [kind.type for kind in EVENT_TYPES],
    "hooks.md": ALL_HOOKS,
    "pipelines.md": StepOptions.__struct_fields__,
    "profile.md": {*Execution.__struct_fields__, *signature(tailrace.Profile).parameters}
    - {"unknown"},
}


@pytest.mark.parametrize("page", REFERENCES)
def test_the_reference_is_complete(page):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in REFERENCES[page] if not re.search(rf"`{name}\b", text)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
