"""The order of events, stated again without the core's help."""

import re
from collections import defaultdict

from tailrace.core.events import CallbackEvent

LETTERS = {
    "attempt_started": "A",
    "attempt_succeeded": "S",
    "step_assumed_done": "S",
    "attempt_failed": "F",
    "attempt_cancelled": "K",
    "output_refused": "O",
    "failure_classified": "C",
    "retry_validated": "V",
    "retry_refused": "X",
    "wait_started": "W",
    "wait_ended": "w",
    "branch_taken": "B",
    "items_listed": "B",
    "quarantine_started": "Q",
    "quarantine_published": "q",
    "quarantine_failed": "q",
    "teardown_started": "T",
    "teardown_finished": "t",
    "step_finished": "E",
    "run_finished": "E",
    "step_skipped": "N",
    **dict.fromkeys(("before_step", "before_pipeline", "on_start"), "b"),
    **dict.fromkeys(("on_invalid_data", "on_quality_gate_failure"), "i"),
    **dict.fromkeys(("on_success", "on_quarantine", "after_write"), "s"),
    **dict.fromkeys(("after_step", "after_pipeline"), "a"),
    "on_failure": "f",
    "on_retry": "r",
    "on_cancel": "c",
}
FAILED = "(AF|A?S?i*O)Cf*"
CLOSING = "(f*a*){2}(Ttf*)*E"
STEP = re.compile(f"S?N|b*({FAILED}Vr*(Ww)?)*(N|({FAILED}X|AK|(AS|S?)i*(Qq)*B?s*)?{CLOSING})")
PIPELINE = re.compile(f"b*(s*|c*){CLOSING}")
CALLBACK = re.compile("(scheduled )(started (failed |timed_out )?(retried )?)*(completed )?")


def check_order(events):
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    ids = [event.event_id for event in events]
    assert len(set(ids)) == len(ids), f"Ids repeat: {[it for it in ids if ids.count(it) > 1]}"

    words, deliveries, attempts = defaultdict(str), defaultdict(str), defaultdict(int)
    succeeded = set()
    for event in events:
        task = (event.step_id, event.item)
        if event.type == "run_resumed":
            for stale in [each for each in {*words, *succeeded} if each[0] in event.stale]:
                words.pop(stale, None)
                succeeded.discard(stale)
            if event.stale or event.outdated:  # A pipeline that had succeeded starts over.
                words[None, ()] += "|"
            for decided in [each for each in words if each[0] in event.rerun + event.assume_done]:
                words[decided] += "|" * bool(words[decided])  # So may a step, on a decision.
        elif event.type == "attempt_started":
            attempts[task] += 1
            assert event.attempt == attempts[task], f"{event} breaks the count"
            assert task not in succeeded, f"{event} repeats a success"
        elif event.type == "attempt_succeeded":
            succeeded.add(task)
        elif event.type == "output_refused" or getattr(event, "errors", None):
            succeeded.discard(task)

        if isinstance(event, CallbackEvent) and event.type.startswith("callback_"):
            deliveries[event.delivery_id] += event.type.removeprefix("callback_") + " "
        if event.type == "callback_scheduled":
            words[task] += LETTERS[event.hook]
        elif event.hook is None:
            words[task] += LETTERS.get(event.type, "")
        if words[task].endswith(("E", "N")):
            word = words.pop(task)
            parts = word.split("|")
            tails = ("".join(parts[start:]) for start in range(len(parts)))
            order = STEP if event.step_id else PIPELINE
            assert any(map(order.fullmatch, tails)), f"{task} went {word}"
        if event.type == "run_finished":
            assert not any(words.values()), f"The run finished before {dict(words)}"

    for delivery_id, word in deliveries.items():
        assert CALLBACK.fullmatch(word), f"{delivery_id} went {word}"
