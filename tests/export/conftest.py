import sys

import pytest


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch):
    """Pipelines are imported from each test's own folder."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in ("customers", "shop"):
        sys.modules.pop(name, None)
