import html
import re
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from export import scenes
from export.scenes import tailrace
from tailrace import (
    Data,
    Extract,
    Pipeline,
    Profile,
    Runtime,
    Secret,
    TransientError,
    callback,
    load_spec,
    node,
)
from tailrace.core.records import Part
from tailrace.testing import VirtualClock


def section(page, name):
    return re.search(rf'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def boxes(page):
    found = re.findall(r'class="box (\w+)".*?class="title"[^>]*>([^<]*)', page, re.DOTALL)
    return {title: status for status, title in found}


def bars(page):
    found = re.findall(r'class="bar ([\w ]+)" style="left:([\d.]+)%;width:([\d.]+)%', page)
    return [(kind, float(left), float(width)) for kind, left, width in found]


def report(run_id, *options):
    assert tailrace("report", run_id, "-o", "report.html", *options).exit_code == 0
    return Path("report.html").read_text("utf-8")


def test_a_report_says_what_failed_why_which_rows_which_callbacks_and_what_next():
    scenes.failed()
    page = report("nightly")
    verdict = words(section(page, "verdict"))
    assert "curated attempt 3 transient-network no retry: exhausted" in verdict
    assert "ConnectionError: the warehouse refused the connection" in verdict
    assert boxes(page) == {
        **dict.fromkeys(("raw", "normalized", "quarantine"), "succeeded"),
        "curated": "failed",
    }
    rows = words(section(page, "rows"))
    assert "INVALID_CUSTOMER_ID Rows 6, 8 of customers.csv" in rows
    assert "The rejects are in out/quarantine/" in rows
    called = re.findall(r"<code[^>]*>(\w+)", section(page, "callbacks"))
    assert called == ["route_rejects", *["alert_on_write"] * 3, "page"]
    assert not any(cell in page for cell in ("C-17", "Pascal", "2024-02-30"))

    command = re.search(r"tailrace (resume \w+)", verdict)[1]
    assert tailrace(*command.split()).exit_code == 0
    page = report("nightly")
    assert set(boxes(page).values()) == {"succeeded"}
    assert "resumed once" in page
    assert words(section(page, "verdict")) == ""
    assert words(section(page, "setbacks")).count("ConnectionError") == 3


def test_the_timeline_is_to_scale_and_leaves_out_the_hours_before_a_resume():
    errors = [TransientError("busy")] * 3

    @node(maximum_attempts=2, retry_delay_seconds=300, on_retry=lambda context: None)
    def flaky():
        if errors:
            raise errors.pop()

    with VirtualClock().installed() as clock:
        flaky.run(run_id="flaky", raise_on_failure=False)
        clock.advance(timedelta(hours=9).total_seconds())
        flaky.run(run_id="flaky")
    assert bars(report("flaky")) == [
        *(("attempt failed", 0, 0), ("callback succeeded", 0, 0), ("wait succeeded", 0, 50)),
        ("attempt failed", 50, 0),
        *(("attempt failed", 50, 0), ("callback succeeded", 50, 0), ("wait succeeded", 50, 50)),
        ("attempt succeeded", 100, 0),
    ]


def test_a_report_tells_a_live_run_from_a_killed_one_and_asks_for_a_decision():
    with scenes.live_run(idempotent=False):
        page = report("live")
        assert boxes(page) == {"prepare": "succeeded", "charge": "running"}
        assert "tailrace cancel live" in page
    page = report("live")
    assert boxes(page)["charge"] == "interrupted"
    assert "That cut off charge" in words(page)
    assert "tailrace resume live --rerun charge<" in page

    with scenes.process("resume", "live") as resuming:
        assert resuming.wait() == 1
    page = report("live")
    assert "<code>tailrace resume live --assume-done charge</code><button" in page
    assert "<code>tailrace resume live --rerun charge</code><button" in page
    assert [kind for kind, *_ in bars(page)] == ["attempt succeeded", "attempt interrupted"]


def test_the_next_command_names_a_state_folder_that_is_not_the_default():
    Path("shop.py").write_text("from tailrace import node\nshop = node(lambda: 1 / 0, name='a')")
    assert tailrace("run", "shop.py", "--run-id", "it's", "--state", "my state").exit_code == 1
    assert """tailrace resume 'it'"'"'s' --state 'my state'""" in words(
        report("it's", "--state", "my state")
    )


def test_a_failed_callback_is_shown_with_its_policy():
    def chat(context):
        raise OSError("chat is down")

    result = node(lambda: 1, on_success=callback(chat, policy="warn")).run()
    page = result.write_html("report.html").read_text("utf-8")
    assert "on_success chat failed OSError: chat is down warn" in words(section(page, "callbacks"))
    assert "PMCALLBACK204" in section(page, "diagnostics")


def test_a_thousand_steps_fold_around_the_one_that_failed():
    scenes.long_chain()
    page = report("chain")
    assert boxes(page) == {
        **dict.fromkeys(("add", "598 more steps", "add_600"), "succeeded"),
        "add_601": "failed",
        **dict.fromkeys(("add_602", "397 more steps", "add_1000"), "skipped"),
    }
    assert section(page, "timeline").count("<details") == 1001
    drawn = boxes(scenes.wide_fan()._repr_html_())
    assert (drawn["broken"], drawn["994 more steps"], len(drawn)) == ("failed", "succeeded", 7)


def test_among_very_many_items_the_failed_one_is_kept():
    flow = node(lambda item: 1 / (item - 2400), name="divide").each(limit=64)
    page = flow.run([*range(2500)], raise_on_failure=False).write_html("r.html").read_text("utf-8")
    assert "divide[2400] failed" in words(section(page, "timeline"))
    assert "This is 2,000 of 2,502" in page


def test_pages_hold_no_values_or_secrets(monkeypatch):
    monkeypatch.setenv("TOKEN", "marker-secret")

    def leak(value):
        raise ValueError(Secret.env("TOKEN").reveal())

    flow = node(str.upper) >> node(leak)
    profile = Profile(resources={"api": {"provider": lambda password: 1, "password": "marker-pw"}})
    result = flow.run("marker-value", profile, raise_on_failure=False)
    pages = [result.write_html("a.html"), flow.plan(profile).write_html("b.html")]
    assert "ValueError: ***" in pages[0].read_text("utf-8")
    assert not any("marker-" in page.read_text("utf-8").lower() for page in pages)


def test_users_text_stays_text():
    result, plan = scenes.hostile(), scenes.hostile_flow().plan()
    assert tailrace("report", scenes.HOSTILE).exit_code == 0
    (default,) = Path().glob("report-*.html")
    files = [default, plan.write_html("plan.html")]
    for page in (
        *(it.read_text("utf-8") for it in files),
        result._repr_html_(),
        plan._repr_html_(),
    ):
        assert scenes.HOSTILE in html.unescape(page)
        assert not any(markup in page for markup in ("<img", "<script>window", "\x1b", "\u202e"))


def test_a_pruned_run_still_has_a_page():
    node(lambda: 1).run(run_id="old")
    tailrace("prune")
    assert "has been pruned" in report("old")
    with Runtime() as runtime:
        assert "has been pruned" in runtime.replay("old")._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["other"], "There is no run 'other'"), (["one", "-o", "file/page"], "cannot be written")],
)
def test_a_report_that_cannot_be_made_is_explained(arguments, message):
    node(lambda: 1).run(run_id="one")
    Path("file").touch()
    refused = tailrace("report", *arguments)
    assert message in refused.output
    assert refused.exit_code == 2


