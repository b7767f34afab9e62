"""Binds the profile's resources to providers, and users' parameters to resources."""

from __future__ import annotations

import collections.abc
import contextlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from operator import methodcaller
from typing import Any, get_args, get_origin

from msgspec import Struct
from msgspec.structs import replace

from tailrace.annotations import Inject
from tailrace.diagnostics import Code
from tailrace.errors import ConfigurationError, suggest, with_article
from tailrace.options import parse_options, refuse_unknown
from tailrace.plan import code
from tailrace.plan.fit import class_of
from tailrace.plan.model import Binding, Call, Callbacks, Scope, with_dependencies
from tailrace.plan.problems import Problem
from tailrace.plan.reach import Reach
from tailrace.plan.signatures import Parameter, signature_of
from tailrace.plan.sites import site_of
from tailrace.provider import ResourceContext, ResourceProvider
from tailrace.secrets import learn_secrets

_LONGEST_FIRST: tuple[Scope, ...] = get_args(Scope)
_WRAPPERS = (
    collections.abc.Iterator,
    collections.abc.Generator,
    collections.abc.AsyncIterator,
    collections.abc.AsyncGenerator,
    contextlib.AbstractContextManager,
    contextlib.AbstractAsyncContextManager,
)


class _Settings(Struct, frozen=True):
    provider: Any
    scope: Scope = "run"
    requires: frozenset[str] = frozenset()
    health_check: bool = False


