"""This module loads PostgreSQL's text as Python values, by psycopg's loaders."""

from typing import Any, Final

import psycopg
from psycopg.abc import AdaptContext, Buffer, Transformer
from psycopg.adapt import Loader
from psycopg.pq import Format
from psycopg.pq.abc import PGresult

from pgmoor import pgtypes

_CLOCK_TYPES: Final = pgtypes.CLOCKS | {pgtypes.DATE, pgtypes.TIMETZ, pgtypes.INTERVAL}


class _Lenient(Loader):
    """A value that Python cannot hold, such as infinity, a year BC or 24:00:00, stays PostgreSQL's text."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        strict = psycopg.adapters.get_loader(oid, Format.TEXT)
        assert strict
        self._load = strict(oid, context).load

    def load(self, data: Buffer) -> Any:
        try:
            return self._load(data)
        except (psycopg.DataError, NotImplementedError, OverflowError):
            return bytes(data).decode()


def register(connection: psycopg.Connection) -> None:
    for oid in _CLOCK_TYPES:
        connection.adapters.register_loader(oid, _Lenient)


def loaders(connection: psycopg.Connection, oids: list[int]) -> Transformer:
    """Loaders read the session's settings when they are made, so make them before those change or it closes."""
    transformer = psycopg.adapt.Transformer(connection)
    for oid in oids:
        transformer.get_loader(oid, Format.TEXT)
        if (info := connection.adapters.types.get(oid)) and info.array_oid == oid:
            transformer.get_loader(info.oid, Format.TEXT)
    return transformer


def column_names(result: PGresult) -> list[str]:
    return [(result.fname(index) or b"").decode(errors="replace") for index in range(result.nfields)]


def text_rows(result: PGresult, transformer: Transformer) -> list[tuple[Any, ...]]:
    """Return every value as str or None."""
    return typed_rows(result, transformer, [pgtypes.TEXT] * result.nfields)


def typed_rows(result: PGresult, transformer: Transformer, oids: list[int]) -> list[tuple[Any, ...]]:
    transformer.set_pgresult(result, set_loaders=False)
    transformer.set_loader_types(oids, Format.TEXT)
    return transformer.load_rows(0, result.ntuples, tuple)
