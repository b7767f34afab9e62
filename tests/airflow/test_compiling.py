import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tailrace import Profile, ValidationError, callback, node
from tailrace.airflow.source import statement
from tailrace.cli import main

ROOT = Path(__file__).parents[2]
TAKINGS, CUSTOMERS = ROOT / "tests/specs/takings.yaml", ROOT / "examples/customers/pipeline.py"
AIRFLOW = Profile(orchestrator="airflow")


@pytest.fixture(autouse=True)
def _own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])


def compile_(target, *options):
    return CliRunner().invoke(main, ["compile", "airflow", str(target), "-o", "dags", *options])


def compiled(target, *options):
    if isinstance(target, dict):
        Path("spec.yaml").write_text(yaml.safe_dump({"dag": {"dag_id": "d"}, **target}))
        target = "spec.yaml"
    result = compile_(target, *options)
    assert result.exit_code == 0, result.output
    return Path(result.stdout.removeprefix("Wrote ").strip()).read_text(encoding="utf-8")


def aliases(statements):
    imports = (each for each in statements if isinstance(each, ast.ImportFrom))
    return {name.asname: each.module for each in imports for name in each.names if name.asname}


def empty(task_id):
    return {"task_id": task_id, "operator": "EmptyOperator"}


def test_shared_callables_are_imported_at_the_top_and_the_others_inside_the_dag():
    module = ast.parse(compiled(TAKINGS))
    assert set(aliases(module.body)) == {
        f"callable_{name}"
        for name in ("running_late", "log_retry", "notify_failure", "notify_success")
    }
    assert aliases(module.body[-1].body) == {
        "callable_wake_someone": "acme.finance.alerts.pager",
        "callable_columns_check": "acme.finance.checks.columns",
        "callable_rows_check": "acme.finance.checks.rows",
        "callable_to_dollars": "acme.finance.currency",
        "callable_last_working_day": "acme.finance.scheduling.lookback",
    }


def test_paths_that_run_together_still_get_aliases_of_their_own():
    paths = ["a.b_c", "a_b.c", "a.b.c", "x.c", "x.b_c"]
    tasks = [
        {"task_id": f"callable_{n}", "operator": "PythonOperator", "python_callable": path}
        for n, path in zip(("c", "b_c", "x_c", "a_b_c", "e"), paths, strict=True)
    ]
    body = ast.parse(compiled({"tasks": tasks})).body[-1].body
    variables = {each.targets[0].id for each in body if isinstance(each, ast.Assign)}
    assert len(variables | set(aliases(body))) == 10


def test_the_same_bytes_come_out_of_every_process():
    for seed in "12":
        command = [sys.executable, "-m", "tailrace", "compile", "airflow", TAKINGS, "-o", seed]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    assert Path("1/shop_takings.py").read_bytes() == Path("2/shop_takings.py").read_bytes()


@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(-1e30, 1e30)
        | st.text("\\'\"\n\r\0#{é\u202e"),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    )
)
def test_any_value_comes_back_from_its_literal(value):
    assert ast.literal_eval("\n".join(statement("", value))) == value


def test_spec_text_ends_up_only_inside_literals():
    text = '"""\')\nimport evil  # \\'
    task = {"task_id": "a", "operator": "BashOperator", "bash_command": text, "env": {text: text}}
    group = {"group_id": "g", "tooltip": text, "tasks": [task]}
    spec = {"metadata": {"title": text, "owner": text}, "tasks": [group]}
    source = compiled(spec | {"dag": {"dag_id": "d", "description": text, "tags": [text]}})
    constants = [each.value for each in ast.walk(ast.parse(source)) if type(each) is ast.Constant]
    assert constants.count(text) == source.count("evil") == 9


def test_ids_that_python_would_trip_over_become_plain_variables():
    ids = ["class", "1st", "dag", "a-b", "a.b", "EmptyOperator", "größe", "timedelta"]
    wide = f"[{', '.join(ids[:4])}] >> [{', '.join(ids[4:])}]"
    body = ast.parse(compiled({"tasks": [*map(empty, ids)], "dependencies": [wide]})).body[-1].body
    variables = [each.targets[0].id for each in body if isinstance(each, ast.Assign)]
    assert len({*variables, "dag", "EmptyOperator", "timedelta"}) == len(ids) + 3
    links = [each.value for each in body if isinstance(each, ast.Expr)]
    assert [link.left.id for link in links] == variables[:4]  # Python has no list >> list.
    assert all([name.id for name in link.right.elts] == variables[4:] for link in links)