def test_a_plans_page_documents_each_callback():
    pipeline, profile = scenes.customers()
    plan = pipeline.plan(profile.replace(execution={"callback_timeout_seconds": 30}))
    page = plan.write_html("docs/plan.html", self_contained=True).read_text("utf-8")
    callbacks = re.sub(r":\d+", "", words(section(page, "callbacks")))
    assert (
        "normalized on_failure TransformationFailureContext alert_and_decide customers.py "
        "async notifications FailureAction fail-closed 30 s"
    ) in callbacks
    assert "quarantines: retry_if_network, route_rejects, alert_and_decide." in page
    assert "customer_id int must be greater than 0" in words(section(page, "contracts"))
    assert "masked" in section(page, "security")
    assert [*boxes(page)] == ["raw", "normalized", "curated", "quarantine"]
    assert str(Path.cwd()) not in page
    assert [file.name for file in Path("docs").iterdir()] == ["plan.html"]


def test_a_replay_that_stops_midway_does_not_claim_a_crash():
    node(lambda: 1, name="only").run(run_id="whole")
    with Runtime() as runtime:
        page = runtime.replay("whole", until=2).write_html("midway.html").read_text("utf-8")
    assert boxes(page) == {"only": "unfinished"}
    assert "killed" not in section(page, "verdict")


def test_a_specs_page_points_to_the_spec_and_not_to_our_wrappers():
    shutil.copytree(scenes.EXAMPLE.with_name("spec"), ".", dirs_exist_ok=True)
    page = load_spec("orders.yaml").plan().write_html("plan.html").read_text("utf-8")
    assert "BranchPythonOperator orders.yaml:" in words(section(page, "steps"))
    assert "wiring.py" not in page


def test_rejects_that_nothing_stored_come_with_a_way_to_read_them():
    class Reading(Data):
        level: int

    class Readings(Pipeline):
        raw: Extract[Reading] = Extract(asset="raw", max_invalid_fraction=0.1)

    Path("raw.csv").write_text("level\n1\n" + "high\n" * 15)
    profile = Profile(assets={"raw": {"plugin": "csv", "path": "raw.csv"}})
    Readings.run(profile, run_id="levels", raise_on_failure=False)
    rows = words(section(report("levels"), "rows"))
    assert "Rows 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14 of raw.csv, and 3 more" in rows
    assert "The gate invalid_fraction failed" in rows
    with Runtime(profile) as runtime:
        code = rows.partition("To read them: Runtime(profile)")[2]
        assert eval(f"runtime{code}", {"runtime": runtime}).height == 15


def test_a_specs_skips_are_not_blamed_on_a_branch_that_it_lacks():
    Path("spec.yaml").write_text("""
dag: {dag_id: d}
tasks:
  - {task_id: quits, operator: BashOperator, bash_command: exit 99}
  - {task_id: follows, operator: EmptyOperator}
  - {task_id: rescues, operator: EmptyOperator, trigger_rule: one_failed}
dependencies: ["quits >> [follows, rescues]"]
""")
    load_spec("spec.yaml").run(run_id="r")

    for text in (words(report("r")), tailrace("show", "r").output):
        assert "it skipped itself" in text and "quits skipped itself" in text
        assert "one_failed is not met" in text
        assert "branch not taken" not in text


def test_a_child_run_tells_its_own_step_from_those_of_other_parts():
    flow = node(abs) >> node(str)
    first, second = (step.id for step in flow.plan().graph.steps)
    with Runtime() as runtime:
        for part in (Part("r", "first"), Part("r", "step", first), Part("r", "step", second)):
            runtime.run(flow, -1, part=part)

    assert 'id="graph"' not in report("r/first")
    assert "another part" not in report(f"r/step/{first}")
    assert section(report(part.run_id), "timeline").count("in another part of run r.") == 1
    lines = tailrace("show", part.run_id).output.splitlines()
    assert [line.split()[0] for line in lines if "in another part" in line] == [first]
