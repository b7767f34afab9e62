import re

import pytest

from export import scenes
from export.kitchen import Kitchen
from tailrace import ConfigurationError, Profile, node, when
from tailrace.testing import MemoryAssets


def arrows(diagram):
    """Each as (source, label, target), by the first lines of their labels."""
    names = dict(re.findall(r'^ +(\w+)[\[({]+"([^"<]*)', diagram, re.MULTILINE))
    found = re.findall(r'(\w+) -\.?->(?:\|"(.*)"\|)? (\w+)', diagram)
    return {(names[source], label, names[target]) for source, label, target in found}


def test_data_and_callbacks_are_separate_diagrams():
    pipeline, profile = scenes.customers()
    plan = pipeline.plan(profile)
    assert arrows(plan.write_mermaid("docs/data.mmd").read_text()) == {
        ("raw", "", "normalized"),
        ("normalized", "", "curated"),
        ("raw", "rejects", "quarantine"),
    }
    callbacks = arrows(plan.write_mermaid("callbacks.mmd", "callbacks").read_text())
    assert len(callbacks) == 7
    assert {
        ("raw", "on_invalid_data", "route_rejects"),
        ("Customers", "on_failure", "async page"),
    } < callbacks
    with pytest.raises(ConfigurationError, match="Did you mean 'callbacks'"):
        plan.to_mermaid("callback")


def test_arrows_tell_inputs_outputs_rejects_and_mere_order_apart():
    assets = MemoryAssets()
    for source, sink in (("east", "kept"), ("west", "bad")):
        assets.source(source, [])
        assets.sink(sink)
    assert arrows(Kitchen.plan(Profile(assets=assets)).to_mermaid()) == {
        ("east", "after", "west"),
        ("east", "as orders", "geprüft"),
        ("west", "as orders", "geprüft"),
        ("geprüft", "kept", "kept"),
        ("geprüft", "kept rejects", "bad"),
        ("east", "rejects", "bad"),
    }


def test_arrows_follow_the_value_through_branches_and_items():
    test, a, b, c, last = (node(lambda x: x, name=name) for name in ("test", *"abc", "last"))
    flow = when(test, a >> b).otherwise(c.each()) >> when(test, a) >> last
    assert arrows(flow.plan().to_mermaid()) == {
        ("test", "yes", "a"),
        ("a", "", "b"),
        ("test", "no", "each_c"),
        ("each_c", "each item", "c"),
        ("b", "", "test_2"),
        ("c", "", "test_2"),
        ("test_2", "yes", "a_2"),
        ("a_2", "", "last"),
        ("test_2", "no", "last"),
    }


def test_a_branch_that_ends_a_body_passes_on_the_items_that_it_turns_down():
    drawn = arrows(scenes.branching_flow().plan().to_mermaid())
    assert {("review", "", "total"), ("is_big", "no", "total")} < drawn
