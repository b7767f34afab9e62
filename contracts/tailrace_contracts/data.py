"""`Data`, the class that users derive, and the contract that each subclass compiles to."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, dataclass_transform

import msgspec

from tailrace_contracts import expressions
from tailrace_contracts.errors import DefinitionError
from tailrace_contracts.model import MAX_COLUMNS, Column, Contract
from tailrace_contracts.rules import Rule, Unique
from tailrace_contracts.shapes import columns_of
from tailrace_contracts.spellings import is_pydantic_field


class _DataMeta(msgspec.StructMeta):
    def __new__(
        mcls,
        class_name: str,
        bases: tuple[type, ...],
        namespace: dict[str, Any],
        /,
        *,
        name: str | None = None,
        version: str | None = None,
        key: str | Sequence[str] | None = None,
        rules: Iterable[Rule | Unique] = (),
        **options: Any,
    ) -> _DataMeta:
        assigned = {field: it for field, it in namespace.items() if is_pydantic_field(it)}
        for field, info in assigned.items():
            del namespace[field]
            if info.default_factory:
                namespace[field] = msgspec.field(default_factory=info.default_factory)
            elif not info.is_required():
                namespace[field] = info.default
        cls: Any = super().__new__(mcls, class_name, bases, namespace, kw_only=True, **options)

        parents = [base for base in reversed(bases) if isinstance(base, _DataMeta)]
        inherited = [rule for base in parents for rule in vars(base)["__row_rules__"]]
        cls.__row_rules__ = tuple(dict.fromkeys([*inherited, *rules]))
        cls.__assigned_fields__ = {
            field: info
            for base in parents
            for field, info in vars(base)["__assigned_fields__"].items()
        } | assigned
        cls.__identity__ = (name or class_name, version)
        if key is not None:
            cls.__key__ = (key,) if isinstance(key, str) else tuple(key)
        caller = sys._getframe(1)
        if caller.f_locals is not caller.f_globals:
            names = {name: it for name, it in caller.f_locals.items() if _could_annotate(it)}
            cls.__defining_scope__ = (getattr(cls, "__defining_scope__", None) or {}) | names

        if cls.__struct_fields__:
            with suppress(NameError):  # A class that is defined further down: compile on first use.
                _compiled(cls)
        return cls  # type: ignore[no-any-return]


def _could_annotate(value: object) -> bool:
    """Keeps a function's frames and other large locals from living as long as the class."""
    plain = isinstance(value, type | int | float | str | msgspec.Meta | type(sys))
    return plain or callable(value) or type(value).__module__ in ("typing", "types")


@dataclass_transform(kw_only_default=True, field_specifiers=(msgspec.field,))
class Data(msgspec.Struct, metaclass=_DataMeta):
    """A record, and through its annotations the contract of a table of such records.

    Class keywords: `version="1.2.0"`, `name=` (the class's by default), `key=` (one column or
    several) and `rules=[Rule(...), Unique(...)]`. Subclasses inherit the key and the rules.
    """

    if TYPE_CHECKING:

        def __init_subclass__(
            cls,
            *,
            name: str | None = None,
            version: str | None = None,
            key: str | Sequence[str] | None = None,
            rules: Iterable[Rule | Unique] = (),
            **options: Any,
        ) -> None: ...


def contract_of(cls: type[Any]) -> Contract:
    if not isinstance(cls, _DataMeta):
        name = getattr(cls, "__name__", repr(cls))
        raise DefinitionError(f"{name} is not a contract. Derive it from tailrace.Data.")
    try:
        return _compiled(cls)
    except NameError as error:
        raise DefinitionError(
            f"An annotation of {cls.__name__} cannot be resolved: {error}. Define or import that "
            "name before the class, and not under TYPE_CHECKING."
        ) from None


def _compiled(cls: Any) -> Contract:
    if "__contract__" not in vars(cls):
        cls.__contract__ = _compile(cls)
    contract: Contract = cls.__contract__
    return contract


def _compile(cls: Any) -> Contract:
    name, version = cls.__identity__
    if version is not None and not re.fullmatch(r"\d+\.\d+\.\d+", str(version)):
        raise DefinitionError(f"{name}: write the version as in '1.2.0', not {version!r}.")
    if not 0 < len(cls.__struct_fields__) <= MAX_COLUMNS:
        raise DefinitionError(f"{name} must have from 1 to {MAX_COLUMNS:,} annotated columns.")
    if not all(isinstance(rule, Rule | Unique) for rule in cls.__row_rules__):
        raise DefinitionError(f"{name}: each of the rules is a Rule(code, expression) or a Unique.")

    fields = list(columns_of(cls))
    key = getattr(cls, "__key__", ())
    unique = [
        *([key] if key else []),
        *((column.name,) for column, is_unique in fields if is_unique),
        *(rule.columns for rule in cls.__row_rules__ if isinstance(rule, Unique)),
    ]
    contract = Contract(
        name=name,
        version=version,
        record_type=cls,
        columns=tuple(column for column, _ in fields),
        key=key,
        unique=tuple(dict.fromkeys(unique)),
        rules=tuple(rule for rule in cls.__row_rules__ if isinstance(rule, Rule)),
        closed=cls.__struct_config__.forbid_unknown_fields,
    )
    _verify_names(contract)
    return contract


def _verify_names(contract: Contract) -> None:
    owners = {column.name: column for column in contract.columns}
    for column in contract.columns:
        for alias in column.aliases:
            if (owner := owners.setdefault(alias, column)) is not column:
                raise DefinitionError(
                    f"{contract.name}: {alias!r} names both {owner.name} and {column.name}."
                )
    for names in contract.unique:
        if not names:
            raise DefinitionError(f"{contract.name}: a Unique among the rules names its columns.")
        for name in names:
            column = column_named(contract, name, "A key or Unique")
            if name in contract.key and column.shape.nullable:
                raise DefinitionError(f"{contract.name}.{name} is in the key, so cannot be None.")
    for rule in contract.rules:
        for name in expressions.columns_of(rule.expression):
            column_named(contract, name, f"Rule {rule.code!r}")


def column_named(contract: Contract, name: str, asker: str) -> Column:
    columns = {column.name: column for column in contract.columns}
    if name not in columns:
        nearest = get_close_matches(str(name), columns, n=1)
        advice = f"Did you mean {nearest[0]!r}?" if nearest else f"It has {', '.join(columns)}."
        raise DefinitionError(f"{asker} names {name!r}, which {contract.name} lacks. {advice}")
    return columns[name]
