import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

import pytest
from click.testing import CliRunner

from tailrace import Profile, Runtime, ValidationError, node
from tailrace.cli import main
from tailrace.specs import load_spec
from tailrace.testing import VirtualClock

ROOT = Path(__file__).parents[2]
HOOKS = """
default_args:
  retries: 2
  retry_delay: 300
  on_failure_callback: work.on_failure
  on_retry_callback: work.on_retry
  on_success_callback: work.on_success
"""
CALLBACKS = """
def on_failure(context): seen.append(("failure", context["ti"].try_number, context["ti"].state))
def on_retry(context): seen.append(("retry", context["ti"].try_number, context["ti"].state))
def on_success(context): seen.append(("success", context["ti"].try_number, context["ti"].state))
"""
STEP = "tasks: [{task_id: a, operator: PythonOperator, python_callable: work.step%s}]"


@pytest.fixture(autouse=True)
def clock():
    with VirtualClock(datetime(2026, 3, 2, 9, tzinfo=UTC)).installed() as installed:
        yield installed


def seen():
    return import_module("work").seen


def ends(result):
    return {task.step_id: task.status for task in result.state.tasks.values() if task.step_id}


def bash(spec, command, more="", **options):
    text = f"tasks:\n- task_id: a\n  operator: BashOperator\n  bash_command: {command}\n  {more}"
    return spec(text).run(raise_on_failure=False, **options)


@pytest.mark.parametrize(("failures", "last"), [(2, "success"), (3, "failure")])
def test_any_error_is_retried_and_on_failure_waits_for_the_last(spec, clock, failures, last):
    code = f"def step(ti):\n  if ti.try_number <= {failures}: raise KeyError('a bug')"
    spec(HOOKS + STEP % "", CALLBACKS + code).run(raise_on_failure=False)
    state = last.replace("failure", "failed")
    assert seen() == [("retry", 1, "up_for_retry"), ("retry", 2, "up_for_retry"), (last, 3, state)]
    assert clock.elapsed_seconds == 600


@pytest.mark.parametrize(
    ("base", "end", "calls"),
    [("AirflowFailException", "failed", ["failure"]), ("AirflowSkipException", "skipped", [])],
)
@pytest.mark.parametrize("keyword", ["def", "async def"])
def test_airflows_exceptions_keep_their_meaning(spec, base, end, calls, keyword):
    code = f"class {base}(Exception): ...\nclass Own({base}): ...\n{keyword} step(): raise Own"
    result = spec(HOOKS + STEP % "", CALLBACKS + code).run(raise_on_failure=False)
    assert (ends(result), [call[0] for call in seen()]) == ({"a": end}, calls)


def test_a_tasks_callback_replaces_the_default_and_only_warns_if_it_raises(spec):
    code = "def step(): ...\ndef own(context): raise ValueError"
    result = spec(HOOKS + STEP % ", on_success_callback: work.own", CALLBACKS + code).run()
    assert result.has_warning("PMCALLBACK204")
    assert seen() == []


def test_the_dags_own_callback_gets_the_error_once(spec):
    text = "dag: {dag_id: d, on_failure_callback: work.tell}\n" + STEP % ", retries: 1"
    code = "def step(): raise OSError('gone')\ndef tell(c): "
    code += "seen.append((repr(c['exception']), c['ti'].task_id))"
    spec(text, code).run(raise_on_failure=False)
    assert seen() == [("OSError('gone')", "a")]


def test_plain_op_kwargs_are_among_the_params_and_hide_none(spec):
    text = "dag: {dag_id: d, params: {size: 1}}\n" + STEP % (
        ", op_kwargs: {table: t, size: 2, days: ['{{ ds }}']}"
    )
    spec(text, "def step(**kwargs): seen.extend([kwargs['params'], kwargs['size']])").run()
    assert seen() == [{"table": "t", "size": 1}, 2]


