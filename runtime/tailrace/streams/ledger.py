"""Numbers a stream's runs, and drops the old ones so that the log stays the same size."""

import msgspec

from tailrace.engine.launcher import Launcher
from tailrace.engine.pruning import prune_run
from tailrace.log import Move, RunRecord
from tailrace.plan.model import Plan


class Ledger:
    """The runs NAME-1, NAME-2 and so on, of which all but the current one are over.

    Every method blocks. A crash before `advance` only makes the next process find that out again.
    """

    def __init__(self, launcher: Launcher, plan: Plan, name: str, keep: int) -> None:
        self._log, self._folder, self._plan = launcher.log, launcher.host.folder, plan
        self._name, self._keep = name, keep
        self._stored = self._log.position(plan.id, f"ledger/{name}")
        self._oldest, self.number = msgspec.json.decode(
            self._stored or "[1,1]", type=tuple[int, int]
        )

    @property
    def run_id(self) -> str:
        return f"{self._name}-{self.number}"

    def current(self) -> RunRecord | None:
        return self._log.find(self.run_id)

    def advance(self) -> None:
        while self._oldest <= self.number - self._keep:
            run_id = f"{self._name}-{self._oldest}"
            finished = ("succeeded", "failed", "cancelled")
            prune_run(self._log, self._folder, run_id, finished, self._plan.profile.checkpoints)
            self._log.forget(run_id)
            self._oldest += 1
        stored = f"[{self._oldest},{self.number + 1}]"
        self._log.move(Move(self._plan.id, f"ledger/{self._name}", self._stored, stored))
        self._stored, self.number = stored, self.number + 1