class Catalogue:
    """The resources of one profile. With no profile, requests for them go unchecked."""

    def __init__(self, resources: Mapping[str, Mapping[str, Any]] | None, profile: str) -> None:
        self._given = resources
        self._profile = profile
        self._in_progress: list[str] = []
        # For each provider class that declares no `resource_type`, the types that are asked of it.
        self._asked: dict[str, list[Any]] = {}
        self.names = tuple(resources or ())
        self.bindings: dict[str, Binding] = {}

    def call(
        self,
        function: Callable[..., Any],
        parameters: Iterable[Parameter],
        subject: Parameter | None = None,
    ) -> Call:
        parameters = tuple(parameters)
        found = {each.name: self.find(each, function) for each in parameters}
        params = tuple(each for each in parameters if each.is_param)
        defaults = [code.frozen(each.default) for each in params if not each.required]
        return Call(
            function=function,
            name=code.name_of(function),
            source=code.source_of(function),
            is_async=code.is_async(function),
            reach=Reach(function, *defaults, site=site_of(function)),
            subject=subject,
            resources={parameter: name for parameter, name in found.items() if name},
            params=params,
        )

    def find(self, parameter: Parameter, asker: Callable[..., Any]) -> str | None:
        """The name of the resource that a parameter asks for, if it asks for one."""
        if parameter.inject is None or self._given is None:
            return None
        name = parameter.inject.name or parameter.name
        wanted = None if parameter.inject.name else parameter.type
        matches = [name] if name in self._given else self._of_type(wanted)
        if len(matches) == 1:
            _require(self.binding(matches[0]), parameter.inject.requires)
            self._refuse_other_type(matches[0], parameter, asker)
            self._tell_type(matches[0], parameter.type)
            return matches[0]
        if not matches and not parameter.required:
            return None
        if matches:
            fault = f"has several of its type: {', '.join(matches)}"
            remedy = 'Name the parameter after one, or use Annotated[..., Inject("name")].'
        else:
            fault = "has none of that name or type"
            remedy = f"Add it to the profile's `resources`. {suggest(name, self.names)}"
        raise Problem(
            Code.BAD_RESOURCE,
            f"{code.name_of(asker)}() asks for the resource {name!r}, and profile "
            f"{self._profile!r} {fault}.",
            remedy,
            source=code.source_of(asker),
            resource=name,
        )

    def binding(self, name: str) -> Binding:
        if name in self._in_progress:
            ring = self._in_progress[self._in_progress.index(name) :]
            first = ring.index(min(ring))
            cycle = " -> ".join([*ring[first:], *ring[: first + 1]])
            message = f"Resources depend on each other in a cycle: {cycle}."
            raise Problem(Code.BAD_RESOURCE, message, "Remove one of those dependencies.")
        if name not in self.bindings:
            self._in_progress.append(name)
            try:
                self.bindings[name] = self._bind(name)
            except ConfigurationError as error:
                raise Problem(Code.BAD_RESOURCE, str(error), resource=name) from None
            finally:
                self._in_progress.pop()
        return self.bindings[name]

    def used_by(self, call: Call | None, callbacks: Callbacks) -> tuple[str, ...]:
        """All that a step's function and its callbacks may open."""
        names = [*call.resources.values()] if call else []
        for planned in (one for each in callbacks.values() for one in each):
            names += (*planned.call.resources.values(), *planned.mentioned)
        return with_dependencies(names, self.bindings) if names else ()

    def _bind(self, name: str) -> Binding:
        assert self._given is not None
        options, where = dict(self._given[name]), f"Resource {name!r}"
        if "provider" in options:
            learn_secrets(options)
        if "value" in options and "provider" not in options:
            refuse_unknown(options, ["value"], f"{where}, given as a value,")
            value = options["value"]
            capabilities = frozenset(getattr(type(value), "capabilities", ()))
            return Binding(name=name, provider="value", value=value, capabilities=capabilities)
        if "provider" not in options:
            remedy = 'Give {"provider": ...}, or {"value": ...} for an object that you own.'
            raise Problem(Code.BAD_RESOURCE, f"{where} has no provider.", remedy, resource=name)
        own = {key: options.pop(key) for key in _Settings.__struct_fields__ if key in options}
        settings = parse_options(_Settings, own, where)
        provider = _load(name, settings.provider)
        health_check = methodcaller("check_health") if settings.health_check else None
        if isinstance(provider, ResourceProvider):
            context = ResourceContext(name=name, scope=settings.scope, profile_name=self._profile)
            resolve = partial(provider.resolve, provider.resource_type, context=context)
            if provider.resource_type is Any:
                self._asked[name] = []
            options = {"binding": options}
            call, _ = self._call_provider(resolve, options, where)
            label = f"{provider.name or type(provider).__name__} {provider.version}".strip()
            types: dict[str, Any] = {}
            health_check = provider.check_health  # type: ignore[assignment]
        else:
            call, types = self._call_provider(provider, options, where)
            label = settings.provider if isinstance(settings.provider, str) else call.name
        binding = Binding(
            name=name,
            provider=label,
            scope=settings.scope,
            call=call,
            options=options,
            option_types=types,
            capabilities=frozenset(getattr(provider, "capabilities", ())),
            health_check=health_check,
        )
        _require(binding, settings.requires)
        has_check = "health" in binding.capabilities
        if settings.health_check and not has_check and self._is_built_in(name):
            message = f"{where} asks for a health check, and its provider {label!r} has none."
            raise Problem(Code.BAD_RESOURCE, message, "Remove `health_check`.", resource=name)
        for dependency in call.resources.values():
            _refuse_shorter_life(binding, self.bindings[dependency])
        return binding

    def _call_provider(
        self, provider: Callable[..., Any], options: Mapping[str, Any], where: str
    ) -> tuple[Call, dict[str, Any]]:
        signature = signature_of(provider)
        if not signature.takes_any_keyword:
            known = [each.name for each in signature.plain]
            refuse_unknown(options, [*known, *_Settings.__struct_fields__], where)
        parameters = []
        for parameter in signature.parameters:
            if parameter.is_param:
                message = f"{where}: a provider cannot take the Param {parameter.name!r}."
                raise Problem(Code.BAD_RESOURCE, message, "Take it in the step instead.")
            if parameter.is_plain and parameter.required and parameter.name not in options:
                named = parameter.name in self.names and parameter.name != self._in_progress[-1]
                if not named and not self._of_type(parameter.type):
                    message = f"{where} needs the option {parameter.name!r}."
                    remedy = "Add it to the resource's binding."
                    if "binding" in options:
                        remedy += " A provider class takes its options from `binding`."
                    raise Problem(Code.BAD_RESOURCE, message, remedy)
                parameter = Parameter(name=parameter.name, type=parameter.type, inject=Inject())
            parameters.append(parameter)
        return self.call(provider, parameters), {each.name: each.type for each in parameters}

    def _tell_type(self, name: str, wanted: Any) -> None:
        """One object serves all who ask, so its provider is told only a type that they agree on."""
        asked, binding = self._asked.get(name), self.bindings[name]
        if asked is None or wanted is Any or wanted in asked:
            return
        asked.append(wanted)
        assert binding.call is not None
        resolve: Any = binding.call.function
        told = partial(resolve.func, wanted if len(asked) == 1 else Any, **resolve.keywords)
        self.bindings[name] = replace(binding, call=replace(binding.call, function=told))

    def _refuse_other_type(
        self, name: str, parameter: Parameter, asker: Callable[..., Any]
    ) -> None:
        """Only of a built-in provider, since any other may be a stand-in for a test."""
        wanted = class_of(parameter.type) if self._is_built_in(name) else None
        given = wanted and self._class_of(name)
        if wanted and given and not (issubclass(given, wanted) or issubclass(wanted, given)):
            raise Problem(
                Code.BAD_RESOURCE,
                f"{code.name_of(asker)}() takes {parameter.name} as {wanted.__name__}, and the "
                f"provider {self.bindings[name].provider!r} of resource {name!r} gives "
                f"{given.__name__}.",
                f"Annotate it as Resource[{given.__name__}] or with a Protocol, or bind another "
                "provider.",
                source=code.source_of(asker),
                resource=name,
            )

    def _is_built_in(self, name: str) -> bool:
        assert self._given is not None
        if not isinstance(provider := self._given[name].get("provider"), str):
            return False
        from tailrace.providers import BUILT_IN

        return provider in BUILT_IN

    def _of_type(self, annotation: Any) -> list[str]:
        wanted = class_of(annotation)
        if wanted is None or wanted in (object, str, int, float, bool):
            return []
        others = (name for name in self.names if name not in self._in_progress[-1:])
        return [name for name in others if issubclass(self._class_of(name) or object, wanted)]

    def _class_of(self, name: str) -> type | None:
        assert self._given is not None
        options = self._given[name]
        if "provider" not in options:
            return type(options.get("value"))
        provider = _load(name, options["provider"])
        if isinstance(provider, ResourceProvider):
            if provider.resource_type is not Any:
                return class_of(provider.resource_type)
            provider = provider.resolve
        returns = signature_of(provider).returns
        wrapped = get_origin(returns) in _WRAPPERS and get_args(returns)
        return class_of(wrapped[0] if wrapped else returns)


