"""Writes the queries that read a local table by page: all pages, or those that differ from the cached ones.

A row that a later snapshot sees, and whose inserter had ended before the cached snapshot began, is in the cache, on the
same page. So a page that has only such rows, and as many as the cache, has not changed. That holds for the rows that
pass an immutable condition too, and for the pages of one number in all partitions together.
"""

import math
import uuid
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pgmoor import pgtypes
from pgmoor.column_cache.conditions import Conditions
from pgmoor.column_cache.extents import CHUNK_PAGES, ON_PAGE, Extent, most_characters, page_ranges
from pgmoor.column_cache.snapshots import CacheValidity
from pgmoor.engine.inputs import CHUNK_BYTES, IN_RANGE, TID
from pgmoor.engine.jobs import InputColumn, LocalInput
from pgmoor.query import algebra as ir
from pgmoor.query.objects import Table
from pgmoor.sql.quoting import identifier
from pgmoor.translate.inputs import Transfer

_MAX_ROWS_ON_PAGE = 2**20  # in all partitions
MAX_SUSPECTS = 2**21  # that one statement checks; their list takes PostgreSQL's memory
_PIECE = 16384  # numbers, after which another thread may have a turn
_CHANGED_BYTES = 8 << 20  # with more, a copy is not worth patching
_TID_BYTES = 6
_TID = InputColumn("page", TID, nullable=False)
_PAGE = InputColumn("page", pgtypes.INT4, nullable=False)
_PRESENT = InputColumn("present", pgtypes.BOOL)


@dataclass(frozen=True)
class Part:
    """A part is one column of a table, as some query read it."""

    number: int
    column: ir.Column
    transfer: Transfer
    width: float  # in bytes


