"""Finds the stored value that a reference points to."""

from msgspec import json

from tailrace.core.graph import Given, Half, Many, Port, Ref
from tailrace.core.records import Checkpoint
from tailrace.core.state import Item, State, Task
from tailrace.engine import values
from tailrace.errors import TailraceError, with_article


class Passing:
    """Good for one run in one process, during which a finished step's value does not change."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._items: dict[Task, list[str]] = {}
        self._joined: dict[Task, str] = {}  # The values of branches and of `each` steps.

    def input_of(self, task: Task) -> str:
        return self._find(task.step.inputs[0], task.step.within, task.item)

    def items_of(self, each: Task) -> list[str]:
        if each not in self._items:
            items = values.split(given := self.input_of(each))
            if items is None:
                raise TailraceError(
                    f"Step {each.step_id!r} takes a list or a tuple, and was given "
                    f"{_kind_of(given)}. Return a list from the step before it."
                )
            self._items[each] = items
        return self._items[each]

    def result(self) -> str:
        results = self._state.graph.pipeline.results
        return self._find(results[0], None, ()) if results else "null"

    def rows(self, port: Port) -> tuple[Checkpoint, int]:
        result = self._state.tasks[port.step, ()].result
        assert result is not None and port.name is not None
        rows = result.outputs[port.name]
        return (
            (rows.invalid, rows.invalid_count) if port.invalid else (rows.valid, rows.valid_count)
        )

    def _find(self, ref: Ref, within: str | None, item: Item) -> str:
        if type(ref) is Port:
            if ref.name is not None:
                return values.of_rows(self.rows(ref)[0].path)
            return self._value_of(self._state.tasks[ref.step, item])
        if type(ref) is Given:
            if within is None:
                return self._state.started.value
            return self.items_of(self._state.tasks[within, item[:-1]])[item[-1]]
        if type(ref) is Many:
            parts = [self._find(part, within, item) for part in ref.parts]
            return values.as_tuple(parts) if ref.names is None else values.as_dict(ref.names, parts)
        assert type(ref) is Half
        halves = values.split(given := self._find(ref.pair, within, item))
        if halves is None or len(halves) != 2:
            kind = _kind_of(given) + ("" if halves is None else f" of {len(halves):,}")
            raise TailraceError(f"`*` takes a pair, and was given {kind}. Return two values.")
        return halves[ref.index]

    def _value_of(self, task: Task) -> str:
        passed = []  # A loop, since branches can pass a value on more often than Python recurses.
        while task.step.kind == "branch" and task not in self._joined:
            passed.append(task)
            ref = task.step.results[bool(task.answer)]
            if type(ref) is Port:
                task = self._state.tasks[ref.step, task.item]
            else:
                self._joined[task] = self._find(ref, task.step.within, task.item)
        assert task.result is not None
        if task.step.kind == "each" and task not in self._joined:
            items = ((*task.item, index) for index in range(int(task.result.value)))
            gathered = (self._find(task.step.results[0], task.step_id, item) for item in items)
            self._joined[task] = values.as_list(gathered)
        value = self._joined.get(task, task.result.value)
        for branch in passed:
            self._joined[branch] = value
        return value


def _kind_of(stored: str) -> str:
    tree = json.decode(stored)
    return with_article(tree.get("$", dict) if type(tree) is dict else type(tree))
