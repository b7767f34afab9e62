"""Compiled DAGs on a real Airflow, which .ci/checks/airflow installs. Google's are only parsed."""

import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path
from typing import get_args

import polars as pl
import pytest
import yaml
from click.testing import CliRunner

from tailrace import Profile, Runtime, loading
from tailrace.cli import main
from tailrace.core.graph import Trigger
from tailrace.specs import load_spec
from tailrace.testing import CallbackRecorder, Faults

pytestmark = pytest.mark.heavy

ROOT = Path(__file__).parents[2]
DEPLOYED = Path(__file__).with_name("deployed.py")
DAY = datetime(2026, 3, 2, tzinfo=UTC)


@pytest.fixture(scope="module")
def dags(tmp_path_factory):
    """The DAGs folder of a fresh Airflow."""
    home = tmp_path_factory.mktemp("airflow")
    folder = home / "dags"
    shutil.copytree(ROOT / "examples/spec/shop", folder / "shop")
    shutil.copy(DEPLOYED, folder)
    (folder / "hurried.py").write_text(
        "import pipeline\nprofile = pipeline.local.replace(execution={'retry_delay_seconds': 0})"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW_HOME", str(home))
        patch.setenv("AIRFLOW__CORE__LOAD_EXAMPLES", "False")
        patch.setenv("AIRFLOW__USAGE_DATA_COLLECTION__ENABLED", "False")
        patch.syspath_prepend(folder)
        patch.syspath_prepend(ROOT / "examples/customers")
        subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True, timeout=100)
        yield folder


@pytest.fixture
def deploy(dags):
    written = []

    def compiled(target, *options):
        result = CliRunner().invoke(main, ["compile", "airflow", str(target), "-o", dags, *options])
        assert result.exit_code == 0, result.output
        written.append(Path(result.stdout.removeprefix("Wrote ").strip()))
        bag = import_module("airflow.dag_processing.dagbag").DagBag(written[-1])
        assert not bag.import_errors
        (dag,) = bag.dags.values()
        return dag

    yield compiled
    for file in written:  # Each `dag.test()` parses the whole folder.
        file.unlink(missing_ok=True)


@pytest.fixture
def calls(dags):
    noted = import_module("deployed").CALLS
    noted.clear()
    return noted


def states(dag_run):
    return {each.task_id: each.state for each in dag_run.get_task_instances()}


def local_states(result):
    names = {"branch_not_taken": "skipped", "succeeded": "success"}
    ends = {
        task.step_id: task.skip[0] if task.status == "skipped" else task.status
        for task in result.state.tasks.values()
        if task.step_id
    }
    return {task_id: names.get(end, end) for task_id, end in ends.items()}


def spec_file(dag_id, tasks, dependencies, **sections):
    spec = {"dag": {"dag_id": dag_id}, "tasks": tasks, "dependencies": dependencies, **sections}
    Path("spec.yaml").write_text(yaml.safe_dump(spec))
    return Path("spec.yaml")


def python(task_id, function, **settings):
    operator = "BranchPythonOperator" if function == "pick" else "PythonOperator"
    return {
        "task_id": task_id,
        "operator": operator,
        "python_callable": f"deployed.{function}",
        **settings,
    }


def test_a_spec_with_every_kind_of_callable_parses_with_the_google_provider(dags, deploy):
    spec = ROOT / "tests/specs/takings.yaml"
    for reference in load_spec(spec).checked().references():
        *packages, module, name = reference.path.split(".")
        file = dags.joinpath(*packages, f"{module}.py")
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a") as code:
            code.write(f"def {name}(*args): global GIVEN; GIVEN = args\n")
    dag = deploy(spec)

    assert [task.task_id for task in dag.topological_sort()][:3] == [
        "start",
        "wait_for_tills",
        "check_columns",
    ]
    assert (dag.dagrun_timeout, dag.timezone.name) == (timedelta(hours=2), "America/New_York")
    stage, publish = dag.get_task("stage"), dag.get_task("publish")
    assert stage.configuration["query"] == {"query": "sql/stage.sql", "useLegacySql": False}
    assert (stage.project_id, stage.location, stage.retries) == ("example-warehouse", "US", 2)
    assert [each.__name__ for each in stage.on_failure_callback] == ["notify_failure"]
    assert [each.__name__ for each in publish.on_failure_callback] == ["wake_someone"]
    assert dag.get_task("wait_for_tills").execution_date_fn.__name__ == "last_working_day"
    checks = (dag.get_task(name).python_callable for name in ("check_columns", "check_rows"))
    assert [each.__module__.rpartition(".")[2] for each in checks] == ["columns", "rows"]

    (alert,) = dag.deadline
    assert alert.interval == timedelta(hours=2)
    # `dag.test()` watches no deadlines, so this is what a worker does when one is missed.
    worker = import_module("airflow.sdk.execution_time.callback_supervisor")
    log = import_module("structlog").get_logger()
    done = worker.execute_callback(
        alert.callback.path, {"context": {}}, "shop_takings.py", dags, log
    )
    assert done == (True, None)
    given = import_module("acme.finance.alerts.sla").GIVEN
    assert (given[0].dag_id, len(given)) == ("shop_takings", 5)


@pytest.mark.parametrize("orders", [5, 500])
def test_the_example_spec_takes_the_same_branch(deploy, orders):
    spec = ROOT / "examples/spec/orders.yaml"
    dag_run = deploy(spec).test(run_conf={"orders": orders})
    assert dag_run.state == "success"
    assert states(dag_run) == local_states(load_spec(spec).run(params={"orders": orders}))