@dataclass(frozen=True)
class Pages:
    table: Table
    extent: Extent
    parts: Mapping[Hashable, Part]
    conditions: Conditions = frozenset()
    view: str | None = None  # through which to read the table

    @cached_property
    def names(self) -> dict[Hashable, str]:
        """Name the columns, for the cached table and for these inputs."""
        return {key: f"{self.table.attributes[part.number].name}_{part.number}" for key, part in self.parts.items()}

    @cached_property
    def _columns(self) -> tuple[InputColumn, ...]:
        def column(name: str, part: Part) -> InputColumn:
            sent, nullable = part.transfer, not self.table.attributes[part.number].not_null
            return InputColumn(name, sent.oid, sent.typmod, nullable, most_characters(part.column.ty))

        return tuple(map(column, self.names.values(), self.parts.values()))

    @property
    def width(self) -> float:
        return _TID_BYTES + sum(part.width for part in self.parts.values())

    @property
    def _rows_on_page(self) -> float:
        return max(self.extent.rows / max(self.extent.pages, 1), 1)

    def _pages_for(self, size: int) -> int:
        """Count the pages whose rows pack into so many bytes."""
        return min(math.ceil(size / (self.width * self._rows_on_page)), CHUNK_PAGES)

    def _from(self, pages: str) -> str:
        """The table gets an alias, since its own name could hide `p`."""
        source = self.view or f"{'' if self.extent.partitioned else 'ONLY '}{self.table.sql}"
        return f"FROM {source} heap WHERE {' AND '.join([pages, *(f'({each})' for each in sorted(self.conditions))])}"

    def select(self, pages: str = "true", first: str = "ctid") -> str:
        parts = self.parts.values()
        columns = (f"{identifier(self.table.attributes[p.number].name)} AS {p.column.name}" for p in parts)
        outputs = ", ".join([first, *(p.transfer.sql for p in parts)])
        return f"SELECT {outputs} FROM (SELECT {', '.join(['ctid', *columns])} {self._from(pages)}) t"

    def whole(self, count: int) -> LocalInput:
        """Each select is for a statement of its own."""
        step = self._pages_for(CHUNK_BYTES)
        selects = tuple(map(self.select, page_ranges(range(0, max(count, 1), step))))
        rows = min(step, count) * self._rows_on_page
        columns = (_TID, *self._columns)
        return LocalInput(f"whole_{self.table.oid}", columns, selects, (), rows, self.width, scans=True)

    def fetched(self, rows: float) -> LocalInput:
        """Select the rows in one statement. So many are expected."""
        rows = most_rows(rows, self.extent)
        ranges = self.extent.ranges(max(math.ceil(rows * self.width / CHUNK_BYTES), self.extent.least_ranges))
        name, columns, selects = f"seed_{uuid.uuid4().hex[:12]}", (_TID, *self._columns), (self.select(IN_RANGE),)
        each = rows / len(ranges)
        return LocalInput(name, columns, selects, ranges, each, self.width, self.extent.most_lanes, scans=True)

    @property
    def setting(self) -> str:
        """It holds `suspects_text`. Unlike a parameter, it can be given after the statement takes its snapshot."""
        return f"pgmoor.pages_{self.table.oid}"

    def changed(self, validity: CacheValidity) -> LocalInput:
        """Select the rows of each suspect page that differs, or one that is not `present`, up to `max_changed`."""
        step = f"pg_catalog.int8div(s, {_MAX_ROWS_ON_PAGE})::pg_catalog.int4 OPERATOR(pg_catalog.+) 1"
        suspects = (
            f"SELECT (pg_catalog.sum({step}) OVER (ROWS UNBOUNDED PRECEDING) OPERATOR(pg_catalog.-) 1)"
            "::pg_catalog.int4 AS page, "
            f"pg_catalog.int8mod(s, {_MAX_ROWS_ON_PAGE}) AS count "
            f"FROM pg_catalog.unnest((SELECT pg_catalog.current_setting('{self.setting}')::pg_catalog.int8[])) s"
        )
        differs = (
            "SELECT pg_catalog.count(*) OPERATOR(pg_catalog.<>) p.count "
            "OR pg_catalog.min(pg_catalog.age(xmin)) OPERATOR(pg_catalog.<=) "
            f"pg_catalog.age('{validity.snapshot.xmin % 2**32}'::pg_catalog.xid) {self._from(ON_PAGE)}"
        )
        rows = f"LATERAL ({self.select(ON_PAGE, 'true')} OFFSET 0) r"  # OFFSET keeps the scan inside the loop
        select = (
            f"SELECT p.page, r.* FROM (SELECT page FROM ({suspects}) p WHERE ({differs}) OFFSET 0) p "
            f"LEFT JOIN {rows} ON true LIMIT {self.max_changed(validity) + 1}"
        )
        columns = (replace(column, nullable=True) for column in self._columns)
        return LocalInput(f"changed_{self.table.oid}", (_PAGE, _PRESENT, *columns), (select,))

    def max_changed(self, validity: CacheValidity) -> int:
        return self._pages_for(_CHANGED_BYTES) * max(int(validity.counts.sum()) // max(len(validity.counts), 1), 8)

    def patched(self, cached: str, pages: NDArray[np.int64], *first: str) -> str:
        """Write DuckDB's query of the cached table, with these pages replaced by those of `changed`."""
        names = ", ".join([*first, *map(identifier, self.names.values())]) or "true"
        if not len(pages):
            return f"SELECT {names} FROM {cached}"
        changed = f"changed_{self.table.oid}"
        return (
            f"SELECT {names} FROM {cached} WHERE page NOT IN (SELECT page FROM {changed}) "
            f"UNION ALL SELECT {names} FROM {changed} WHERE present"
        )


def most_rows(rows: float, extent: Extent) -> float:
    """Say how many rows a filtered scan may give, if the planner expects so many. It may be far off."""
    return max(min(8 * rows, extent.rows), rows, 1)


def suspects_text(validity: CacheValidity, pages: NDArray[np.int64]) -> str:
    """Give each page as the gap before it and its cached rows. That is short when most pages are suspect."""
    numbers = (np.diff(pages, prepend=-1) - 1) * _MAX_ROWS_ON_PAGE + validity.rows_on(pages)
    pieces = (numbers[start : start + _PIECE].tolist() for start in range(0, len(numbers), _PIECE))
    return "{" + ",".join(str(piece)[1:-1].replace(" ", "") for piece in pieces) + "}"


def pages_in(packed: bytes | None) -> NDArray[np.int64]:
    """Read the page of each row, from an input's first packed column."""
    return np.frombuffer(packed or b"", ">i4").astype(np.int64)


def pages_of_rows(tids: bytes) -> NDArray[np.int64]:
    return np.frombuffer(tids, [("page", ">u4"), ("item", ">u2")])["page"].astype(np.int64)


def with_counts(counts: NDArray[np.int64], pages: NDArray[np.int64]) -> NDArray[np.int64]:
    """Add a row on each of these pages to the counts, in place if they are long enough."""
    if len(pages):
        first, end = int(pages.min()), int(pages.max()) + 1
        counts = counts if end <= len(counts) else np.pad(counts, (0, end - len(counts)))
        counts[first:end] += np.bincount(pages - first)
    return counts
