"""The parts of an ODCS file that bear on rows, as typed records."""

from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from tailrace.errors import suggest
from tailrace.export.standards.odcs import VENDOR
from tailrace.export.standards.yaml_text import Document

# Keys that describe, and so demand nothing of a row.
_PROSE = {
    *("id", "businessName", "deprecated", "synonyms", "authoritativeDefinitions", "tags"),
    *("semanticType", "partitioned", "partitionKeyPosition", "classification", "encryptedName"),
    *("transformSourceObjects", "transformLogic", "transformDescription", "examples", "context"),
    *("criticalDataElement", "dataGranularityDescription"),
}


class Quality(Struct, rename="camel"):
    id: str | None = None
    name: str | None = None
    type: str = "library"
    metric: str | None = None
    must_be: Decimal | None = None
    arguments: Document = {}

    def forbids(self, metric: str) -> bool:
        return self.metric == metric and self.must_be == 0


class _Custom(Struct):
    property: str
    value: Any
    vendor: str | None = None


class _Own(Struct, rename="camel"):
    """What Tailrace keeps in `customProperties`, since the standard has no word for it."""

    closed: bool = False
    finite: bool = False
    aliases: list[str] = []
    default: Any = msgspec.UNSET
    rounding: Literal["half_even", "half_up", "down"] | None = None
    further_options: list[Document] = []


class Element(Struct, rename="camel"):
    """A table, a column or the items of a list."""

    name: str = ""
    description: str | None = None
    physical_name: str | None = None
    physical_type: str = ""
    logical_type: str = ""
    logical_type_options: Document = {}
    required: bool = False
    unique: bool = False
    primary_key: bool = False
    primary_key_position: int = -1
    enum: list[Document] = []
    items: Document | None = None
    properties: list[Document] = []
    quality: list[Quality] = []
    relationships: list[Any] = []
    custom_properties: list[_Custom] = []

    @property
    def own(self) -> _Own:
        ours = {it.property: it.value for it in self.custom_properties if it.vendor == VENDOR}
        return msgspec.convert(ours, _Own, strict=False)


class File(Struct, rename="camel"):
    api_version: Annotated[str, Meta(pattern=r"^v3\.")]
    kind: Literal["DataContract"]
    version: str
    schema: Annotated[list[Document], Meta(min_length=1)]
    name: str | None = None


def element_of(given: Document) -> Element:
    known = {*Element.__struct_encode_fields__, *_PROSE, "map"}
    if unknown := [str(key) for key in given if key not in known]:
        raise ValueError(f"ODCS has no key {unknown[0]!r}. {suggest(unknown[0], known)}")
    stated = {key: value for key, value in given.items() if value is not None}
    return msgspec.convert(stated, Element, strict=False)
