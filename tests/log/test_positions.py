import pytest

from log.helpers import opened, output, quick
from tailrace import Profile, Runtime
from tailrace.log import Move, Position, PositionMoved, SqliteLog

pytestmark = pytest.mark.usefixtures("store")


def test_positions_are_kept_listed_and_deleted():
    text = "{\"ü\": 'x'}\n\\"
    with opened() as log:
        assert log.position("p", "a") is None
        log.move(Move("q", "a", None, ""), Move("p", "a", None, text), Move("p", "Z", None, "1"))
    with opened() as log:
        assert (log.position("p", "a"), log.position("q", "a")) == (text, "")
        assert log.positions("p") == [Position("p", "Z", "1"), Position("p", "a", text)]
        log.delete_position("p", "a")
        assert log.positions() == [Position("p", "Z", "1"), Position("q", "a", "")]


@pytest.mark.parametrize("stale", [("b", None), ("b", "0"), ("absent", "1")])
def test_one_stale_move_undoes_them_all(stale):
    with opened() as log:
        log.move(Move("p", "b", None, "1"))
        with pytest.raises(PositionMoved, match=f"'{stale[0]}' of p"):
            log.move(Move("p", "a", None, "1"), Move("p", *stale, "2"))
        assert log.positions() == [Position("p", "b", "1")]


@pytest.mark.parametrize("batch", [slice(0, 2), slice(2, 4), slice(4, None)])
def test_moves_and_events_are_committed_together_or_not_at_all(batch, tmp_path):
    with Runtime(Profile(), log=(elsewhere := SqliteLog(tmp_path))) as runtime:
        events = list(runtime.run(quick, 1, run_id="r").events)
    elsewhere.close()
    with opened() as log:
        log.claim("r")
        if batch.start:
            log.append(events[: batch.start])
        with pytest.raises(PositionMoved):
            log.append(events[batch], [Move("p", "a", "0", "1")])
        assert log.read("r") == events[: batch.start]
        log.append(events[batch], [Move("p", "a", None, "1")])
        assert (log.read("r"), log.position("p", "a")) == (events[: batch.stop], "1")


def test_racing_processes_lose_no_move(spawn):
    assert [output(each) for each in [spawn("count_up(100)") for _ in range(2)]] == ["None"] * 2
    with opened() as log:
        assert log.position("p", "count") == "200"


def test_pruning_spares_positions():
    with Runtime() as runtime:
        runtime.run(quick, 1, run_id="r")
        runtime.log.move(Move("quick", "a", None, "1"))
        runtime.log.forget(*runtime.prune())
        assert runtime.log.position("quick", "a") == "1"
