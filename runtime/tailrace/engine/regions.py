"""When a region ends: once each of its steps has ended, or is sure to be skipped."""

from tailrace.core.state import Item, State, Task
from tailrace.plan.model import Plan

Region = tuple[str, Item]


class Regions:
    """A skipped step has no teardown, so the step that causes the skip must close for it."""

    def __init__(self, plan: Plan, state: State) -> None:
        self._state = state
        # A run that is being cancelled may have steps that the plan no longer has.
        self._names = {planned.id: planned.region for planned in plan.steps}
        self._ruled_out: set[tuple[str, Item]] = set()
        self._members: dict[str, list[str]] = {}
        for planned in plan.steps:
            if planned.region:
                self._members.setdefault(planned.region, []).append(planned.id)

    def of(self, task: Task) -> Region | None:
        region = self._names.get(task.step_id or "")
        return (region, task.item) if region else None

    def ended_by(self, task: Task) -> list[Region]:
        """Those that are over, now that a task has reached its teardown."""
        if not (self._members and task.step_id):
            return []
        if task.fine:
            skipped = self._arm(task.step_id, not task.answer)
        else:
            skipped = [*self._state.graph.downstream({task.step_id})]
        self._ruled_out.update((step, task.item) for step in skipped)
        names = dict.fromkeys(map(self._names.get, (task.step_id, *skipped)))
        return [(name, task.item) for name in names if name and self._is_over(name, task.item)]

    def _arm(self, branch: str, answer: bool) -> list[str]:
        """The steps that run only if a branch gives an answer, however deep in other branches."""
        graph = self._state.graph

        def guarded_by(step: str, *answers: bool) -> list[str]:
            guards = [(step, each) for each in answers]
            return [it for it in graph.dependants.get(step, ()) if graph.by_id[it].guard in guards]

        steps = guarded_by(branch, answer)
        for step in steps:  # A loop, since branches can be nested deeper than Python recurses.
            steps += guarded_by(step, True, False)
        return steps

    def _is_over(self, name: str, item: Item) -> bool:
        keys = ((step, item) for step in reversed(self._members[name]))
        tasks = (self._state.tasks.get(key) for key in keys if key not in self._ruled_out)
        return all(not task or task.phase in ("teardown", "finish", "done") for task in tasks)
