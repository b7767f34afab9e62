import json
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from tailrace import ConfigurationError, Profile, ValidationError
from tailrace.cli import main
from tailrace.specs import json_schema, load_spec

ROOT = Path(__file__).parents[2]
TAKINGS, ORDERS = ROOT / "tests/specs/takings.yaml", ROOT / "examples/spec/orders.yaml"
EMPTY = "{task_id: a, operator: EmptyOperator}"
PYTHON = "tasks: [{task_id: a, operator: PythonOperator, python_callable: %s}]"


def found(report):
    return [(each.source, f"{each.message} {each.remedy}") for each in report.diagnostics]


def test_every_mistake_is_reported_at_once_with_its_line_and_a_suggestion(spec):
    report = spec(
        """
        default_args:
          retrys: 2
        tasks:
          - task_id: load
            operator: PythonOperator
            python_callable: load_rows
          - task_id: load
            operator: EmptyOperator
          - task_id: shell
            operator: BashOprator
          - task_id: end
            operator: EmptyOperator
            retries: 1
            retries: 2
        dependencies:
          - load >> shel
          - load >> end
          - end >> load
        """
    ).validate()
    expected = [
        (3, "no key 'retrys'. Did you mean 'retries'?"),
        (7, "It must be a dotted path"),
        (8, "'load' is used twice, first at spec.yaml:5"),
        (11, "Did you mean 'BashOperator'?"),
        (15, "'retries' is given twice, first at spec.yaml:14"),
        (17, "Did you mean 'shell'?"),
        (19, "in a cycle: load >> end >> load"),
    ]
    for (source, text), (line, part) in zip(found(report), expected, strict=True):
        assert source == f"spec.yaml:{line}"
        assert part in text


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("tasks: []", "has no tasks"),
        ("tasks: [a]", "A task must be a mapping"),
        ("tasks: {a: b}", "must be a list"),
        ("tasks: [{operator: EmptyOperator}]", "needs the key 'task_id'"),
        ("tasks: [{task_id: a}]", "needs the key 'operator'"),
        ("tasks: [{task_id: a b, operator: EmptyOperator}]", "letters, digits"),
        ('tasks: [{task_id: "a\\n", operator: EmptyOperator}]', "letters, digits"),
        ("tasks: [{task_id: a, operator: BigQueryInsertJobOperator}]", "either 'sql' or"),
        (PYTHON % "os.class", "keyword of Python"),
        (PYTHON % '"os.getcwd; import sys"', "dotted path"),
        (PYTHON % '"${VAR__NAME__VAR}"', "no variable 'NAME'"),
        (PYTHON % "!!python/name:os.getcwd ''", "cannot be used here"),
        (f"tasks: [{EMPTY}]\ndependencies: [a -> a]", "cannot be understood"),
        (f"tasks: [{EMPTY}]\ndependencies:\n- [a, a] >> a", "not well-formed YAML"),
        (f"tasks: [{EMPTY}]\ndependencies: [a >> a]", "cycle: a >> a"),
        (f"tasks: [{{group_id: g, tasks: [{EMPTY}]}}]\ndependencies: [g >> a]", "mean 'g.a'"),
        (f"tasks: [{EMPTY}]\ndefault_args: {{retry_delay: 5m}}", "a number of seconds"),
        (f"tasks: [{EMPTY}]\ndefault_args: {{trigger_rule: al_done}}", "mean 'all_done'"),
        (f"tasks: [{EMPTY}]\ndependences: []", "mean 'dependencies'"),
        (f"tasks: [{EMPTY}]\noperators: missing.yaml", "cannot be read"),
        (f"tasks: [{EMPTY}]\noperators: {{BashOperator: a.B}}", "is built in"),
        ("dag: {dag_id: ../up}", "letters, digits"),
        ("dag: {dag_id: d, timezone: Europe/Lisbn}", "mean 'Europe/Lisbon'"),
        ("dag: {dag_id: d, start_date: 2026-02-30}", "is not a date"),
        ("dag: {dag_id: d, start_date: 01/02/2026}", "such as 2026-01-31"),
        ("dag: {dag_id: d, schedule: daily}", "a preset such as '@daily'"),
        ("dag: {dag_id: d, sla_miss_callback: a.b}", "Add 'sla'"),
        ('dag: {dag_id: "\\ud800"}', "half of a character"),
        ('dag: {dag_id: "\\U00110000"}', "no character"),
        ("x-loop: &loop [*loop]", "nested too deeply"),
        pytest.param(f"x-deep:\n{'- ' * 200_000}", "nested too deeply", id="deep"),
    ],
)
def test_a_mistake_is_named(spec, text, part):
    assert any(part in text for _, text in found(spec(text).validate()))


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("tasks: [{operator: EmptyOperator}]", "needs the key 'task_id'"),
        ("tasks: [{taskid: a, operator: EmptyOperator}]", "mean 'task_id'"),
        ("tasks: [{task_id: [a], operator: EmptyOperator}]", "wrong value for 'task_id'"),
        ("tasks: [{task_id: '${VAR__A__VAR}', operator: EmptyOperator}]", "no variable 'A'"),
        ("tasks: [{task_id: a, operator: '${VAR__A__VAR}'}]", "no variable 'A'"),
        ("tasks: [a]", "must be a mapping"),
        ("tasks: {a: b}", "must be a list"),
        (f"taks: [{EMPTY}]", "mean 'tasks'"),
        (PYTHON % '"${VAR__NAME__VAR}"', "no variable 'NAME'"),
        (PYTHON % "!!python/name:os.getcwd ''", "cannot be used here"),
        ("tasks: [{task_id: a, operator: Own}]\noperators: missing.yaml", "cannot be read"),
        (f"tasks: [{EMPTY}]\ndag: 'dag_id: d'", "`dag` must be a mapping"),
        (f"tasks: [{EMPTY}]\ndags: {{dag_id: d}}", "mean 'dag'"),
    ],
)
def test_a_cause_is_reported_without_its_echoes(spec, text, part):
    text = text.replace("tasks: [", "tasks: [{task_id: z, operator: EmptyOperator}, ")
    ((_, reported),) = found(spec(f"{text}\ndependencies: [a >> z]").validate())
    assert part in reported


