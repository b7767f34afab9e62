import pytest

from servers import *  # noqa: F403


@pytest.fixture(scope="session")
def dask_cluster(tmp_path_factory):
    """Two workers with Dask's own defaults, under which it silently runs lost tasks again."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        local_directory=tmp_path_factory.mktemp("dask"),
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        env={"ONLY_ON_WORKERS": "marker-swordfish", "AWS_EC2_METADATA_DISABLED": "true"},
    ) as cluster:
        yield cluster


@pytest.fixture
def on_dask(dask_cluster):
    """The settings of a profile that uses that cluster."""
    dask_cluster.wait_for_workers(2)
    return {"execution": {"executor": "dask", "scheduler": dask_cluster.scheduler_address}}


@pytest.fixture
def on_spark():
    config = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": False,
        "spark.sql.shuffle.partitions": 2,
    }
    # Two threads, and a second try for each task, as a cluster would give it.
    spark = {"provider": "spark", "master": "local[2,2]", "config": config}
    return {"dataframe_engine": "pyspark", "resources": {"spark": spark}}


@pytest.fixture(params=["dask", "spark"])
def elsewhere(request):
    return request.getfixturevalue(f"on_{request.param}")


@pytest.fixture
def on_postgresql(postgresql_url):
    return {"log": postgresql_url}


@pytest.fixture
def on_s3(s3_options, s3_bucket):
    return {"checkpoints": {"path": f"s3://{s3_bucket}/checkpoints", **s3_options}}
