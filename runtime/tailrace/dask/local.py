"""A cluster on this machine, in a process of its own.

So users' scripts need no `__main__` guard, and the scheduler has an interpreter to itself. It also
lets the cluster end when the coordinator does, even by `kill -9`: its stdin closes.
"""

import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
from dask.system import CPU_COUNT
from distributed import LocalCluster

from tailrace.errors import TailraceError


@contextmanager
def local_cluster(workers: int | None) -> Iterator[str]:
    """Yields the scheduler's address."""
    with (
        TemporaryDirectory(prefix="tailrace-dask-") as folder,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, folder, str(workers or 0)],
            stdin=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the coordinator, which then cancels in order.
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        ) as process,
    ):
        address = Path(folder, "address")
        while not address.exists():
            if process.poll() is not None:
                raise TailraceError("The local Dask cluster did not start. Its error is on stderr.")
            time.sleep(0.02)
        yield address.read_text()


def _serve(folder: Path, workers: int) -> None:
    settings = {
        "distributed.scheduler.allowed-failures": 0,  # Report a lost worker at once.
        "distributed.worker.daemon": False,  # Steps may start processes.
        "distributed.worker.profile.enabled": False,
    }
    with (
        dask.config.set(settings),
        LocalCluster(  # type: ignore[no-untyped-call, unused-ignore]
            n_workers=workers or CPU_COUNT,
            threads_per_worker=1,
            memory_limit=None,
            host="127.0.0.1",
            local_directory=folder,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
            preload=["tailrace.dask.worker"],
        ) as cluster,
    ):
        (written := folder / "written").write_text(cluster.scheduler_address)
        written.replace(folder / "address")
        sys.stdin.read()
    shutil.rmtree(folder, ignore_errors=True)  # The coordinator may be gone.


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
