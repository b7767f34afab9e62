"""Flattens a flow into steps, and checks that types fit where they meet."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, Union, get_args

from msgspec import Struct
from msgspec.structs import replace

from tailrace.authoring.flow import Chain, Each, Fan, Flow, Named, Node, Pair, Tap, When, node
from tailrace.core.graph import Given, Half, Many, Port, Ref, StepKind
from tailrace.core.hooks import HOOKS
from tailrace.diagnostics import Code, Diagnostic
from tailrace.plan.blueprint import Blueprint, Draft
from tailrace.plan.calls import subject_of
from tailrace.plan.code import digest, source_of
from tailrace.plan.fit import class_of, fits, item_type
from tailrace.plan.signatures import describe, signature_of
from tailrace.plan.step_options import listed

AnyFlow = Flow[Any, Any]


class Wire(Struct, frozen=True):
    """A value on its way between steps."""

    ref: Ref
    type: Any = Any
    needs: tuple[str, ...] = ()  # The steps that must be done before it is passed on.
    parts: tuple[Wire, ...] = ()


class Place(Struct, frozen=True):
    within: str | None = None
    guard: tuple[str, bool] | None = None
    defaults: Mapping[str, Any] = {}  # Step hooks from a named flow around it.
    depth: int = 0


# Yields each part that it wants wired, and is sent what comes out of that part.
Wiring = Generator[tuple[AnyFlow, Wire, Place], Wire, Wire]


def wire_flow(flow: AnyFlow) -> Blueprint:
    return _Flattener(flow).blueprint


def outline(flow: AnyFlow) -> str:
    return "\n".join(f"{'  ' * depth}{text}" for depth, text in _Flattener(flow).lines)


class _Flattener:
    def __init__(self, flow: AnyFlow) -> None:
        self.blueprint = blueprint = Blueprint(id="", drafts=[], home=flow._home)
        self.lines: list[tuple[int, str]] = []
        self._drafts: dict[str, Draft] = {}
        self._repeats: dict[str, int] = {}
        self._uses: dict[tuple[object, str | None], list[str]] = {}
        self._types: dict[AnyFlow, tuple[Any, Any, bool]] = {}

        while isinstance(flow, Named):  # Of several names, the last one given counts.
            blueprint.id = blueprint.id or flow._name
            blueprint.version = blueprint.version or flow._version
            blueprint.callbacks = {**flow._callbacks, **blueprint.callbacks}
            flow = flow._parts[0]

        # An explicit stack, because a flow can be nested deeper than Python recurses.
        stack, wire = [self._wire(flow, Wire(Given()), Place())], None
        while stack:
            try:
                stack.append(self._wire(*stack[-1].send(wire)))  # type: ignore[arg-type]
                wire = None
            except StopIteration as finished:
                stack.pop()
                wire = finished.value
        assert wire is not None
        blueprint.result = wire.ref
        ids = list(self._drafts)
        if not blueprint.id and isinstance(flow, Node):
            blueprint.id = ids[0]
        elif not blueprint.id:
            shape = [(it.id, it.inputs, it.within, it.guard) for it in blueprint.drafts]
            blueprint.id = f"{ids[0]}-to-{ids[-1]}-{digest(shape, wire.ref)[:6]}"

    def _wire(self, flow: AnyFlow, given: Wire, place: Place) -> Wiring:
        if isinstance(flow, Node):
            return self._step(flow, "node", given, place)
        if isinstance(flow, Chain):
            for part in _flat(flow):
                given = yield part, given, place
            return given
        if isinstance(flow, When):
            return (yield from self._when(flow, given, place))
        if isinstance(flow, Each):
            return (yield from self._each(flow, given, place))
        if isinstance(flow, Named):
            return (yield flow._parts[0], given, self._inside_named(flow, place))
        if isinstance(flow, Tap):
            side = yield flow._parts[0], given, self._heading("tap", place)
            return Wire(given.ref, given.type, side.needs)
        assert isinstance(flow, Fan | Pair)
        parts = _flat(flow) if isinstance(flow, Fan) else flow._parts
        inputs = [given] * len(parts) if isinstance(flow, Fan) else self._halves(given)
        place = self._heading("&" if isinstance(flow, Fan) else "*", place)
        outputs = []
        for part, wire in zip(parts, inputs, strict=True):
            inner = self._heading(">>", place) if isinstance(part, Chain) else place
            outputs.append((yield part, wire, inner))
        kind = tuple.__class_getitem__(tuple(wire.type for wire in outputs))
        return Wire(
            Many(tuple(wire.ref for wire in outputs)), kind, _needs(outputs), tuple(outputs)
        )

    def _when(self, flow: AnyFlow, given: Wire, place: Place) -> Wiring:
        test, *arms = flow._parts
        place, asked = self._heading("when", place), given
        if not isinstance(test, Node):
            asked, test = (yield test, given, place), _is_true
        branch = self._drafts[self._step(test, "branch", asked, place).needs[0]]
        entry = Wire(given.ref, given.type, (branch.id,))
        yes = yield arms[0], entry, self._heading("then", replace(place, guard=(branch.id, True)))
        no = entry
        if arms[1:]:
            other = replace(place, guard=(branch.id, False))
            no = yield arms[1], entry, self._heading("otherwise", other)
        branch.results = (no.ref, yes.ref)
        either = Any if Any in (yes.type, no.type) else Union[yes.type, no.type]  # noqa: UP007
        return Wire(Port(branch.id), either, _needs([entry, yes, no]))

    def _each(self, flow: Each, given: Wire, place: Place) -> Wiring:
        first = flow._parts[0]
        while not isinstance(first, Node):
            first = first._parts[0]
        each = Draft(id=self._new_id(f"each_{first.__name__}"), kind="each", limit=flow._limit)
        each.source = source_of(first.__wrapped__)
        self._add(each, given, place)
        if not fits(given.type, Sequence) or given.type in (str, bytes):
            self._mismatch(each, "a list", given)
        inside = self._heading(f"{each.id}, {each.limit} at a time", place)
        item = Wire(Given(), item_type(given.type))
        result = yield flow._parts[0], item, replace(inside, within=each.id, guard=None)
        each.results = (result.ref,)
        return Wire(Port(each.id), list.__class_getitem__(result.type), (each.id,))

    def _step(self, step: Node[Any, Any], kind: StepKind, given: Wire, place: Place) -> Wire:
        function = step.__wrapped__
        if step not in self._types:
            signature = signature_of(function)
            subject = subject_of(signature)
            self._types[step] = (subject.type if subject else Any, signature.returns, bool(subject))
        takes, gives, has_input = self._types[step]
        defaults = {hook: fn for hook, fn in place.defaults.items() if hook in HOOKS[kind].names}
        draft = Draft(
            id=self._new_id(step.__name__),
            kind=kind,
            name=step.__name__,
            source=source_of(function),
            function=function,
            options={**defaults, **step._options} if defaults else step._options,
        )
        self._add(draft, given, place, *self._after(draft, place))
        if not has_input:
            draft.inputs = ()
        elif not fits(given.type, takes):
            self._mismatch(draft, describe(takes), given)
        self._uses.setdefault((id(function), place.within), []).append(draft.id)
        self.lines.append((place.depth, f"{draft.id}  {draft.source or ''}".rstrip()))
        return Wire(Port(draft.id), gives, (draft.id,))

    def _add(self, draft: Draft, given: Wire, place: Place, *after: str) -> None:
        guard = place.guard[:1] if place.guard else ()
        draft.needs = tuple(dict.fromkeys((*given.needs, *guard, *after)))
        draft.inputs, draft.within, draft.guard = (given.ref,), place.within, place.guard
        self._drafts[draft.id] = draft
        self.blueprint.drafts.append(draft)

    def _after(self, draft: Draft, place: Place) -> Iterable[str]:
        for other in listed(draft.options.get("after")):
            named = self._drafts.get(other) if isinstance(other, str) else None
            if isinstance(other, Node) and (id(other.__wrapped__), place.within) in self._uses:
                yield from self._uses[id(other.__wrapped__), place.within]
            elif named and named.within == place.within:
                yield named.id
            else:
                message = f"It is to run after {other!r}, which does not come before it."
                remedy = "Write that step further left in the flow, and in the same .each()."
                self._note(draft, Code.BAD_BINDING, message, remedy)

    def _new_id(self, name: str) -> str:
        step_id = name
        while step_id in self._drafts:
            self._repeats[name] = self._repeats.get(name, 1) + 1
            step_id = f"{name}_{self._repeats[name]}"
        return step_id

    def _halves(self, given: Wire) -> Sequence[Wire]:
        if len(given.parts) == 2:
            return given.parts
        types = get_args(given.type) if class_of(given.type) is tuple else ()
        if not fits(given.type, tuple[Any, Any] | list):
            message = f"`*` takes a pair, and {_giver(given)} gives {describe(given.type)}."
            self._note(None, Code.MISMATCH, message, "Put a fan of two before it, such as (a & b).")
        if len(types) != 2 or Ellipsis in types:
            types = (Any, Any)
        return [Wire(Half(given.ref, index), types[index], given.needs) for index in (0, 1)]

    def _inside_named(self, flow: Named, place: Place) -> Place:
        for hook in flow._callbacks:
            if hook in HOOKS["pipeline"].names or hook not in HOOKS["node"].names:
                message = (
                    f"Flow {flow._name!r} is part of another, so its {hook!r} cannot be called."
                )
                self._note(
                    None, Code.BAD_CALLBACK, message, "Give that hook to the outermost flow."
                )
        defaults = {**place.defaults, **flow._callbacks}
        return self._heading(flow._name, replace(place, defaults=defaults))

    def _heading(self, text: str, place: Place) -> Place:
        self.lines.append((place.depth, text))
        return replace(place, depth=place.depth + 1)

    def _mismatch(self, draft: Draft, wanted: str, given: Wire) -> None:
        message = f"{draft.id!r} takes {wanted}, and {_giver(given)} gives {describe(given.type)}."
        remedy = "Change one of the annotations, or put a step between them that converts."
        self._note(draft, Code.MISMATCH, message, remedy)

    def _note(self, draft: Draft | None, code: Code, message: str, remedy: str) -> None:
        step_id, source = (draft.id, draft.source) if draft else (None, None)
        self.blueprint.problems.append(
            Diagnostic(code=code, message=message, remedy=remedy, step_id=step_id, source=source)
        )


@node(name="when")
def _is_true(answer: Any) -> bool:
    """Stands in as the branch when the test is a whole flow."""
    return bool(answer)


def _flat(flow: AnyFlow) -> list[AnyFlow]:
    """The operands of a run of one operator, from left to right."""
    parts, pending = [], [flow]
    while pending:
        part = pending.pop()
        if type(part) is type(flow):
            pending += reversed(part._parts)
        else:
            parts.append(part)
    return parts


def _needs(wires: Iterable[Wire]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(need for wire in wires for need in wire.needs))


def _giver(wire: Wire) -> str:
    return repr(wire.ref.step) if isinstance(wire.ref, Port) else "what comes before it"
