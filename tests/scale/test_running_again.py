import pytest

from orders_feed import FILES, FOLDER, Feed, drop

pytestmark = pytest.mark.heavy


def test_a_cursor_is_kept_when_dask_does_the_work(on_dask):
    feed = Feed(FOLDER, cursor=FILES, **on_dask)
    for number in (1, 2):
        drop(number, number)
        feed.drain()
    assert feed.ids == [1, 2]


def test_rows_that_several_dask_workers_wrote_are_reused(on_dask):
    feed = Feed(FOLDER, reuse=True, partitioned=True, **on_dask)
    drop("a", 1, -1)
    drop("b", 2)
    feed.run()
    assert feed.run().has_diagnostic("PMSTEP306")
    assert (feed.ids, len(feed.bad.records)) == ([1, 2, 1, 2], 2)
