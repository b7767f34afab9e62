"""`Transformation`: what a step takes and gives, apart from how an engine computes it."""

from __future__ import annotations

from collections.abc import Callable
from types import GenericAlias, NoneType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, get_args, get_origin

from tailrace.authoring.declarations import annotations_of, contract_named
from tailrace.authoring.ports import Input, Output, TransformationStep
from tailrace.plan.signatures import EMPTY, Parameter, options_of, parameter_of
from tailrace.plan.step_options import KEYWORDS
from tailrace.profile import Engine, check_engine
from tailrace_contracts.errors import DefinitionError

if TYPE_CHECKING:
    from tailrace_contracts import Contract

F = TypeVar("F", bound=Callable[..., Any])

PIPELINE_METHODS = {
    "run",
    "arun",
    "plan",
    "validate",
    "replay",
    "blueprint",
    "write_contracts",
    "stream",
    "astream",
    "backfill",
}


class InputPort(NamedTuple):
    contract: Contract
    optional: bool
    several: bool


class Ports(NamedTuple):
    inputs: dict[str, InputPort]
    outputs: dict[str, Contract]
    attributes: dict[str, Parameter]


class Transformation:
    """Declare `Input`, `Output`, `Resource` and `Param` attributes on a subclass."""

    _ports: ClassVar[Ports] = Ports({}, {}, {})
    _implementations: ClassVar[dict[str, Callable[..., Any]]] = {}

    def __init_subclass__(cls) -> None:
        cls._implementations = dict(cls._implementations)
        cls._ports = ports = Ports._make(map(dict, cls._ports))  # type: ignore[arg-type]
        for name, annotation in annotations_of(cls).items():
            where = f"{cls.__name__}.{name}"
            annotation = _optional_within(annotation)
            kind = get_origin(annotation) or annotation
            (inner,) = (
                get_args(annotation) if get_origin(annotation) in (Input, Output) else (None,)
            )
            if kind is Input:
                ports.inputs[name] = _input_port(inner, where)
            elif kind is Output:
                ports.outputs[name] = contract_named(inner, where)
            elif not (asked := parameter_of(name, annotation, getattr(cls, name, EMPTY))).is_plain:
                ports.attributes[name] = asked
            elif not hasattr(cls, name):
                raise DefinitionError(
                    f"{where} must be an Input[...], Output[...], Resource[...] or Param[...]."
                )
            refuse_reserved(name, where, "step", "implementation")

    @classmethod
    def implementation(cls, engine: Engine) -> Callable[[F], F]:
        """Register the function that computes the outputs on one engine."""
        if not isinstance(engine, str):
            raise DefinitionError(
                f'Name the engine, as in @{cls.__name__}.implementation("polars").'
            )
        if fault := check_engine(engine):
            raise DefinitionError(f"{cls.__name__}.implementation: {fault}")

        def register(function: F) -> F:
            cls._implementations[engine] = function
            return function

        return register

    @classmethod
    def step(cls, **keywords: Any) -> TransformationStep:
        """Use it in a pipeline. The keywords are its inputs, its hooks and its options."""
        return TransformationStep(cls, keywords)


def refuse_reserved(name: str, where: str, *also: str) -> None:
    if name in KEYWORDS or name in PIPELINE_METHODS or name in also:
        raise DefinitionError(
            f"{where}: Tailrace uses the name {name!r} for a keyword or a method. Choose another."
        )


def _optional_within(annotation: Any) -> Any:
    """`Input[T] | None` means `Input[T | None]`."""
    wanted = [option for option in options_of(annotation) if option is not NoneType]
    if len(wanted) == 1 and wanted[0] is not annotation and get_origin(wanted[0]) is Input:
        return GenericAlias(Input, get_args(wanted[0])[0] | None)
    return annotation


def _input_port(annotation: Any, where: str) -> InputPort:
    options = options_of(annotation)
    wanted = [option for option in options if option is not NoneType]
    inner = wanted[0] if len(wanted) == 1 else annotation
    several = get_origin(inner) is list
    contract = contract_named(get_args(inner)[0] if several else inner, where)
    return InputPort(contract, optional=NoneType in options, several=several)