def test_a_malformed_template_and_dates_out_of_order_are_reported_with_their_lines(spec):
    Path("count.sh").write_text("echo one\necho ${#names[@]}\n")
    report = spec(
        """
        dag:
          dag_id: d
          start_date: 2026-02-01
          end_date: 2025-01-01
        tasks:
          - {task_id: a, operator: BashOperator, bash_command: "echo {{ oops"}
          - {task_id: b, operator: BashOperator, bash_command: count.sh}
          - task_id: c
            operator: PythonOperator
            python_callable: a.b
            doc_md: "{{ is no template here"
            op_kwargs:
              fine: "{% do [] %}{{ var.value.x | ts_nodash }} {% raw %}{{{% endraw %}"
              nested: ["{% if ds %}"]
        """
    ).validate()
    expected = [
        (4, "'end_date' is before 'start_date'"),
        (6, "'bash_command' is malformed: unexpected end of template"),
        (7, "'bash_command' is malformed at its line 2"),
        (14, "'op_kwargs' is malformed"),
    ]
    for (source, text), (line, part) in zip(found(report), expected, strict=True):
        assert source == f"spec.yaml:{line}"
        assert part in text


def test_aliases_cannot_blow_a_spec_up(spec, monkeypatch):
    monkeypatch.setattr("tailrace.specs.document.MOST_VALUES", 1000)
    lines = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    assert "too large" in str(spec("\n".join(["x-0: &a0 x", *lines])).validate())


def test_broken_yaml_is_not_quoted_since_it_may_hold_a_credential(spec):
    assert "hunter2" not in str(spec("variables: {PASSWORD: 'hunter2}").validate())


