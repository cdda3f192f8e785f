"""The DuckDB query that reads a snapshot, whatever its format.

DuckDB casts every file of one read_parquet call to the first file's types without a word, so only files with the same
layout share a call.
"""

import glob
from collections.abc import Sequence
from dataclasses import dataclass

from pgmoor import pgtypes
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.conversion import convert
from pgmoor.lake.pruning import prune
from pgmoor.lake.snapshot import Bound, DataFile, Layout, Snapshot
from pgmoor.lake.types import Null, PgType, Scalar, common_type
from pgmoor.sql.quoting import duck_literal, identifier

# PostgreSQL's -infinity is the lowest integer, one below DuckDB's. Their +infinity is the same.
_LOWEST = {pgtypes.DATE: -(2**31), pgtypes.TIMESTAMP: -(2**63), pgtypes.TIMESTAMPTZ: -(2**63)}
_STALE = "The source's columns have changed. Run the statement in a new transaction, or recreate the view it reads."


@dataclass(frozen=True)
class Wanted:
    """A column to read, with the type that PostgreSQL expects, which may lag behind the source's."""

    alias: str
    id: str
    oid: int
    typmod: int = -1


@dataclass(frozen=True)
class Scan:
    sql: str
    display_sql: str  # without the paths, which not every reader of a plan may know
    files_read: int
    files_pruned: int


def scan(snapshot: Snapshot, wanted: Sequence[Wanted], bounds: Sequence[Bound], alias: str) -> Scan:
    """With no wanted columns, the query gives one column of no meaning."""
    for column in wanted:
        _check(snapshot, column)
    files = prune(snapshot, bounds)
    groups: dict[Layout, list[DataFile]] = {}
    for file in files:
        groups.setdefault(file.layout, []).append(file)
    queries, displays = [], []
    for layout, group in groups.items():
        before, after = _select(layout, group, wanted, alias)
        paths = ", ".join(duck_literal(glob.escape(file.path)) for file in group)
        queries.append(f"{before}[{paths}]{after}")
        displays.append(f"{before}$pgmoor_files{after}")
    nothing = f"SELECT {_targets(wanted, [_null(column) for column in wanted])} WHERE false"
    sql, display_sql = (" UNION ALL ".join(parts) or nothing for parts in (queries, displays))
    return Scan(sql, display_sql, len(files), len(snapshot.files) - len(files))


def _check(snapshot: Snapshot, wanted: Wanted) -> None:
    column = snapshot.by_id.get(wanted.id)
    if column is None:
        raise SqlError(SqlState.UNDEFINED_COLUMN, f'column "{wanted.id}" no longer exists in the source', _STALE)
    if column.problem:
        raise SqlError(*column.problem.args)
    actual, expected = PgType(column.oid, column.typmod), PgType(wanted.oid, wanted.typmod)
    # A narrower integer either holds the value or raises an error; other casts could round.
    if common_type(actual, expected) != expected and not {actual.oid, expected.oid} <= pgtypes.INTEGERS:
        message = f'column "{column.name}" is now {actual} in the source, not {expected}'
        raise SqlError(SqlState.DATATYPE_MISMATCH, message, _STALE)


def _select(layout: Layout, files: list[DataFile], wanted: Sequence[Wanted], alias: str) -> tuple[str, str]:
    """The query's text before and after its list of files."""
    names = [field.name for field in layout.fields]
    renames = ""
    if len({name.lower() for name in names if name and name.isprintable()}) < len(names):  # DuckDB would rename some
        names = [f"c{position}" for position in range(len(names))]
        renames = f"({', '.join(names)})"
    values = []
    options = "hive_partitioning = false"
    for column in wanted:
        position = layout.positions.get(column.id)
        if position is None:
            values.append(_null(column))
            continue
        stored = layout.fields[position].type
        value = convert(identifier(alias, names[position]), stored, PgType(column.oid, column.typmod))
        if column.oid in _LOWEST and any(file.statistics[position].low == _LOWEST[column.oid] for file in files):
            value = f"CASE WHEN {value} < '-infinity' THEN '-infinity' ELSE {value} END"
        values.append(value)
    read = (layout.fields[layout.positions[column.id]].type for column in wanted if column.id in layout.positions)
    if any(not isinstance(stored, Scalar) or stored.shown.oid in pgtypes.FLOATS for stored in read):
        options += ", can_have_nan = true"  # statistics leave NaN out, and DuckDB would skip row groups by them
    return f"SELECT {_targets(wanted, values)} FROM read_parquet(", f", {options}) AS {identifier(alias)}{renames}"


def _null(column: Wanted) -> str:
    return convert("NULL", Null(), PgType(column.oid, column.typmod))


def _targets(wanted: Sequence[Wanted], values: list[str]) -> str:
    pairs = zip(values, wanted, strict=True)
    return ", ".join(f"{value} AS {identifier(column.alias)}" for value, column in pairs) or "true AS present"
