"""The built-in resource providers, and the types by which steps and callbacks ask for them."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tailrace.providers.metrics import InMemoryMetrics, Measurement, Metrics
from tailrace.providers.notifications import NotificationClient
from tailrace.providers.secrets import SecretStore
from tailrace.providers.sql import SqlDatabase

if TYPE_CHECKING:
    from tailrace.providers.http import HttpClient as HttpClient
    from tailrace.providers.kafka import KafkaProducer as KafkaProducer
    from tailrace.providers.redis import Redis as Redis

BUILT_IN: dict[str, str] = {
    "console-notifications": "tailrace.providers.notifications:console_notifications",
    "env-secrets": "tailrace.providers.secrets:env_secrets",
    "file-secrets": "tailrace.providers.secrets:file_secrets",
    "http": "tailrace.providers.http:http",
    "in-memory-metrics": "tailrace.providers.metrics:in_memory_metrics",
    "kafka": "tailrace.providers.kafka:kafka",
    "redis": "tailrace.providers.redis:redis",
    "spark": "tailrace.spark.provider:spark",
    "sql": "tailrace.providers.sql:sql",
    "webhook-notifications": "tailrace.providers.webhook:webhook_notifications",
}

# These are built on their libraries' clients, so naming one imports its extra.
_FROM_EXTRAS = {
    "HttpClient": "tailrace.providers.http",
    "KafkaProducer": "tailrace.providers.kafka",
    "Redis": "tailrace.providers.redis",
}

__all__ = [
    "BUILT_IN",
    "InMemoryMetrics",
    "Measurement",
    "Metrics",
    "NotificationClient",
    "SecretStore",
    "SqlDatabase",
]


def __getattr__(name: str) -> Any:
    if name not in _FROM_EXTRAS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{_FROM_EXTRAS[name]}:{name}")