def _load(name: str, provider: Any) -> Any:
    if isinstance(provider, str):
        provider = _import(name, provider)
    if isinstance(provider, type) and issubclass(provider, ResourceProvider):
        provider = _instantiate(name, provider)
    if not (callable(provider) or isinstance(provider, ResourceProvider)):
        raise Problem(
            Code.BAD_RESOURCE,
            f"The provider of resource {name!r} is {with_article(type(provider))}, not a function.",
            'For an object that is already open, write {"value": ...}.',
            resource=name,
        )
    return provider


def _instantiate(name: str, provider: type[ResourceProvider]) -> ResourceProvider:
    try:
        return provider()
    except TypeError as error:
        raise Problem(
            Code.BAD_RESOURCE,
            f"The provider {provider.__name__} of resource {name!r} cannot be made: {error}",
            "A provider class has a resolve(), which gets the options as `binding`. If its "
            "__init__ takes arguments, bind an instance.",
            resource=name,
        ) from None


def _import(name: str, provider: str) -> object:
    from pkgutil import resolve_name

    from tailrace.providers import BUILT_IN

    path = BUILT_IN.get(provider, provider)
    if "." not in path and ":" not in path:
        from importlib.metadata import entry_points

        installed = {each.name: each.value for each in entry_points(group="tailrace.providers")}
        if provider not in installed:
            message = f"Resource {name!r} names the provider {provider!r}, which is not known."
            remedy = suggest(provider, [*BUILT_IN, *installed])
            raise Problem(Code.BAD_RESOURCE, message, remedy, resource=name)
        path = installed[provider]
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        message = f"The provider {provider!r} of resource {name!r} cannot be imported: {error}"
        raise Problem(Code.BAD_RESOURCE, message, resource=name) from None


def _require(binding: Binding, capabilities: frozenset[str]) -> None:
    if missing := sorted(capabilities - binding.capabilities):
        raise Problem(
            Code.BAD_RESOURCE,
            f"Resource {binding.name!r} must be capable of {', '.join(missing)}, and its provider "
            f"{binding.provider} is not.",
            "Bind a provider that is, or add that to the provider's `capabilities`.",
            resource=binding.name,
            provider=binding.provider,
        )


def _refuse_shorter_life(binding: Binding, dependency: Binding) -> None:
    rank = _LONGEST_FIRST.index
    if dependency.call and rank(dependency.scope) > rank(binding.scope):
        raise Problem(
            Code.BAD_RESOURCE,
            f"Resource {binding.name!r} has scope {binding.scope!r}, so it would outlive "
            f"{dependency.name!r}, which it depends on and which has scope {dependency.scope!r}.",
            f"Give {dependency.name!r} the scope {binding.scope!r} too.",
            resource=binding.name,
        )