def test_users_register_operators_in_a_file_that_specs_share():
    entry = {"path": "acme.ops.Notify", "required": ["text"], "optional": [], "callables": ["when"]}
    Path("operators.yaml").write_text(yaml.safe_dump({"Notify": entry, "Open": "other.Notify"}))
    tasks = [
        {"task_id": "a", "operator": "Notify", "text": "hi", "when": "acme.rules.weekday"},
        {"task_id": "b", "operator": "Open", "anything": [1]},
    ]
    spec = {"operators": "operators.yaml", "tasks": tasks}
    source = compiled(spec)
    assert 'a = Notify(task_id="a", text="hi", when=callable_weekday)' in source
    assert 'b = Notify_2(task_id="b", anything=[1])' in source

    Path("strict.toml").write_text('allowed_imports = ["acme"]')
    assert "does not allow other" in compile_("spec.yaml", "--profile", "strict.toml").output

    tasks[0]["txet"], tasks[1]["x=print()"] = tasks[0].pop("text"), 1
    Path("spec.yaml").write_text(yaml.safe_dump({"dag": {"dag_id": "d"}, **spec}))
    refused = compile_("spec.yaml")
    assert refused.exit_code == 2
    assert "Did you mean 'text'?" in refused.output
    assert "has no key 'x=print()'" in refused.output


def test_a_file_that_someone_else_wrote_is_left_alone():
    assert compiled(TAKINGS) == compiled(TAKINGS)
    Path("dags/shop_takings.py").write_text("# Mine.")
    assert "did not write it" in compile_(TAKINGS).output
    assert Path("dags/shop_takings.py").read_text() == "# Mine."


def test_a_pipeline_gets_a_task_for_each_step_between_a_first_and_a_last():
    body = ast.parse(compiled(CUSTOMERS, "--state", "/shared/state")).body[-1].body
    tasks = [each.value.keywords[0].value.value for each in body if isinstance(each, ast.Assign)]
    assert tasks == ["pipeline_start", "raw", "normalized", "curated", "quarantine", "pipeline_end"]


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ((), "that all workers share"),
        (("--state", "relative"), "that all workers share"),
        (("--state", "/s", "--schedule", "daily"), "cron expression"),
        (("--state", "/s", "--dag-id", "../x"), "cannot be a DAG's id"),
        (("--state", "/s", "--param", "day=1"), "no param 'day'"),
    ],
)
def test_compiling_a_pipeline_refuses_what_could_not_run(options, part):
    result = compile_(CUSTOMERS, *options)
    assert (result.exit_code, Path("dags").exists()) == (2, False)
    assert part in result.output


def nothing(context=None):
    pass


def test_planning_names_the_hook_of_a_mandatory_callback_that_airflow_cannot_keep():
    flow = node(nothing).named("f", callbacks={"on_cancel": nothing})
    assert flow.validate(Profile()).valid
    with pytest.raises(ValidationError, match="cannot call on_cancel"):
        flow.plan(AIRFLOW)
    optional = node(nothing).named("f", callbacks={"on_cancel": callback(nothing, policy="warn")})
    assert [(each.severity, each.hook) for each in optional.plan(AIRFLOW).diagnostics] == [
        ("warning", "on_cancel")
    ]


def test_planning_refuses_what_needs_one_process():
    shared = node(region="r")(nothing)
    profile = AIRFLOW.replace(execution={"fail_fast": True, "run_timeout_seconds": 5})
    report = str((shared >> shared).validate(profile))
    assert all(part in report for part in ("fail_fast", "run_timeout_seconds", "share a region"))


def test_workers_get_a_profile_that_sets_only_its_log():
    Path("only_logged.py").write_text(
        "from tailrace import *\nflow = node(lambda: 1).named('f')\n"
        "shared = Profile(state='/shared', log='postgresql://me:hunter2@db.example.com/runs')"
    )
    source = compiled("only_logged.py")
    assert 'profile="only_logged:shared"' in source
    assert "hunter2" not in source


def test_a_shared_log_and_bucket_do_without_a_shared_folder():
    Path("cloud.toml").write_text(
        'log = "postgresql://db.example.com/runs"\ncheckpoints = "s3://bucket/runs"'
    )
    Path("no_folder.py").write_text("from tailrace import *\nflow = node(lambda: 1).named('f')")
    assert "state=None" in compiled("no_folder.py", "--profile", "cloud.toml")
