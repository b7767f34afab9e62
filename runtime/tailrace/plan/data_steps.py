"""Plans the steps that handle rows: their assets, implementations and gates."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from tailrace.assets import Sink, Source, bind_sink, bind_source
from tailrace.assets.base import Subscription
from tailrace.diagnostics import Code
from tailrace.errors import ConfigurationError, suggest
from tailrace.packages import package_of
from tailrace.plan import calls
from tailrace.plan.assets import function_asset, unrevealed
from tailrace.plan.blueprint import Draft
from tailrace.plan.code import digest, frozen, name_of
from tailrace.plan.fit import class_of
from tailrace.plan.model import RowWork, Work
from tailrace.plan.problems import Problem
from tailrace.plan.reach import Reach
from tailrace.plan.resources import Catalogue
from tailrace.plan.step_options import StepOptions, listed
from tailrace.profile import Profile
from tailrace_contracts import Contract, ContractError, DefinitionError, Gate
from tailrace_contracts.gates import ExpressionGate

_ENGINE_OF_PACKAGE = {"polars": "polars", "pyarrow": "pyarrow", "pandas": "pandas", "duckdb": "sql"}


def plan_work(
    draft: Draft, options: StepOptions, profile: Profile | None, catalogue: Catalogue
) -> Work:
    gates = _gates(draft, options)
    rows: dict[str, Any] = {"intakes": draft.intakes, "outputs": draft.outputs, "gates": gates}
    if options.partitioned:
        rows["partitioned"] = True
    if draft.kind == "transformation":
        engine = _engine(draft, profile)
        inputs = [intake.name for intake in draft.intakes]
        planned = {
            name: calls.plan_implementation(function, inputs, draft.attributes, catalogue)
            for name, function in draft.implementations.items()
            if name == engine or profile is None
        }
        call, annotations = planned[engine]
        work = Work(engine, call, RowWork(engine=engine, annotations=annotations, **rows))
        if engine == "pyspark" and profile is not None:
            from tailrace.spark.planning import check_step

            check_step(draft, gates, catalogue)
    elif profile is not None:
        work = _plan_asset(draft, options, profile, catalogue, rows)
    else:
        return Work()
    if options.partitioned:
        _check_partitions(draft, work)
    return replace(
        work,
        fingerprint=digest(
            work.fingerprint,
            [(intake.name, intake.contract.fingerprint) for intake in draft.intakes],
            [[feed.port for feed in intake.feeds] for intake in draft.intakes],
            [(name, contract.fingerprint) for name, contract in draft.outputs.items()],
            [gate.fingerprint for each in gates.values() for gate in each],
            work.rows and (work.rows.cursor, work.rows.watermark),
        ),
    )


def _plan_asset(
    draft: Draft, options: StepOptions, profile: Profile, catalogue: Catalogue, rows: dict[str, Any]
) -> Work:
    name, reads = draft.asset or "", draft.kind == "extract"
    if name not in profile.assets:
        raise Problem(
            Code.BAD_ASSET,
            f"Profile {profile.name!r} does not bind the asset {name!r}.",
            f"Add it to the profile's `assets`. {suggest(name, profile.assets)}",
        )
    given = profile.assets[name]
    if custom := function_asset(name, given, "read" if reads else "write"):
        function = custom.read if reads else custom.write
        location = f"function {name_of(function)}"
        if reads:
            call, _ = calls.plan_implementation(function, (), (), catalogue)
            rows |= _following(draft, options, None)
            return Work("", call, RowWork(**rows), location)
        call = calls.plan_function(function, catalogue, "the rows to write")
        if call.subject is None:
            message = f"{call.name}() has no parameter for the rows that it is to write."
            raise Problem(Code.BAD_SIGNATURE, message, "Add one.", source=call.source)
        engine, annotation = _engine_for(call.subject.type)
        sent = RowWork(engine=engine, annotations={"rows": annotation}, **rows)
        return Work("", call, sent, location, idempotent=custom.idempotent)

    try:
        asset: Source | Sink = (bind_source if reads else bind_sink)(name, unrevealed(given))
    except ConfigurationError as error:
        raise Problem(Code.BAD_ASSET, str(error)) from None
    if isinstance(asset, Source) and reads:
        rows |= _following(draft, options, asset)
    # The path counts as the location that it comes to in each run, and rows by their version.
    fingerprint = Reach(frozen(unrevealed(given) | {"path": None, "frame": None})).fingerprint
    work = Work(fingerprint, None, RowWork(**rows), asset.location)
    if reads or not isinstance(asset, Sink):
        return work
    return replace(
        work,
        idempotent=asset.idempotent,
        appends=asset.write_mode == "append",
        shares=asset.write_mode in ("append", "merge"),
        caveat=asset.caveat,
    )


def _following(draft: Draft, options: StepOptions, source: Source | None) -> dict[str, Any]:
    """The fields of `RowWork` that say how an extract finds what is new."""
    is_subscribed = isinstance(source, Subscription)
    is_plain = options.cursor is None and options.watermark is None and not is_subscribed
    if is_plain or not draft.outputs:
        return {}
    from tailrace.incremental.planning import plan_cursor

    return {
        "cursor": plan_cursor(options, draft.outputs["result"], source),
        "watermark": options.watermark,
        "replayable": getattr(source, "replayable", True),
    }


def _check_partitions(draft: Draft, work: Work) -> None:
    ports = [[feed.port for feed in intake.feeds] for intake in draft.intakes]
    if draft.kind == "extract":
        fault = work.call and "a function has no files to share out"
    elif work.rows and work.rows.engine == "pyspark":
        fault = "Spark does its own partitioning"
    elif not ports or len(ports[0]) != 1 or any(ports[0][0] in other for other in ports[1:]):
        fault = "its first input must be one output, which no other input takes"
    else:
        fault = None
    if fault:
        message = f"Step {draft.id!r} cannot be partitioned: {fault}."
        raise Problem(Code.BAD_OPTION, message, "Remove `partitioned`.")


def _engine(draft: Draft, profile: Profile | None) -> str:
    offered = list(draft.implementations)
    if profile is not None and profile.dataframe_engine in offered:
        return profile.dataframe_engine
    if len(offered) == 1 or (offered and profile is None):
        return offered[0]
    if profile is None or not offered:
        raise Problem(
            Code.BAD_DEFINITION,
            f"{draft.name} has no implementation.",
            f'Write one under @{draft.name}.implementation("polars"), and import its module.',
        )
    raise Problem(
        Code.BAD_DEFINITION,
        f"{draft.name} is implemented for {' and '.join(offered)}, and profile {profile.name!r} "
        f"asks for {profile.dataframe_engine}.",
        "Set the profile's `dataframe_engine` to one of those.",
    )


def _engine_for(annotation: Any) -> tuple[str, Any]:
    """The kind of frame that a sink function asks for. A lazy one could go unevaluated."""
    kind = class_of(annotation)
    if kind is None or kind is object:
        import polars

        return "polars", polars.DataFrame
    return _ENGINE_OF_PACKAGE.get(package_of(kind.__module__), "python"), annotation


def _gates(draft: Draft, options: StepOptions) -> dict[str, tuple[Gate, ...]]:
    gates = listed(options.gates)
    if not all(isinstance(gate, Gate) for gate in gates):
        remedy = "Build them with Gate.rows, Gate.invalid_fraction or Gate.expression."
        raise Problem(Code.BAD_OPTION, "`gates` takes a list of Gate objects.", remedy)
    if options.max_invalid_fraction is not None:
        gates.append(Gate.invalid_fraction(options.max_invalid_fraction))
    if draft.kind == "extract" and not {"invalid_fraction", "some_valid"} & {g.name for g in gates}:
        gates.append(Gate.some_valid())
    for gate in gates:
        if gate.output is not None and gate.output not in draft.outputs:
            message = f"Gate {gate.name!r} is for an output {gate.output!r}, which there is not."
            raise Problem(Code.BAD_OPTION, message, suggest(gate.output, draft.outputs))
    by_output = {
        name: tuple(gate for gate in gates if gate.output in (None, name)) for name in draft.outputs
    }
    for name, chosen in by_output.items():
        if len({gate.name for gate in chosen}) < len(chosen):
            message = f"Two gates on output {name!r} have the same name."
            raise Problem(Code.BAD_OPTION, message, "Merge them, or rename one.")
        try:
            for gate in chosen:
                gate.verify(draft.outputs[name])
        except DefinitionError as error:
            raise Problem(Code.BAD_OPTION, str(error)) from None
        _rehearse(draft.outputs[name], chosen)
    for intake in draft.intakes:
        if all(feed.contract is not intake.contract for feed in intake.feeds):
            _rehearse(intake.contract, ())
    return by_output


def _rehearse(contract: Contract, gates: tuple[Gate, ...]) -> None:
    if contract.rules or any(isinstance(gate, ExpressionGate) for gate in gates):
        from tailrace.rows.trials import rehearse

        try:
            rehearse(contract, gates)
        except ContractError as error:
            raise Problem(Code.BAD_DEFINITION, str(error)) from None
