"""Attach lake tables to a stock PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING

from pgmoor.errors import SqlError

if TYPE_CHECKING:
    from pgmoor.client.database import Database, connect
    from pgmoor.client.result import Result

__all__ = ["Database", "Result", "SqlError", "connect"]

# Loaded on first use: the command line and the engine's workers import this package too.
_MODULES = {"Database": "database", "connect": "database", "Result": "result"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'pgmoor' has no attribute {name!r}")
    return getattr(import_module(f"pgmoor.client.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
