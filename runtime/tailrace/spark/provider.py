"""The built-in resource "spark"."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping

from tailrace.extras import require

require("pyspark", "spark")

from pyspark.sql import SparkSession  # noqa: E402

from tailrace.spark.quieting import drop_task_errors  # noqa: E402

_starting = threading.Lock()

# Without a cluster, nothing needs to reach the driver from outside.
_LOCAL = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def spark(
    master: str | None = None, config: Mapping[str, object] | None = None
) -> Iterator[SparkSession]:
    """A session of its own, on the process's one Spark context, which lasts until the process ends.

    `master` defaults to what spark-submit chose, or else to every core of this machine.
    """
    given = {name: _as_text(value) for name, value in (config or {}).items()}
    if master is None and "PYSPARK_GATEWAY_PORT" not in os.environ:
        master = given.get("spark.master", "local[*]")
    settings = {"spark.app.name": "tailrace"}
    with _starting:
        if master is not None:
            settings["spark.master"] = master
            if master.startswith("local"):
                # So that the executors can import whatever this process can.
                path = os.pathsep.join(map(os.path.abspath, sys.path))
                settings |= {**_LOCAL, "spark.executorEnv.PYTHONPATH": path}
                os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
                os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.config(map={**settings, **given}).getOrCreate().newSession()
        if "spark.log.level" not in given:
            drop_task_errors(session._jvm)
    # In UTC, or results would depend on the machine.
    for name, value in {"spark.sql.session.timeZone": "UTC", **given}.items():
        if session.conf.isModifiable(name):
            session.conf.set(name, value)
    yield session  # If returned, it would be closed, and that stops the context for every run.


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
