"""This module gets a guard's tree with the server's log silenced, or failing that from the tree of its shape."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import psycopg
from psycopg.pq.abc import PGresult

from pgmoor.caching import BoundedCache, CacheBudget
from pgmoor.offloading import offload
from pgmoor.plan.analysis import PRINT_TREES, TREE_BYTES_PER_CHARACTER, printed_tree
from pgmoor.plan.settings import takes_trees
from pgmoor.query import nodetree
from pgmoor.query.blockers import Declined
from pgmoor.query.masks.mask import Mask
from pgmoor.query.masks.values import Filling
from pgmoor.query.nodetree import Tree
from pgmoor.query.objects import LOOKUP_SQL, Objects, lookup_parameters

_Cursor = psycopg.AsyncRawCursor[tuple[str | None]]

# The connection has set a role without rights. The right to the setting is that of the role that logged in.
_SILENCE_SQL = """
SELECT set_config('role', 'none', true),
       CASE WHEN has_parameter_privilege(session_user, 'log_min_messages', 'SET')
            THEN set_config('log_min_messages', 'fatal', true) ELSE current_setting('log_min_messages') END,
       set_config('role', before, true)
FROM current_setting('role') before
"""
# One statement, or those after the first would be printed too.
_PRINT_SQL = "SELECT " + ", ".join(f"set_config('{name}', '{value}', true)" for name, value in PRINT_TREES.items())
_shapes: BoundedCache[bytes, str] = BoundedCache(1024, CacheBudget(16 << 20))


class FilterTree(NamedTuple):
    tree: Tree
    objects: Objects
    size: int  # a measure of the work that going through the tree takes


async def tree_of(cursor: _Cursor, guard: str, values: Sequence[str | None]) -> FilterTree:
    mask = None
    async with cursor.connection.transaction(force_rollback=True):
        level = (await (await psycopg.AsyncCursor(cursor.connection).execute(_SILENCE_SQL)).fetchall())[0][1]
        if takes_trees(level):
            mask = await offload(len(guard), partial(Mask, guard, True))
            key = await offload(len(guard), lambda: hashlib.sha256(mask.shape.encode()).digest())
            text = _shapes.get(key) or await _print(cursor, await offload(len(guard), mask.text), values)
            _shapes.put(key, text, len(text))
        else:
            text = await _print(cursor, guard, values)
    size = (len(text) + (mask.tree_bytes if mask else 0)) // TREE_BYTES_PER_CHARACTER
    tree = await offload(size, partial(nodetree.parse, text))
    wanted = await offload(size, partial(lookup_parameters, tree, 0))
    objects = Objects((await (await cursor.execute(LOOKUP_SQL, wanted)).fetchall())[0][0] or "")
    if mask:
        if await offload(size, partial(mask.refine, tree, len(values))):  # postgres_fdw's conditions give no cause
            raise Declined("SQL syntax", "a string that is missing from the tree")
        filling = await offload(size, lambda: Filling(mask.blanks(tree), objects, guard))
        sent: list[bytes] = []
        for sql in filling.queries:
            result = (await cursor.execute(sql, prepare=False, binary=True)).pgresult
            assert result is not None
            sent += await offload(size, partial(_first_values, result))
        await offload(size, partial(filling.take, sent, bytes))
    return FilterTree(tree, objects, size)


def _first_values(result: PGresult) -> list[bytes]:
    return [result.get_value(row, 0) or b"" for row in range(result.ntuples)]


async def _print(cursor: _Cursor, guard: str, values: Sequence[str | None]) -> str:
    reports: list[tuple[str | None, str | None]] = []

    def collect(notice: psycopg.errors.Diagnostic) -> None:
        reports.append((notice.source_function, notice.message_detail))

    cursor.connection.add_notice_handler(collect)
    try:
        await cursor.execute(_PRINT_SQL, prepare=False)
        await cursor.execute(guard, values, prepare=False)
    finally:
        cursor.connection.remove_notice_handler(collect)
    size = sum(len(detail or "") for _, detail in reports) // TREE_BYTES_PER_CHARACTER
    if not (printed := await offload(size, partial(printed_tree, reports))):
        raise Declined("SQL syntax", "a statement whose tree was not printed")
    return printed[0]
