import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tailrace.specs import load_spec


@pytest.fixture(autouse=True)
def _own_modules(monkeypatch):
    """Each test writes modules of its own, under the same names."""
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("work", "shop")]:
        del sys.modules[name]


@pytest.fixture
def spec():
    """Writes a spec, whose `dag` section is line 1 unless it has its own, and the module `work`."""

    def write(text, code=None, name="spec.yaml"):
        text = dedent(text).lstrip("\n")
        heading = (
            "" if "dag_id: " in text.replace("external_dag_id", "") else "dag: {dag_id: demo}\n"
        )
        Path(name).write_text(heading + text, encoding="utf-8")
        if code is not None:
            Path("work.py").write_text(f"seen = []\n{dedent(code)}")
            sys.modules.pop("work", None)
        return load_spec(name)

    return write
