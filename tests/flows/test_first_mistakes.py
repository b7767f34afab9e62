"""The mistakes of a first day are each answered with what to write instead."""

from pathlib import Path

import pytest

from tailrace import Profile, Runtime, node
from tailrace.errors import ConfigurationError, LogError
from tailrace.log import codec


def plain(x):
    return x


@node
def double(x: int):
    return x * 2


same = node(plain)
MISTAKES = [
    (lambda: plain >> double, "a function. Put @node"),
    (lambda: plain & double, "a function. Put @node"),
    (lambda: plain * double, "a function. Put @node"),
    (lambda: double >> 3, "this is an int"),
    (lambda: double >> [double, same], "join them with &"),
    (lambda: [double, same] >> double, "join them with &"),
    (lambda: double.run(Profile()), r"run\(profile=\.\.\.\)"),
    (lambda: node(lambda x: x * 2).run(), "given no input"),
    (lambda: node(plain, on_error=plain).run(), "mean 'on_failure'"),
    (lambda: same.named("a", callbacks={"on_error": plain}).run(), "mean 'on_failure'"),
    (lambda: node(plain, retries=2).run(), "mean 'maximum_attempts'"),
    (lambda: Profile(execution={"retries": 2}), "mean 'maximum_attempts'"),
    (lambda: node(plain, on_success=lambda: None).run(), r"`def on_success\(context"),
    (lambda: node(plain, on_success=lambda context: 1).run(), "returned an int"),
    (lambda: same.each().run({"a": 1}), "was given a dict"),
    (lambda: (same * same).run((1, 2, 3)), "was given a tuple of 3"),
    (lambda: Runtime().prune(older_than=7), r"timedelta\(days=7\), not an int"),
]


@pytest.mark.parametrize(("mistake", "advice"), MISTAKES)
def test_a_mistake_is_explained(mistake, advice):
    with pytest.raises(Exception, match=advice):
        mistake()


@pytest.mark.parametrize("flow", [double, same & double, same.each(), same * same])
def test_a_flow_that_needs_an_input_does_not_start_without_one(flow):
    with Runtime() as runtime:
        with pytest.raises(ConfigurationError, match=r"given no input.*--input"):
            runtime.run(flow)
        assert runtime.log.runs() == []


def test_a_flow_that_can_take_none_needs_no_input():
    def optional(x: int | None):
        return x

    assert (node(optional) & same).run().value == (None, None)


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda lines, _: [lines[0], *lines[2:]], r"(?s)r\.jsonl is not intact.*Export it again"),
        (lambda lines, _: [lines[0].replace(b"double", b"triple")], r"(?s)r\.jsonl.*Export it"),
        (lambda _, events: map(codec.encode, events[:1]), "no checksum.*events --json.*--export"),
    ],
)
def test_a_file_that_cannot_be_replayed_is_to_be_exported_again(spoil, advice):
    events = double.run(1).events
    Path("r.jsonl").write_bytes(b"".join(spoil([*codec.to_lines(events)], events)))
    with Runtime() as runtime, pytest.raises(LogError, match=advice):
        runtime.replay(Path("r.jsonl"))
