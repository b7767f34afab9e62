"""Turn a mapping of users' options into a typed Struct, with errors that name the option."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

import msgspec
import msgspec.inspect

from tailrace.errors import ConfigurationError, suggest

S = TypeVar("S", bound=msgspec.Struct)


def refuse_unknown(given: Iterable[str], known: Iterable[str], where: str) -> None:
    names = set(known)
    for name in given:
        if name not in names:
            raise ConfigurationError(f"{where} has no option {name!r}. {suggest(str(name), names)}")


def parse_options(kind: type[S], given: Mapping[str, object], where: str) -> S:
    refuse_unknown(given, kind.__struct_encode_fields__, where)
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        fault, _, option = str(error).partition(" - at `$.")
        place = f"{where}, option {option.rstrip('`')!r}" if option else where
        field = next((f for f in msgspec.structs.fields(kind) if f.name == option[:-1]), None)
        if field and isinstance(
            info := msgspec.inspect.type_info(field.type), msgspec.inspect.LiteralType
        ):
            fault = f"{fault}. {suggest(str(given[field.name]), map(str, info.values))}"
        raise ConfigurationError(f"{place}: {fault}") from None
