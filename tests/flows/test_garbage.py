import gc

from support import run_script
from tailrace.garbage import collected_afterwards


def test_the_collector_is_left_on_when_one_pause_ends_just_as_another_begins(monkeypatch):
    first = collected_afterwards()
    first.__enter__()

    def look_and_be_overtaken(look=gc.isenabled):
        seen = look()
        first.__exit__(None, None, None)  # As another thread may, at this very moment.
        return seen

    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", look_and_be_overtaken)
        with collected_afterwards():
            pass
    is_on = gc.isenabled()
    gc.enable()
    assert is_on


def test_an_import_leaves_frozen_what_the_program_has_frozen():
    source = """import gc, tailrace
gc.freeze()
tailrace.Runtime
print(gc.get_freeze_count() > 1000, gc.isenabled())
"""
    assert run_script(source) == (0, "True True\n")
