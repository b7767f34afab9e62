"""Typed data pipelines that run in your own process and survive crashes."""

from importlib import import_module
from typing import TYPE_CHECKING

from tailrace.garbage import collected_afterwards, promote_all

# Each name is imported when it is first used, so that reading a log does not wait for trio.
_EXPORTS = {
    "tailrace.annotations": "Inject Param Resource",
    "tailrace.assets": "MemoryTable",
    "tailrace.authoring.flow": "Flow Node node tap when",
    "tailrace.authoring.pipeline": "Pipeline",
    "tailrace.authoring.ports": "Extract Input Load Output",
    "tailrace.authoring.transformation": "Transformation",
    "tailrace.callbacks": "FailureAction InvalidDataAction QualityGateAction callback",
    "tailrace.core.events": "Event",
    "tailrace.core.replay": "ReplayError",
    "tailrace.whereabouts": "current",
    "tailrace.diagnostics": "Diagnostic ValidationError ValidationReport",
    "tailrace.engine.observers": "Observer",
    "tailrace.engine.result": "RunFailed RunResult",
    "tailrace.engine.runtime": "Runtime",
    "tailrace.errors": """ConfigurationError LogError PermanentError RunRefused TailraceError
        TransientError""",
    "tailrace.export.frame": "events_frame",
    "tailrace.export.standards": "load_contract",
    "tailrace.incremental.backfill": "BackfillResult",
    "tailrace.incremental.declarations": "Cursor Watermark",
    "tailrace.plan.model": "Plan",
    "tailrace.profile": "Profile",
    "tailrace.provider": "ResourceContext ResourceProvider",
    "tailrace.providers": "Metrics NotificationClient SecretStore SqlDatabase",
    "tailrace.secrets": "Secret",
    "tailrace.specs": "Spec load_spec",
    "tailrace.streams.settings": "StreamResult",
    "tailrace_contracts": """Alias ContractError Data DefinitionError Digits Gate Meta Rule Unique
        Zone""",
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names.split()}
# Plans, pipelines and results lie below `export`, and reach it through these.
_EXPORTERS = {f"_{name}": f"tailrace.export.{name}" for name in ("mermaid", "pages", "standards")}

if TYPE_CHECKING:
    from tailrace.annotations import Inject as Inject
    from tailrace.annotations import Param as Param
    from tailrace.annotations import Resource as Resource
    from tailrace.assets import MemoryTable as MemoryTable
    from tailrace.authoring.flow import Flow as Flow
    from tailrace.authoring.flow import Node as Node
    from tailrace.authoring.flow import node as node
    from tailrace.authoring.flow import tap as tap
    from tailrace.authoring.flow import when as when
    from tailrace.authoring.pipeline import Pipeline as Pipeline
    from tailrace.authoring.ports import Extract as Extract
    from tailrace.authoring.ports import Input as Input
    from tailrace.authoring.ports import Load as Load
    from tailrace.authoring.ports import Output as Output
    from tailrace.authoring.transformation import Transformation as Transformation
    from tailrace.callbacks import FailureAction as FailureAction
    from tailrace.callbacks import InvalidDataAction as InvalidDataAction
    from tailrace.callbacks import QualityGateAction as QualityGateAction
    from tailrace.callbacks import callback as callback
    from tailrace.core.events import Event as Event
    from tailrace.core.replay import ReplayError as ReplayError
    from tailrace.diagnostics import Diagnostic as Diagnostic
    from tailrace.diagnostics import ValidationError as ValidationError
    from tailrace.diagnostics import ValidationReport as ValidationReport
    from tailrace.engine.observers import Observer as Observer
    from tailrace.engine.result import RunFailed as RunFailed
    from tailrace.engine.result import RunResult as RunResult
    from tailrace.engine.runtime import Runtime as Runtime
    from tailrace.errors import ConfigurationError as ConfigurationError
    from tailrace.errors import LogError as LogError
    from tailrace.errors import PermanentError as PermanentError
    from tailrace.errors import RunRefused as RunRefused
    from tailrace.errors import TailraceError as TailraceError
    from tailrace.errors import TransientError as TransientError
    from tailrace.export import mermaid, pages, standards
    from tailrace.export.frame import events_frame as events_frame
    from tailrace.export.standards import load_contract as load_contract
    from tailrace.incremental.backfill import BackfillResult as BackfillResult
    from tailrace.incremental.declarations import Cursor as Cursor
    from tailrace.incremental.declarations import Watermark as Watermark
    from tailrace.plan.model import Plan as Plan
    from tailrace.profile import Profile as Profile
    from tailrace.provider import ResourceContext as ResourceContext
    from tailrace.provider import ResourceProvider as ResourceProvider
    from tailrace.providers import Metrics as Metrics
    from tailrace.providers import NotificationClient as NotificationClient
    from tailrace.providers import SecretStore as SecretStore
    from tailrace.providers import SqlDatabase as SqlDatabase
    from tailrace.secrets import Secret as Secret
    from tailrace.specs import Spec as Spec
    from tailrace.specs import load_spec as load_spec
    from tailrace.streams.settings import StreamResult as StreamResult
    from tailrace.whereabouts import current as current
    from tailrace_contracts import Alias as Alias
    from tailrace_contracts import ContractError as ContractError
    from tailrace_contracts import Data as Data
    from tailrace_contracts import DefinitionError as DefinitionError
    from tailrace_contracts import Digits as Digits
    from tailrace_contracts import Gate as Gate
    from tailrace_contracts import Meta as Meta
    from tailrace_contracts import Rule as Rule
    from tailrace_contracts import Unique as Unique
    from tailrace_contracts import Zone as Zone

    _mermaid, _pages, _standards = mermaid, pages, standards
else:
    __all__ = sorted(_HOME)

    def __getattr__(name: str) -> object:
        if name in _EXPORTERS:
            return import_module(_EXPORTERS[name])
        if name not in _HOME:
            raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
        with collected_afterwards():
            value = globals()[name] = getattr(import_module(_HOME[name]), name)
            promote_all()
        return value

    def __dir__() -> list[str]:
        return __all__
