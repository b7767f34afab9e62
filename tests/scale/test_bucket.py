"""With PostgreSQL and a bucket, machines need share no folder."""

from pathlib import Path

import polars as pl
import pytest

from servers import s3_client
from tailrace import ConfigurationError, LogError, Profile, Runtime, node


@node
def make(height: int) -> pl.DataFrame:
    Path(f"made-{len(list(Path().glob('made-*')))}").touch()
    return pl.DataFrame({"n": range(height)})


@node
def double(frame: pl.DataFrame) -> pl.DataFrame:
    if not Path("fixed").exists():
        raise ValueError("not yet")
    return frame * 2


flow = make >> double


@pytest.fixture
def machine(on_postgresql, on_s3):
    """Gives the profile of a machine with a disk of its own, after a run has failed on another."""

    def profile(name):
        return Profile(state=name, **on_postgresql, **on_s3)

    flow.run(3, run_id="r", profile=profile("first"), raise_on_failure=False)
    Path("fixed").touch()
    return profile


@pytest.fixture
def keys(s3_options, s3_bucket):
    client = s3_client(s3_options)
    return lambda: [
        it["Key"] for it in client.list_objects_v2(Bucket=s3_bucket).get("Contents", ())
    ]


@pytest.mark.servers
def test_another_machine_resumes_from_the_bucket(machine, keys):
    for name in ("second", "third"):
        assert flow.run(3, run_id="r", profile=machine(name)).value["n"].to_list() == [0, 2, 4]
    assert not Path("made-1").exists()
    assert len(keys()) == 1  # The run's value.
    with Runtime(machine("fourth")) as runtime:
        runtime.prune()
    assert keys() == []


@pytest.mark.servers
def test_a_damaged_object_is_made_anew(machine, keys, s3_options, s3_bucket):
    s3_client(s3_options).put_object(Bucket=s3_bucket, Key=keys()[0], Body=b"damaged")
    assert flow.run(3, run_id="r", profile=machine("second")).value["n"].to_list() == [0, 2, 4]
    assert Path("made-1").exists()


@pytest.mark.servers
def test_a_bucket_that_refuses_is_not_taken_for_lost_checkpoints(machine):
    locked_out = machine("second").replace(checkpoints={"secret_access_key": "wrong-marker"})
    with pytest.raises(LogError, match="credentials"):
        flow.run(3, run_id="r", profile=locked_out)
    assert not Path("made-1").exists()


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"checkpoints": "/shared"}, "make that the profile's `state`"),
        ({"checkpoints": {"path": "s3://b", "endpoint": "x"}}, "endpoint_url"),
        ({"execution": {"scheduler": "tcp://127.0.0.1:1"}}, '"executor": "dask"'),
        ({"execution": {"executor": "dask", "scheduler": "x", "workers": 2}}, "Leave it out"),
    ],
)
def test_settings_that_could_not_work_are_refused(settings, advice):
    with pytest.raises(ConfigurationError, match=advice):
        Profile(**settings)