def test_callables_get_the_context_arguments_and_params(spec):
    text = "dag: {dag_id: d, params: {size: 1, name: x}}\n" + STEP % (
        ", op_args: ['{{ macros.ds_add(ds, -1) }}'], op_kwargs: {table: 't_{{ ds_nodash }}'}"
    )
    code = """
    def step(ds, table, execution_date, **context):
        seen.extend([ds, table, execution_date, context["params"], context["dag_run"].conf])
        seen.extend([context["dag"].dag_id, context["task_instance"].task_id, context["run_id"]])
    """
    spec(text, code).run(run_id="r", params={"size": "5", "logical_date": "2026-01-31"})
    day = datetime(2026, 1, 31, tzinfo=UTC)
    given = [{"size": 5, "name": "x"}, {"size": 5}]
    assert seen() == ["2026-01-30", "t_20260131", day, *given, "d", "a", "r"]


@pytest.mark.parametrize(
    ("template", "part"),
    [
        ("{{ var.value.x }}", "'op_args' (spec.yaml:2) cannot be filled in"),
        ("{{ ti.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_bad_template_fails_at_once_and_says_why(spec, template, part):
    loaded = spec(STEP % f", retries: 3, op_args: ['{template}']", "def step(*args): ...")
    (error,) = loaded.run(raise_on_failure=False).errors
    assert part in error.message
    assert error.attempt == 1


@pytest.mark.parametrize("given", ["31/01/2026", "2026-02-30", "", "0001-01-01T00:00+01:00"])
def test_a_bad_logical_date_is_a_usage_error_and_starts_no_run(spec, given):
    spec(STEP % "", "def step(): ...")
    ran = CliRunner().invoke(main, ["run", "spec.yaml", "--param", f"logical_date={given}"])
    assert "must be a date such as 2026-01-31" in ran.stderr
    assert ran.exit_code == 2
    assert not CliRunner().invoke(main, ["runs", "--json"]).stdout


@pytest.mark.parametrize(
    ("orders", "skipped"), [(5, {"busy.restock", "busy.thank_staff"}), (500, {"quiet"})]
)
def test_a_branch_skips_all_that_hangs_from_the_other_arm(orders, skipped, capsys):
    result = load_spec(ROOT / "examples/spec/orders.yaml").run(params={"orders": orders})
    assert {task for task, end in ends(result).items() if end == "skipped"} == skipped
    assert f"2026-03-02: {orders} orders" in capsys.readouterr().out
    with Runtime() as runtime:
        assert ends(runtime.replay(result.run_id)) == ends(result)


def test_a_branch_that_names_no_task_fails(spec):
    loaded = spec(STEP.replace("Python", "BranchPython") % "", "def step(): return 'aa'")
    assert "Did you mean 'a'?" in loaded.run(raise_on_failure=False).errors[0].message


def test_a_resume_keeps_finished_tasks_and_their_xcoms_and_cleans_up_again(spec):
    text = """
    x-python: &python {operator: PythonOperator}
    tasks:
      - {task_id: a, python_callable: work.first, <<: *python}
      - {task_id: b, python_callable: work.second, <<: *python}
      - {task_id: c, python_callable: work.tidy, trigger_rule: all_done, <<: *python}
    dependencies: [a >> b >> c]
    """
    code = "def first(): seen.append('a'); return 7\ndef tidy(): seen.append('c')\ndef second(ti): "
    failed = spec(text, code + "1 / 0").run(run_id="r", raise_on_failure=False)
    assert (failed.status, seen()) == ("failed", ["a", "c"])
    spec(text, code + "seen.append(ti.xcom_pull('a'))").run(run_id="r")
    assert seen() == [7, "c"]


def test_the_command_line_resumes_a_killed_spec_without_airflow(spec):
    code = """
    import os, sys
    def step(ti):
        assert "airflow" not in sys.modules
        if ti.try_number == 1:
            os._exit(9)
    """
    spec(STEP % "", code)
    Path("elsewhere").mkdir()
    command = [sys.executable, "-m", "tailrace"]
    assert subprocess.run([*command, "run", "spec.yaml", "--run-id", "r"]).returncode == 9
    resume = [*command, "resume", "r", "--state", "../.tailrace"]
    assert subprocess.run(resume, cwd="elsewhere").returncode == 0


def test_an_operator_that_only_airflow_can_run_is_refused_by_name():
    takings = load_spec(ROOT / "tests/specs/takings.yaml")
    assert takings.validate().valid
    with pytest.raises(ValidationError, match="'stage' uses BigQueryInsertJobOperator"):
        takings.plan()


def test_the_dags_limits_apply_unless_the_profile_has_its_own(spec):
    loaded = spec(
        "dag: {dag_id: d, dagrun_timeout: 60, max_active_tasks: 2}\n"
        "tasks: [{task_id: a, operator: BashOperator, bash_command: exit 1, retries: 5, "
        "retry_delay: 25}]"
    )
    assert loaded.plan(Profile(execution={"max_concurrency": 9})).graph.max_concurrency == 9
    assert loaded.plan().graph.max_concurrency == 2
    assert loaded.run(raise_on_failure=False).has_diagnostic("PMRUN602")


@pytest.mark.parametrize(("status", "end"), [(0, "succeeded"), (99, "skipped"), (3, "failed")])
def test_a_commands_exit_status_decides(spec, status, end):
    assert ends(bash(spec, f"exit {status}")) == {"a": end}


def test_a_script_is_a_template_and_gets_only_its_own_environment(spec, capsys, monkeypatch):
    monkeypatch.setenv("OUTER", "leaked")
    Path("job.sh").write_text('echo "{{ ds }} $INNER$OUTER $AIRFLOW_CTX_TASK_ID"')
    assert bash(spec, "job.sh", "env: {INNER: 007}").success
    assert "[a] 2026-03-02 007 a" in capsys.readouterr().out


def test_a_missing_script_is_refused_at_planning(spec):
    with pytest.raises(ValidationError, match="names a script beside the spec"):
        bash(spec, "absent.sh")


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_a_timeout_ends_the_command(spec, library):
    profile = Profile(execution={"async_library": library})
    more = f"execution_timeout: 0.5\n  cwd: {Path.cwd()}"
    result = bash(spec, "echo $$ > pid; sleep 100 & wait", more, profile=profile)
    assert result.errors[0].timed_out
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def test_a_timeout_does_not_wait_for_a_daemon_that_holds_the_commands_output(spec):
    here = Path.cwd()
    daemon = f"(until [ -e {here}/over ]; do sleep 0.05; done) &"
    try:
        result = bash(
            spec, f"pwd > {here}/scratch; set -m; {daemon} wait", "execution_timeout: 0.5"
        )
        assert result.errors[0].timed_out
        assert not Path(Path("scratch").read_text().strip()).exists()
    finally:
        Path("over").touch()


def sensor(spec, more="", code=None, **options):
    text = f"""
    tasks:
      - {{task_id: wait, operator: ExternalTaskSensor, external_dag_id: up, timeout: 0, {more}}}
    """
    return spec(text, code).run(raise_on_failure=False, **options)


@pytest.fixture
def upstream(spec):
    text = """
    dag: {dag_id: up}
    tasks:
      - {task_id: good, operator: EmptyOperator}
      - {task_id: bad, operator: BashOperator, bash_command: exit 1}
    """
    spec(text, name="up.yaml").run(params={"logical_date": "2026-03-01"}, raise_on_failure=False)


@pytest.mark.parametrize(
    ("more", "end"),
    [
        ("external_task_id: good, execution_delta: 86400", "succeeded"),
        ("external_task_id: good, execution_date_fn: work.day_before", "succeeded"),
        ("external_task_id: good, retries: 3", "AirflowSensorTimeout"),
        ("external_task_id: good, soft_fail: true", "skipped"),
        ("external_task_id: god, execution_delta: 86400", "PermanentError"),
        ("external_task_id: bad, execution_delta: 86400", "AirflowSensorTimeout"),
        ("execution_delta: 86400, failed_states: [failed]", "ExternalTaskFailed"),
        ("execution_delta: 86400, allowed_states: [failed]", "succeeded"),
    ],
)
def test_the_sensor_reads_our_own_log(spec, upstream, more, end):
    code = "def day_before(execution_date, **kwargs): return execution_date.replace(day=1)"
    task = sensor(spec, more, code).state.tasks["wait", ()]
    assert (task.error.type if task.error else task.status, task.attempt) == (end, 1)


def test_progress_blames_a_branch_only_for_what_a_branch_skipped(spec, caplog):
    caplog.set_level("INFO", "tailrace")
    text = """
    tasks:
      - {task_id: wait, operator: ExternalTaskSensor, external_dag_id: up, timeout: 0,
         soft_fail: true}
      - {task_id: use, operator: EmptyOperator}
      - {task_id: fine, operator: EmptyOperator}
      - {task_id: rescue, operator: EmptyOperator, trigger_rule: one_failed}
      - {task_id: tidy, operator: EmptyOperator}
      - {task_id: pick, operator: BranchPythonOperator, python_callable: work.neither}
      - {task_id: left, operator: EmptyOperator}
      - {task_id: beyond, operator: EmptyOperator}
    dependencies: [wait >> use, fine >> rescue >> tidy, pick >> left >> beyond]
    """
    spec(text, "def neither(): return None")
    done = CliRunner().invoke(main, ["run", "spec.yaml"])

    reasons = dict(re.findall(r"(\w+): skipped: (.*)", done.stderr))
    assert reasons == {
        "wait": "it skipped itself",
        "use": "wait skipped itself",
        "rescue": "one_failed is not met",
        "tidy": "rescue was skipped",
        "left": "branch not taken (pick)",
        "beyond": "branch not taken (pick)",
    }
    assert reasons == dict(re.findall(r"(?m)^  (\w+) +skipped +(.*)", done.stdout))
    assert reasons == dict(re.findall(r"step (\w+): skipped: (.*)", caplog.text))
    fields = {it.step_id: it.reason for it in caplog.records if it.event == "step_skipped"}
    assert (fields["wait"], fields["left"]) == ("it skipped itself", "branch_not_taken")
    assert "was not ready after 0 seconds. With soft_fail, that is a skip." in done.stdout


def test_the_sensor_waits_for_a_flow_that_runs_later(spec):
    text = """
    tasks:
      - {task_id: wait, operator: ExternalTaskSensor, external_dag_id: up, poke_interval: 0.01,
         execution_date_fn: work.note}
    """
    waiting = spec(
        text, "import threading\nasked = threading.Event()\ndef note(day): asked.set(); return day"
    )
    waiting.plan()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(copy_context().run, waiting.run)
        assert import_module("work").asked.wait(30)
        node(lambda: None).named("up").run()
        assert future.result().success


def test_tasks_that_share_code_keep_their_own_callbacks_and_limits(spec):
    text = """
    default_args: {on_success_callback: work.usual}
    tasks:
      - {task_id: a, operator: EmptyOperator}
      - {task_id: b, operator: EmptyOperator}
      - {task_id: c, operator: EmptyOperator, on_success_callback: work.special}
      - {task_id: d, operator: EmptyOperator, on_success_callback: null, execution_timeout: 5}
      - {task_id: e, operator: EmptyOperator, execution_timeout: null}
    """
    code = """
    def usual(context): seen.append(("usual", context["ti"].task_id))
    def special(context): seen.append(("special", context["ti"].task_id))
    """
    result = spec(text, code).run(Profile(execution={"timeout_seconds": 60}))

    calls = [("special", "c"), ("usual", "a"), ("usual", "b"), ("usual", "e")]
    assert sorted(import_module("work").seen) == calls
    assert [step.timeout_seconds for step in result.state.graph.steps] == [60, 60, 60, 5, None]
