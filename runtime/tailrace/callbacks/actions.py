"""An action is a request. The run checks it, and records it as accepted or rejected."""

from typing import Self

from msgspec import Struct

from tailrace.core.records import Action
from tailrace.errors import with_article


class Request(Struct, frozen=True, repr_omit_defaults=True):
    kind: Action
    binding: str | None = None

    @classmethod
    def fail(cls) -> Self:
        """Fail the step. This beats whatever another callback asks for."""
        return cls("fail")


class FailureAction(Request, frozen=True):
    @classmethod
    def retry(cls) -> Self:
        """Try again, whatever the failure's category, if attempts remain and that is safe."""
        return cls("retry")


class QualityGateAction(Request, frozen=True):
    @classmethod
    def continue_(cls) -> Self:
        """Let the output stand although it failed the gate."""
        return cls("continue")


class InvalidDataAction(Request, frozen=True):
    @classmethod
    def continue_(cls) -> Self:
        """Go on with the valid rows. Rejects that no load takes stay in the state folder."""
        return cls("continue")

    @classmethod
    def quarantine(cls, binding: str) -> Self:
        """Write the rejects to the asset named `binding`, and go on with the valid rows."""
        if not isinstance(binding, str):
            raise TypeError(f"binding is the name of an asset, not {with_article(type(binding))}.")
        return cls("quarantine", binding)
