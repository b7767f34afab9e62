"""Which edits make a finished step run again."""

import importlib
import linecache
import sys
from pathlib import Path

import pytest

PROGRAM = """
import asyncio, dataclasses, enum, functools, msgspec, pathlib
from tailrace import Param, node
{code}

def second(x):
    return {second}

flow = (node(first, name="first") >> node(second)).named("edited")

def main():
    return flow.run(10, run_id="r", raise_on_failure=False)

if __name__ == "__main__":
    asyncio.run(main())
"""
USES = "\ndef first(x): return x * "
# The code of the step, and of a module `rates`, in each of which 2 is edited to 3.
EDITS = {
    "a constant": f"RATE = 2{USES}RATE",
    "a constant under an if": f"if True:\n    RATE = 2{USES}RATE",
    "an item": f"R = {{}}\nR['a'] = 2{USES}R['a']",
    "an update": f"R = {{}}\nR.update(a=2){USES}R['a']",
    "a class attribute": f"class C:\n    RATE = 2{USES}C.RATE",
    "a field's default": f"class C(msgspec.Struct):\n    rate: int = 2{USES}C().rate",
    "an enum": f"class C(enum.Enum):\n    R = 2{USES}C.R.value",
    "a property": f"class C:\n    r = functools.cached_property(lambda s: 2){USES}C().r",
    "a param's default": "def first(x, rate: Param[int] = 2): return x * rate",
    "a partial": "first = functools.partial(lambda x, r: x * r['a'], r={'a': 2})",
    "a closure": "def make(r): return lambda x: x * r[0]\nfirst = make([2])",
    "a method": "class C(list):\n    def go(self, x): return x * self[0]\nfirst = C([2]).go",
    "a registry": f"R = []\n@R.append\ndef rate(): return 2{USES}R[0]()",
    "a dispatch": "@functools.singledispatch\ndef rate(x): ...\n"
    f"@rate.register\ndef _(x: int): return 2{USES}rate(x)",
    "an imported constant": (f"from rates import RATE{USES}RATE", "RATE = 2"),
    "a starred import": (f"from rates import *{USES}RATE", "RATE = 2"),
    "a module's attribute": (f"import rates{USES}rates.RATE", "RATE = 2"),
    "a copy of a module's attribute": (f"import rates\nR = rates.RATE{USES}R", "RATE = 2"),
    "getattr": (f"import rates{USES}getattr(rates, 'rate')()", "def rate(): return 2"),
    "a module's dict": (f"import rates{USES}rates.__dict__['RATE']", "RATE = 2"),
    "a module in a table": (f"import rates\nM = [rates]{USES}getattr(M[0], 'RATE')", "RATE = 2"),
    "a module as a default": ("import rates\ndef first(x, m=rates): return x * m.RATE", "RATE = 2"),
    "an imported object": (
        f"from rates import it{USES}it.rate()",
        "class C:\n    def rate(self): return 2\nit = C()",
    ),
    "a local import": (
        "def first(x):\n    from rates import RATE\n    return x * RATE",
        "RATE = 2",
    ),
}


@pytest.fixture
def run(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(code, rates, second):
        Path("program.py").write_text(PROGRAM.format(code=code, second=second))
        Path("rates.py").write_text(rates)
        linecache.clearcache()
        importlib.invalidate_caches()
        try:
            return importlib.import_module("program").main()
        finally:
            for name in ("program", "rates"):
                sys.modules.pop(name, None)

    return run


@pytest.mark.parametrize("is_edited", [True, False], ids=["edited", "left alone"])
@pytest.mark.parametrize("edit", EDITS)
def test_a_step_runs_again_only_if_what_it_uses_was_edited(edit, is_edited, run):
    texts = EDITS[edit] if isinstance(EDITS[edit], tuple) else (EDITS[edit], "")
    assert not run(*texts, "x / 0").success
    result = run(*(text.replace("2", "3") if is_edited else text for text in texts), "x")
    assert (result.value, result.has_warning("PMSTEP305")) == (30 if is_edited else 20, is_edited)


def test_only_what_a_step_takes_from_a_module_counts(run):
    code = f"import rates{USES}rates.RATE"
    run(code, "RATE = 2\nOTHER = 2", "x / 0")
    assert run(code, "RATE = 2\nOTHER = 3", "x").diagnostics == ()


def test_a_library_that_also_starts_the_run_does_not_tie_the_steps_together(run):
    code = "async def first(x):\n    await asyncio.sleep(0)\n    return x"
    run(code, "", "x / 0")
    assert run(code, "", "x").diagnostics == ()
