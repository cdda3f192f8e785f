"""Writes the queries that read a local table by page: all pages, or those that differ from the cached ones.

A row that a later snapshot sees, and whose inserter had ended before the cached snapshot began, is in the cache, on the
same page. So a page that has only such rows, and as many as the cache, has not changed.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pgmoor import pgtypes
from pgmoor.column_cache.snapshots import CacheValidity
from pgmoor.engine.inputs import CHUNK_PAGES
from pgmoor.engine.jobs import InputColumn, LocalInput
from pgmoor.query import algebra as ir
from pgmoor.query.objects import Table
from pgmoor.sql.quoting import identifier
from pgmoor.translate.inputs import Transfer

_MAX_ROWS_ON_PAGE = 4096
_PAGE = InputColumn("page", pgtypes.INT4, nullable=False)
_PRESENT = InputColumn("present", pgtypes.BOOL)
_ON_PAGE = (
    "ctid OPERATOR(pg_catalog.>=) pg_catalog.format('(%s,0)', p.page)::pg_catalog.tid "
    f"AND ctid OPERATOR(pg_catalog.<) pg_catalog.format('(%s,{_MAX_ROWS_ON_PAGE})', p.page)::pg_catalog.tid"
)


@dataclass(frozen=True)
class Part:
    """A part is one column of a table, as some query read it."""

    number: int
    column: ir.Column
    transfer: Transfer


@dataclass(frozen=True)
class Pages:
    table: Table
    parts: Mapping[Hashable, Part]
    view: str | None = None  # through which to read the table

    @cached_property
    def names(self) -> dict[Hashable, str]:
        """Name the columns, for the cached table and for these inputs."""
        return {key: f"{self.table.attributes[part.number].name}_{part.number}" for key, part in self.parts.items()}

    @cached_property
    def _columns(self) -> tuple[InputColumn, ...]:
        transfers = (part.transfer for part in self.parts.values())
        return tuple(InputColumn(name, t.oid, t.typmod) for name, t in zip(self.names.values(), transfers, strict=True))

    @property
    def _from(self) -> str:
        """The table gets an alias, since its own name could hide `p`."""
        return f"FROM ONLY {self.view or self.table.sql} heap WHERE {_ON_PAGE}"

    def _rows(self, *first: str) -> str:
        """Select the rows on page p.page. OFFSET keeps the scan inside the loop over pages."""
        parts = self.parts.values()
        columns = (f"{identifier(self.table.attributes[p.number].name)} AS {p.column.name}" for p in parts)
        outputs = ", ".join([*first, *(p.transfer.sql for p in parts)])
        return f"LATERAL (SELECT {outputs} FROM (SELECT {', '.join(columns)} {self._from}) t OFFSET 0) r"

    def whole(self, count: int) -> LocalInput:
        selects = (
            f"SELECT p.page, r.* FROM pg_catalog.generate_series({first}, {min(first + CHUNK_PAGES, count) - 1}) "
            f"p(page), {self._rows()}"
            for first in range(0, max(count, 1), CHUNK_PAGES)
        )
        return LocalInput(f"whole_{self.table.oid}", (_PAGE, *self._columns), tuple(selects))

    @property
    def setting(self) -> str:
        """It holds `suspects_text`. Unlike a parameter, it can be given after the statement takes its snapshot."""
        return f"pgmoor.pages_{self.table.oid}"

    def changed(self, validity: CacheValidity) -> LocalInput:
        """Select the rows of each suspect page that differs, or one that is not `present`, up to `max_changed`."""
        suspects = (
            f"SELECT pg_catalog.int8div(s, {_MAX_ROWS_ON_PAGE})::pg_catalog.int4 AS page, "
            f"pg_catalog.int8mod(s, {_MAX_ROWS_ON_PAGE}) AS count "
            f"FROM pg_catalog.unnest((SELECT pg_catalog.current_setting('{self.setting}')::pg_catalog.int8[])) s"
        )
        differs = (
            "SELECT pg_catalog.count(*) OPERATOR(pg_catalog.<>) p.count "
            "OR pg_catalog.min(pg_catalog.age(xmin)) OPERATOR(pg_catalog.<=) "
            f"pg_catalog.age('{validity.snapshot.xmin % 2**32}'::pg_catalog.xid) {self._from}"
        )
        select = (
            f"SELECT p.page, r.* FROM (SELECT page FROM ({suspects}) p WHERE ({differs}) OFFSET 0) p "
            f"LEFT JOIN {self._rows('true')} ON true LIMIT {max_changed(validity) + 1}"
        )
        return LocalInput(f"changed_{self.table.oid}", (_PAGE, _PRESENT, *self._columns), (select,))

    def patched(self, cached: str, pages: NDArray[np.int64], *first: str) -> str:
        """Write DuckDB's query of the cached table, with these pages replaced by those of `changed`."""
        names = ", ".join([*first, *map(identifier, self.names.values())]) or "true"
        if not len(pages):
            return f"SELECT {names} FROM {cached}.{cached}"
        changed = f"changed_{self.table.oid}"
        return (
            f"SELECT {names} FROM {cached}.{cached} WHERE page NOT IN (SELECT page FROM {changed}) "
            f"UNION ALL SELECT {names} FROM {changed} WHERE present"
        )


def max_changed(validity: CacheValidity) -> int:
    return CHUNK_PAGES * max(int(validity.counts.sum()) // max(len(validity.counts), 1), 8)


def suspects_text(validity: CacheValidity, pages: NDArray[np.int64]) -> str:
    return "{" + str((pages * _MAX_ROWS_ON_PAGE + validity.rows_on(pages)).tolist())[1:-1] + "}"


def pages_in(packed: bytes | None) -> NDArray[np.int64]:
    """Read the page of each row, from an input's first packed column."""
    return np.frombuffer(packed or b"", ">i4").astype(np.int64)
