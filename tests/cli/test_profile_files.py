from pathlib import Path

import pytest

PROFILES = {
    "night.toml": 'state = "état"\n[execution]\nmaximum_attempts = 4\n',
    "night.json": '{"state": "état",\n"execution": {"maximum_attempts": 4}}',
    "night.yaml": "state: état\nexecution:\n  maximum_attempts: 4\n",
}


@pytest.mark.parametrize("name", PROFILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_a_profile_that_a_resume_finds_again(tailrace, name, encoding):
    Path(name).write_text(PROFILES[name], encoding=encoding, newline="\r\n")
    Path("broken").touch()
    tailrace("run", "jobs.py", "--profile", name, "--run-id", "jan", status=1)
    Path("broken").unlink()

    tailrace("resume", "jan", "--state", "état")

    started = tailrace.json("events", "--state", "état")[0]
    assert started["profile"] == "night"
    assert started["graph"]["steps"][0]["retry"]["maximum_attempts"] == 4
    assert tailrace("prune", "--profile", name).stdout == "Pruned 1 run.\n"


@pytest.mark.parametrize(
    ("name", "text", "fact"),
    [
        ("p.toml", "[asets]", "Did you mean 'assets'?"),
        ("p.toml", "name = \n", "line 1"),
        ("p.toml", 'name = "caf\xe9"', "not UTF-8"),
        ("p.json", '{"name": "a", "name": "b"}', "'name' is there twice"),
        ("p.json", "[]", "must map names"),
        ("p.yaml", "assets:\n  a: {}\n  a: {}", "'a' is there twice"),
        ("p.yaml", "name: a\npassword: hunter2: x", "line 2"),
        ("p.yaml", "name: !!python/name:os.getcwd ''", "line 1"),
        ("p.yaml", "a: &a [*a]", "with its aliases"),
        ("p.yaml", "1: 2", "must map names"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tailrace, name, text, fact):
    Path(name).write_text(text, encoding="latin-1")

    message = tailrace("run", "jobs.py", "--profile", name, status=2).stderr

    assert name in message and fact in message and "hunter2" not in message


def test_a_secret_reaches_its_provider_and_no_output(tailrace):
    Path("jobs.py").write_text("""if True:
        from tailrace import Resource, node

        def connect(key: str) -> str:
            raise ConnectionError(f"{key} ({len(key)}) was refused")

        @node
        def query(api: Resource[str]) -> None: ...
    """)
    Path("p.toml").write_text(
        '[resources.api]\nprovider = "jobs.connect"\nkey = {secret_env = "API_KEY"}'
    )

    ran = tailrace("run", "jobs.py", "--profile", "p.toml", env={"API_KEY": "m4rk3r"}, status=1)

    assert "*** (6) was refused" in ran.stdout
    for command in (["show"], ["show", "--json"], ["events", "--export", "-"]):
        assert "m4rk3r" not in ran.output + tailrace(*command).output