def test_spec_callbacks_and_callables_are_told_the_same(deploy, calls):
    hooks = {f"on_{end}_callback": f"deployed.on_{end}" for end in ("failure", "retry", "success")}
    spec = spec_file(
        "told",
        [
            python("flaky", "fail_first", op_args=[1], op_kwargs={"day": "{{ ds }}"}),
            {
                "task_id": "shell",
                "operator": "BashOperator",
                "bash_command": "echo one; echo {{ ti.xcom_pull('flaky') }} {{ ts }}",
                "on_success_callback": ["deployed.fail", "deployed.on_success"],
            },
            python("reads", "read_xcoms", op_kwargs={"table": {"a": [1]}, "day": "{{ ds }}"}),
            python("broken", "fail_first", op_args=[9]),
            python("fatal", "give_up", trigger_rule="all_done"),
            {"task_id": "never", "operator": "EmptyOperator"},
        ],
        ["flaky >> shell >> reads >> broken >> fatal >> never"],
        default_args={"retries": 1, "retry_delay": 0, **hooks},
    )
    dag_run = deploy(spec).test(logical_date=DAY)
    on_airflow = calls[:]
    calls.clear()
    result = load_spec(spec).run(params={"logical_date": DAY}, raise_on_failure=False)
    assert calls == on_airflow
    assert {"table": {"a": [1]}} in calls
    assert ("on_failure", "broken", 2, "ValueError") in calls
    assert states(dag_run) == local_states(result)


def test_trigger_rules_and_branches_end_every_task_the_same_way(deploy):
    tasks = [
        python("good", "pick", op_kwargs={"choice": ["chosen"]}),
        python("chosen", "read_xcoms"),
        {"task_id": "joined", "operator": "EmptyOperator", "trigger_rule": "all_done"},
        {"task_id": "passed", "operator": "EmptyOperator", "trigger_rule": "all_done"},
        {"task_id": "skips", "operator": "BashOperator", "bash_command": "exit 99"},
        python("fails", "fail"),
    ]
    dependencies = ["good >> [chosen, joined, passed]", "chosen >> joined"]
    mixes = ["chosen", "skips", "fails", "chosen, skips", "chosen, fails", "skips, fails"]
    for rule in get_args(Trigger):
        for mix in mixes:
            task_id = f"{rule}.{mix.replace(', ', '-')}"
            tasks.append({"task_id": task_id, "operator": "EmptyOperator", "trigger_rule": rule})
            dependencies.append(f"[{mix}] >> {task_id}")
    spec = spec_file("rules", tasks, dependencies)
    result = load_spec(spec).run(raise_on_failure=False)
    assert local_states(result) == states(deploy(spec).test())


def outputs():
    files = sorted(Path("out").rglob("*.parquet"))
    rows = [pl.read_parquet(file).to_dicts() for file in files]
    shutil.rmtree("out")
    return rows


@pytest.mark.parametrize(("failures", "end"), [(1, "success"), (3, "failed")])
def test_customers_gives_the_same_outputs_and_callbacks(deploy, failures, end):
    state = str(Path("shared").absolute())
    dag = deploy("pipeline:Customers", "--profile", "hurried:profile", "--state", state)
    with Faults() as faults, CallbackRecorder() as on_airflow:
        faults.fail("normalized", times=failures)
        dag_run = dag.test()
    published = outputs()

    with Faults() as faults, CallbackRecorder() as locally:
        faults.fail("normalized", times=failures)
        loading.load_target("pipeline:Customers").run(
            loading.load_profile("hurried:profile"),
            run_id=f"Customers/{dag_run.run_id}",
            raise_on_failure=False,
        )
    assert dag_run.state == end
    assert on_airflow.calls == locally.calls  # With their event ids.
    assert on_airflow.was_awaited("on_failure")
    assert published == outputs()
    assert len(published) == (2 if end == "success" else 1)
    assert {each.try_number for each in dag_run.get_task_instances()} <= {0, 1}


def test_a_flow_takes_its_input_and_params_and_skips_the_other_branch(deploy):
    state = str(Path("shared").absolute())
    options = ("--profile", "deployed:plain", "--state", state, "--param", "day={{ ds }}")
    dag_run = deploy("deployed:stamped", *options).test(logical_date=DAY, run_conf={"input": 3})
    assert dag_run.state == "success"
    assert [task for task, state in states(dag_run).items() if state == "skipped"] == ["halve"]
    with Runtime(Profile(state=state)) as runtime:
        assert runtime.replay(f"stamped/{dag_run.run_id}/last").value == (DAY.date(), 10)


def in_a_worker(dag, task_id, max_tries=5):
    """Run a task's callable in a process of its own, which it is free to end."""
    code = f"""
import runpy, types
dag = runpy.run_path({dag.fileloc!r})["dag"]
dag.get_task({task_id!r}).python_callable(
    dag=dag,
    run_id="one",
    dag_run=types.SimpleNamespace(conf={{}}),
    ti=types.SimpleNamespace(max_tries={max_tries}),
)"""
    environment = os.environ | {"PYTHONPATH": str(Path(dag.fileloc).parent)}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=60
    )


def test_a_retry_only_resumes_and_clearing_a_task_tries_it_afresh(deploy):
    state = str(Path("shared").absolute())
    dag = deploy("deployed:fragile", "--profile", "deployed:plain", "--state", state)
    assert in_a_worker(dag, "dies_then_fails").returncode == 9
    for _ in range(2):
        assert "AirflowFailException" in in_a_worker(dag, "dies_then_fails").stderr
        assert Path("attempts").read_text() == "12"
    assert in_a_worker(dag, "dies_then_fails", max_tries=8).returncode == 0
    assert Path("attempts").read_text() == "123"
