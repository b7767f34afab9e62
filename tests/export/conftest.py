import sys

import pytest


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch):
    """Pipelines are imported from each test's own folder."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in [*sys.modules]:
        if name.partition(".")[0] in ("customers", "shop"):
            del sys.modules[name]
