"""Whatever happens to a log, the error says what to do, and what was recorded stays."""

import os
from pathlib import Path
from uuid import uuid4

import pytest

from log.helpers import bulky, effects, opened, output, quick
from tailrace import ConfigurationError, LogError, Profile, ReplayError, Runtime, Secret

# Root ignores a file's mode unless it gives up this power.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def replay():
    with Runtime() as runtime:
        return runtime.replay("r")


@pytest.mark.parametrize(
    ("tampering", "seq", "fault"),
    [
        ("UPDATE events SET body = '{{}}' WHERE {seq} = 3", 3, "edited or damaged"),
        ("DELETE FROM events WHERE {seq} = 3", 3, "missing"),
        ("DELETE FROM events WHERE {seq} >= 4", 4, "missing"),
        ("DELETE FROM events WHERE {seq} = 1", 1, "begins with event 2"),
        ("DELETE FROM events", 1, "missing"),
    ],
)
def test_tampering_is_reported_at_its_first_event(store, tampering, seq, fault):
    quick.run(1, run_id="r")
    store.execute(tampering.format(seq=store.seq))
    for use in (replay, lambda: quick.run(1, run_id="r")):
        with pytest.raises(ReplayError, match=fault) as caught:
            use()
        assert caught.value.seq == seq
    assert effects() == ["first", "last"]
    assert quick.run(1, run_id="other").success


@pytest.mark.parametrize("read_only", [False, True])
def test_a_log_from_a_newer_version_is_left_alone(store, read_only):
    quick.run(1, run_id="r")
    store.execute(store.make_newer)
    before = store.execute("SELECT * FROM events")
    with pytest.raises(LogError, match=r"version 99.*Upgrade"):
        opened(read_only=read_only)
    assert store.execute("SELECT * FROM events") == before


def test_a_log_that_has_lost_a_table_is_called_damaged(store):
    quick.run(1, run_id="r")
    store.execute("DROP TABLE events")
    for use in (replay, lambda: quick.run(1)):
        with pytest.raises(LogError, match=r"damaged.*Restore"):
            use()


@pytest.mark.parametrize("start", [0, 4096])
def test_a_damaged_file_is_left_as_it_is(sqlite, start):
    quick.run(1, run_id="r")
    whole = sqlite.path.read_bytes()
    sqlite.path.write_bytes(damaged := whole[:start].ljust(len(whole), b"\xa5"))
    with pytest.raises(LogError, match=r"damaged.*backup"):
        quick.run(1, run_id="r")
    assert sqlite.path.read_bytes() == damaged


def assert_resumes_where_it_stopped():
    done = effects()
    assert 1 < len(done) < 40
    assert len(bulky.run(list(range(40)), run_id="r").value) == 40
    assert effects()[len(done) :] == [str(n) for n in range(len(done) - 1, 40)]


def test_a_full_disk_stops_the_run_where_it_can_resume(sqlite, spawn):
    said = output(spawn("run_bulky(most_bytes=500_000)"))
    assert said.startswith("LogError")
    assert "The disk may be full" in said
    assert_resumes_where_it_stopped()


@pytest.mark.servers
def test_a_server_that_reports_a_full_disk_stops_the_run_where_it_can_resume(postgres):
    opened().thing.close()
    postgres.execute(
        """CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN RAISE disk_full; END';
           CREATE TRIGGER no_room BEFORE INSERT ON events FOR EACH ROW WHEN (NEW.seq > 50)
           EXECUTE FUNCTION refuse()"""
    )
    with pytest.raises(LogError, match="disk is full"):
        bulky.run(list(range(40)), run_id="r")
    postgres.execute("DROP TRIGGER no_room ON events")
    assert_resumes_where_it_stopped()


def test_a_read_only_state_folder_can_be_read_but_takes_no_run(sqlite, spawn):
    quick.run(1, run_id="r")
    paths = [sqlite.path.parent, *sqlite.path.parent.iterdir()]
    for path in paths:
        path.chmod(0o500)
    writer = spawn("quick.run(1)", prefix=AS_A_USER)
    reader = spawn("opened(read_only=True).thing.find('r').status", prefix=AS_A_USER)
    said = output(writer), output(reader)
    for path in paths:
        path.chmod(0o700)
    assert said[0].startswith("LogError")
    assert "Make the folder writable" in said[0]
    assert said[1] == "succeeded"
    assert effects() == ["first", "last"]


def test_a_file_in_the_place_of_the_state_folder_is_explained(sqlite):
    Path(".tailrace").touch()
    with pytest.raises(LogError, match="choose another"):
        quick.run(1)


@pytest.mark.parametrize("state", ["link", "link/state"])
def test_a_state_folder_behind_a_dangling_link_is_explained(state):
    Path("link").symlink_to("unmounted")
    with pytest.raises(LogError, match="link is a link to unmounted, which is not there"):
        quick.run(1, profile=Profile(state=state))
    Path("unmounted").mkdir()
    assert quick.run(1, profile=Profile(state=state)).success


@pytest.mark.servers
def test_a_role_that_may_only_read_can_read_but_takes_no_run(postgres):
    quick.run(1, run_id="r")
    role = f"reader_{uuid4().hex}"
    postgres.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'reader-marker' IN ROLE pg_read_all_data")
    profile = Profile(log=f"postgresql://{role}:reader-marker@{postgres.url.partition('@')[2]}")
    with Runtime(profile) as runtime:
        assert runtime.replay("r").value == 4
        with pytest.raises(LogError, match="a role that may write"):
            runtime.run(quick, 1)


@pytest.mark.servers
@pytest.mark.parametrize("password", ["wrong-marker", "wrong-marker%zz"])
def test_a_wrong_url_is_explained_without_its_password(postgres, password, monkeypatch):
    url = f"postgresql://tailrace:{password}@{postgres.url.partition('@')[2]}"
    monkeypatch.setenv("LOG_URL", url)
    for log in (url, Secret.env("LOG_URL")):
        with pytest.raises((LogError, ConfigurationError), match=r"`log`|percent") as caught:
            quick.run(1, profile=Profile(log=log))
        assert "marker" not in str(caught.value)


def test_a_log_that_is_not_a_postgresql_url_is_refused(monkeypatch):
    with pytest.raises(ConfigurationError, match="starts with postgresql://"):
        Profile(log="log.db")
    monkeypatch.setenv("TAILRACE_LOG", "log.db")
    with pytest.raises(ConfigurationError, match="starts with postgresql://"):
        quick.run(1)
