"""Where data lives, and how it is published. Importing this loads no engine and no driver."""

from tailrace.assets.base import Delivery, Scan, Sink, Source, Staged, WriteMode
from tailrace.assets.memory import MemoryTable
from tailrace.assets.plugins import Plugin, bind_sink, bind_source

__all__ = [
    "Delivery",
    "MemoryTable",
    "Plugin",
    "Scan",
    "Sink",
    "Source",
    "Staged",
    "WriteMode",
    "bind_sink",
    "bind_source",
]
