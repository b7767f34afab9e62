"""The class form of a resource provider."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import Struct


class ResourceContext(Struct, frozen=True, kw_only=True):
    """What a provider is told about the resource that it is opening."""

    name: str
    scope: str
    profile_name: str


class ResourceProvider(ABC):
    """Subclass this for a provider that has a name, capabilities and a health check."""

    name: str = ""
    version: str = ""
    capabilities: ClassVar[frozenset[str] | set[str]] = frozenset()
    resource_type: ClassVar[Any] = Any

    @abstractmethod
    def resolve(
        self, resource_type: Any, binding: Mapping[str, Any], context: ResourceContext
    ) -> Any:
        """Open the resource, in any way that a provider function may. `binding` has the options."""

    def check_health(self, resource: Any) -> object:
        """Raise, or return False, if a newly opened resource is not fit for use. May be async."""
        return True
