"""Bad input gets what, where and what to do, and no traceback from our internals."""

from pathlib import Path
from uuid import uuid4

import pytest


def assert_explains(result, *facts):
    for fact in facts:
        assert fact in result.output
    for internal in ("Traceback", "runtime/tailrace/", "site-packages", "importlib"):
        assert internal not in result.output


def test_a_missing_file_leaves_earlier_output_untouched(tailrace, customers):
    tailrace("run", "pipeline.py")
    earlier = Path("out/curated.parquet").read_bytes()
    Path("customers.csv").rename("customer.csv")

    result = tailrace("run", "pipeline.py", status=1)

    assert_explains(result, "step 'raw'", "customers.csv", "Did you mean 'customer.csv'?")
    assert Path("out/curated.parquet").read_bytes() == earlier


def test_a_missing_column(tailrace, customers):
    data = Path("customers.csv")
    data.write_bytes(data.read_bytes().replace(b"email", b"mail", 1))

    result = tailrace("run", "pipeline.py", status=1)

    assert_explains(result, "customers.csv lacks the column 'email'", "give it an Alias")


@pytest.mark.parametrize("command", ["run", "validate", "plan"])
@pytest.mark.parametrize(
    ("old", "new", "facts"),
    [
        ("(context: RetryContext)", "(context: RetryContext, extra)", ["announce_retry", "extra"]),
        ("(context: RetryContext)", "(context: InvalidDataContext)", ["on_retry", "RetryContext"]),
        ("input=normalized.result", "input=raw.valid", ["curated", "full_name"]),
        ("    execution=", "    executoin=", ["'executoin'", "Did you mean 'execution'?"]),
        ('"maximum_attempts"', '"max_attempts"', ["Did you mean 'maximum_attempts'?"]),
        ("import polars as pl", "import polars as", ["SyntaxError"]),
        ("import polars as pl", "import polarz", ["No module named 'polarz'"]),
        ("import polars as pl", "raise SystemExit(0)", ["__main__"]),
        ("    last_name: str", "    last_name: dict", ["last_name"]),
    ],
)
def test_a_mistake_in_the_code_is_located(tailrace, customers, command, old, new, facts):
    customers(old, new)

    assert_explains(tailrace(command, "pipeline.py", status=2), "pipeline.py", *facts)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "fact"),
    [
        ("run nowhere.py", "There is no file nowhere.py"),
        ("run .", "neither a module nor a Python file"),
        ("validate .p:x", "neither a module nor a Python file"),
        ("run nowhere", "There is no module 'nowhere'"),
        ("run jobs.py:biling", "Did you mean 'billing'?"),
        ("run jobs.py --param dya=1", "Did you mean 'day'?"),
        ("run jobs.py --param day", "NAME=VALUE"),
        ("run jobs.py --param day=1 --param day=2", "given twice"),
        ("run jobs.py --input text", "needs quotes"),
        ("run jobs.py --rerun chrage", "Did you mean 'charge'?"),
        ("run jobs.py --state jobs.py", "cannot be used"),
        ("run jobs.py --log mysql://db", "postgresql://"),
        ("run jobs.py --profile none.toml", "none.toml cannot be read"),
        ("runs --since soon", "such as 90m"),
        ("replay none.jsonl", "none.jsonl cannot be read"),
        ("replay jobs.py", "not an exported event"),
        ("init --sample jobs.py", ".csv"),
        ("init jobs.py/new", "jobs.py"),
        *((name, "There is no log") for name in ("runs", "show", "events", "prune")),
        *((f"{name} jan", "There is no log") for name in ("resume", "cancel", "replay")),
    ],
)
def test_a_mistake_in_the_arguments_is_explained(tailrace, arguments, fact):
    assert_explains(tailrace(*arguments.split(), status=2), fact)
    assert not Path("calls").exists()


def test_validate_lists_every_problem_and_plan_every_step(tailrace, customers):
    assert tailrace("validate", "pipeline.py").stdout == "Customers is valid.\n"
    planned = tailrace("plan", "pipeline.py", "--html", "plan.html", "--mermaid", "plan.mmd")
    assert "on_retry: announce_retry" in planned.stdout
    assert all("normalized" in Path(name).read_text() for name in ("plan.html", "plan.mmd"))
    assert {step["id"] for step in tailrace.json("plan", "pipeline.py")} == {
        *("raw", "normalized", "curated", "quarantine", "Customers")
    }

    customers('asset="curated"', 'asset="curate"')
    customers("on_retry=", "on_retyr=")

    problems = tailrace.json("validate", "pipeline.py", status=2)
    assert {problem["step_id"] for problem in problems} == {"normalized", "curated"}
    assert not Path(".tailrace").exists()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:{}@127.0.0.1:1/db",
        "postgresql://me:a/b {}@127.0.0.1:1/db",
        "postgresql://127.0.0.1:1/db?password={}&user=me",
    ],
)
@pytest.mark.parametrize(
    "command",
    [
        "runs URL",
        "URL",
        "--logURL runs",
        "runs --since URL",
        "run URL",
        "run jobs.py --param URL --input URL",
        "run jobs.py --state URL",
    ],
)
def test_a_mistyped_command_does_not_show_the_password_of_a_log(tailrace, command, url):
    password = uuid4().hex  # One that has been masked once stays so in this process.
    words = (word.replace("URL", url.format(password)) for word in command.split())
    assert password not in tailrace(*words, status=2).output
    assert not [*Path().glob("postgresql*")]


def test_a_command_that_a_message_suggests_finds_the_same_log(tailrace):
    state = f"--state {Path('elsewhere').absolute()}"
    process = tailrace.start_held("jan", *state.split())
    said = tailrace("resume", "jan", *state.split(), status=2).output
    assert f"`tailrace cancel jan {state}`" in said

    Path("declined").touch()
    Path("hold").unlink()
    process.wait()
    said = tailrace("resume", "jan", *state.split(), status=1).output
    assert f"`tailrace resume jan --rerun charge {state}`" in said