def test_a_missing_file_is_a_clear_error():
    with pytest.raises(ConfigurationError, match=r"nowhere\.yaml cannot be read"):
        load_spec("nowhere.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_read_the_same(encoding):
    Path("saved.yaml").write_text(ORDERS.read_text(), encoding=encoding, newline="\r\n")
    assert load_spec("saved.yaml").checked().needs == load_spec(ORDERS).checked().needs


def test_values_are_read_as_they_were_meant(spec):
    model = spec(
        """
        metadata: {version: 2.10}
        variables: {VAR__TRIES__VAR: 3, PLACE: "a: [b]", TABLE: "${VAR__PLACE__VAR}.t"}
        x-shared: &shared {operator: PythonOperator, python_callable: a.b, retries: 1}
        tasks:
          - <<: *shared
            task_id: 2026
            retries: ${VAR__TRIES__VAR}
            email_on_retry: no
            op_args: [NO, 0412, 12:30, 2026-01-01, 1.5, "7", null, "${VAR__TABLE__VAR} ${HOME}"]
        """
    ).checked()
    (task,) = model.root.tasks
    assert (model.metadata["version"], task.id) == ("2.10", "2026")
    assert (task.settings["retries"], task.settings["email_on_retry"]) == (3, False)
    texts = ["NO", "0412", "12:30", "2026-01-01"]
    assert task.settings["op_args"] == [*texts, 1.5, "7", None, "a: [b].t ${HOME}"]


def test_arrows_lists_and_groups_link_the_right_tasks(spec):
    model = spec(
        """
        x-empty: &empty {operator: EmptyOperator}
        tasks:
          - {task_id: z, <<: *empty}
          - {task_id: a, <<: *empty}
          - {task_id: b, <<: *empty}
          - operator: TaskGroup
            group_id: g
            tasks:
              - {task_id: a, <<: *empty}
              - {group_id: h, tasks: [{task_id: x, <<: *empty}, {task_id: y, <<: *empty}]}
            dependencies: [a >> h]
        dependencies: ["z << g << [a, b]", "[a, b] >> [g.h.x, z]"]
        """
    ).checked()
    assert list(model.needs.items()) == [
        ("a", []),
        ("b", []),
        ("g.a", ["a", "b"]),
        ("g.h.x", ["g.a", "a", "b"]),
        ("g.h.y", ["g.a"]),
        ("z", ["g.h.x", "g.h.y", "a", "b"]),
    ]


def test_only_the_explicit_check_imports_anything(spec):
    loaded = spec(PYTHON % "work.stepp", "def step(): ...")
    assert CliRunner().invoke(main, ["validate", "spec.yaml"]).exit_code == 0
    assert CliRunner().invoke(main, ["compile", "airflow", "spec.yaml", "-o", "."]).exit_code == 0
    assert "work" not in sys.modules

    assert found(loaded.validate(imports=True)) == [
        ("spec.yaml:2", "work has no function 'stepp'. Did you mean 'step'?")
    ]
    assert CliRunner().invoke(main, ["validate", "spec.yaml", "--imports"]).exit_code == 2


@pytest.mark.parametrize(
    ("path", "code", "part", "valid"),
    [
        ("wrok.tell", "", "no module 'wrok'", False),
        ("work.tell", "import absent_package", "failed with ModuleNotFoundError", False),
        ("work.tell", "raise SystemExit(3)", "failed with SystemExit", False),
        ("work.tell", "async def tell(context): ...", "never await", False),
        ("work.tell", "def tell(dag, tasks): ...", "will fail when it is called", True),
    ],
)
def test_the_import_check_explains_callbacks_that_cannot_work(spec, path, code, part, valid):
    loaded = spec(f"default_args: {{on_failure_callback: {path}}}\ntasks: [{EMPTY}]", code)
    report = loaded.validate(imports=True)
    assert part in str(report)
    assert report.valid == valid


def test_a_profile_restricts_imports_before_any_is_made(spec):
    loaded = spec(PYTHON % "work.step", "def step(): ...")
    strict = Profile(allowed_imports=["wor", "work.inner"])
    assert "does not allow work" in str(loaded.validate(strict, imports=True))
    with pytest.raises(ValidationError, match="does not allow work"):
        loaded.run(strict)
    assert "work" not in sys.modules
    assert loaded.run(Profile(allowed_imports=["work"])).success


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs/spec.schema.json").read_text()) == json_schema()
    assert json.loads(CliRunner().invoke(main, ["schema"]).stdout) == json_schema()


def test_the_schema_takes_good_specs_and_refuses_unknown_keys():
    validator = jsonschema.Draft7Validator(json_schema())
    validator.check_schema(json_schema())
    for path in (ORDERS, TAKINGS):
        document = json.loads(json.dumps(yaml.safe_load(path.read_text()), default=str))
        validator.validate(document)
        document["tasks"][0]["bash_command"] = "true"
        assert not validator.is_valid(document)


@pytest.mark.parametrize("has_libyaml", [True, False])
def test_a_spec_reads_the_same_with_and_without_libyaml(spec, monkeypatch, has_libyaml):
    monkeypatch.setattr(yaml, "__with_libyaml__", has_libyaml)
    text = "dag: {dag_id: d, params: {a: NO, b: 0412, c: 12:30, d: 1.5, e: ~, f: %s}}\ntasks: [%s]"
    for written, meant in (("'7'", "7"), (json.dumps("😀"), "😀")):
        params = spec(text % (written, EMPTY)).checked().dag["params"]
        assert params == {"a": "NO", "b": "0412", "c": "12:30", "d": 1.5, "e": None, "f": meant}
