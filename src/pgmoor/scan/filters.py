"""This module translates the conditions that postgres_fdw sends, by the same rules as any query."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import psycopg

from pgmoor import pgtypes as pg
from pgmoor.caching import BoundedCache
from pgmoor.catalog.pool import Connection
from pgmoor.lake.snapshot import Bound
from pgmoor.offloading import offload
from pgmoor.plan.analysis import slots_sql
from pgmoor.plan.passes.constants import extract_constants
from pgmoor.query import algebra as ir
from pgmoor.query.blockers import Declined
from pgmoor.query.build import build, guard_sql
from pgmoor.query.fields import untested_version
from pgmoor.query.remote import ColumnRef
from pgmoor.scan.trees.printing import tree_of
from pgmoor.sql.macros import Macro
from pgmoor.translate.bounds import bounds
from pgmoor.translate.inputs import lake_value
from pgmoor.translate.long_constants import holds_constant
from pgmoor.translate.relations import RelationTranslator
from pgmoor.translate.values import Environment

_Analysed = tuple[ir.Query, tuple[ir.Column, ...]] | None
_ANALYSED_BYTES_PER_CHARACTER = 200
_analysed: BoundedCache[str, tuple[_Analysed]] = BoundedCache(256)


@dataclass(frozen=True)
class PushedFilters:
    sql: list[str]
    bounds: list[Bound]
    residual: list[int]  # the conditions that PostgreSQL must evaluate, by index
    macros: list[Macro] = field(default_factory=list)


async def push_filters(
    connection: Connection, columns: Mapping[str, ColumnRef], conditions: Sequence[str], values: Sequence[str | None]
) -> PushedFilters:
    pushed = PushedFilters([], [], list(range(len(conditions))))
    if untested_version(connection.info.server_version):
        return pushed
    cursor = psycopg.AsyncRawCursor(connection)
    # The columns are stood in for: touching the foreign table could wait behind DDL that waits for this scan.
    stand_ins = [f"NULL::{await column_type(cursor, column)} AS {alias}" for alias, column in columns.items()]
    sql = f"SELECT {', '.join(conditions)} FROM (SELECT {', '.join(stand_ins)}) t"
    if not (known := _analysed.get(sql)):
        known = (await analyse_expressions(cursor, sql, values),)
        _analysed.put(sql, known, len(sql) * _ANALYSED_BYTES_PER_CHARACTER)
    if not (analysed := known[0]):
        return pushed
    query, inputs = analysed
    constants: list[tuple[str | None]] = []
    if query.slots:
        slots = await offload(len(sql), partial(slots_sql, query.slots, len(values)))
        with suppress(psycopg.DataError):  # perhaps in a branch that no row takes
            constants = await (await cursor.execute(slots, values)).fetchall()
        if not constants:
            return pushed
    unicode = connection.info.parameter_status("server_encoding") == "UTF8"
    expressions = RelationTranslator({}, Environment(tuple(row[0] for row in constants), unicode=unicode)).expressions
    ids = {column.id: ref.id for column, ref in zip(inputs, columns.values(), strict=True)}

    def translate() -> None:
        assert isinstance(query.rel, ir.Project)
        for index, binding in enumerate(query.rel.bindings):
            with suppress(Declined):
                used = (pair for pair in zip(inputs, columns, strict=True) if pair[0].id in binding.expr.free)
                expressions.columns |= {column.id: lake_value(column).derive(name) for column, name in used}
                expressions.context.macros.clear()
                condition = expressions.value(binding.expr).sql
                macros = list(expressions.context.macros.values())
                if all(map(holds_constant, macros)):
                    pushed.bounds.extend(bounds([binding.expr], ids, expressions))
                    pushed.macros.extend(macros)
                    pushed.sql.append(condition)
                    pushed.residual.remove(index)

    await offload(len(sql) + sum(len(row[0] or "") for row in constants), translate)
    return pushed


async def column_type(cursor: psycopg.AsyncRawCursor[tuple[str | None]], column: ColumnRef) -> str:
    """Return a column's type as SQL, with a COLLATE clause if it needs one."""
    if column.collation in (0, pg.DEFAULT_COLLATION):
        return pg.type_sql(column.oid, column.typmod)
    await cursor.execute(f"SELECT {column.collation:d}::regcollation::text")
    return f"{pg.type_sql(column.oid, column.typmod)} COLLATE {(await cursor.fetchall())[0][0]}"


async def analyse_expressions(
    cursor: psycopg.AsyncRawCursor[tuple[str | None]], sql: str, values: Sequence[str | None]
) -> _Analysed:
    guard = guard_sql(sql)
    with suppress(Declined, RecursionError):
        tree, objects, size = await tree_of(cursor, guard, values)
        query = await offload(size, partial(build, tree, objects, guard.encode()))
        if isinstance(query.rel, ir.Project):
            return await offload(size, partial(extract_constants, query)), query.rel.input.columns
    return None
