import multiprocessing
import os
import signal
import time
from collections import Counter
from random import Random
from tempfile import TemporaryDirectory

from crashes import victim
from simulation.order import check_order
from tailrace import Profile, Runtime

# Forked from a process that has only imported, so that the kills land in the run and not before it.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "crashes.victim",
        "tailrace.engine.row_steps",
        "tailrace.assets.files",
        "tailrace.assets.sql",
        "tailrace.streams.query",
    ]
)


def live(folder, run_id, seconds):
    """Start the run, and kill it after some time. Returns how long it took, if it finished."""
    ours, theirs = PROCESSES.Pipe()
    process = PROCESSES.Process(target=victim.work, args=(folder, run_id, theirs))
    process.start()
    theirs.close()
    ours.recv()
    began = time.monotonic()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL), "It failed by itself."
    return time.monotonic() - began if process.exitcode == 0 else None


def kill_many(kills, seed=0):
    random, counts, lifespan = Random(seed), Counter(), 10
    while counts["kills"] < kills:
        with TemporaryDirectory() as folder:
            run_id = os.urandom(8).hex()
            victim.prepare(folder)
            patience, kills_before = lifespan, counts["kills"]
            while not (seconds := live(folder, run_id, random.uniform(0, patience))):
                counts["kills"] += 1
                patience *= 1.1
                partial = [it for it in victim.published(folder).values() if it != victim.GOOD]
                assert not partial, "A reader saw part of an output, or one twice."
            if counts["kills"] == kills_before:
                lifespan = seconds  # Of a whole run, so that the next kills are spread over one.
            victim.check_finished(folder)
            with Runtime(Profile(state=f"{folder}/.tailrace")) as runtime:
                events = runtime.replay(run_id).events
            check_order(events)
            counts["runs"] += 1
            counts["resumes"] += sum(it.type == "run_resumed" for it in events)
            counts["crashed attempts"] += sum(it.type == "attempt_failed" for it in events)
    return counts
