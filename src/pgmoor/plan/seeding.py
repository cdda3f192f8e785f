"""Decides whether a query fetches its local tables so that the rows can serve later queries.

That means reading each table by itself, without the joins, groups and keys by which PostgreSQL could send fewer rows.
It is done only where it takes about as long as the best other way.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.backend.caller import Caller
from pgmoor.column_cache.local import LocalCache, table_snapshots
from pgmoor.column_cache.pages import Pages
from pgmoor.column_cache.seeds import Seed
from pgmoor.plan.costs import Estimate
from pgmoor.query import algebra as ir
from pgmoor.translate.inputs import CachedRead

WORTH_SEEDING = 0.005  # seconds; a shorter fetch is as well made again
ALLOWANCE = 1.5  # times the best fetch, which is within the error of the estimates
_FOR_ALL_ROWS = 1.2, 0.002  # times and seconds more, for a seed that serves any condition
_PARSING = 4e-7  # seconds for each document
_FEW_KEYS = 5000  # so few rows would have ruled out some of the lake's files


def parsing_seconds(query: ir.Query, reads: Sequence[CachedRead], wanted: Sequence[Pages]) -> float:
    """Estimate what DuckDB takes to filter whole tables by their jsonb. It has text, where PostgreSQL has a tree."""
    nodes = (node for rel in (query.rel, *query.ctes.values()) for node in rel.walk())
    filters = (node for node in nodes if isinstance(node, ir.Filter) and isinstance(node.input, ir.Scan))
    tested = {each for node in filters for condition in node.conditions for each in condition.free}
    rows = {pages.table: pages.extent.rows for pages in wanted if not pages.conditions}
    documents = [read.scan for read in reads for c in read.scan.columns if c.ty.oid == pg.JSONB and c.id in tested]
    return sum(rows.get(scan.table, 0) for scan in documents) * _PARSING


async def seeds_within(
    seconds: float, wanted: Sequence[Pages], cache: LocalCache, caller: Caller, keeps_snapshot: bool
) -> list[Seed] | None:
    """Return a seed for each of these tables, or None if they cannot be fetched in this time, or not be kept."""
    if not all(pages.extent.selectable for pages in wanted):
        return None
    forms = [(replace(pages, conditions=frozenset()), pages) for pages in wanted]
    selects = list(dict.fromkeys(each.select() for pair in forms for each in pair))
    messages = [message for sql in selects for message in caller.call(f"EXPLAIN (FORMAT JSON) {sql}")]
    plans = (json.loads(text or "")[0]["Plan"] for (text,) in caller.values(await caller.exchange(messages)))
    estimates = dict(zip(selects, map(Estimate.of, plans), strict=True))

    def cost(pages: Pages) -> float:
        estimate = replace(estimates[pages.select()], width=round(pages.width))
        return estimate.seconds + estimate.transfer_seconds(len(pages.parts))

    times, more = _FOR_ALL_ROWS
    chosen = [whole if cost(whole) <= cost(filtered) * times + more else filtered for whole, filtered in forms]
    rows = [estimates[pages.select()].rows for pages in chosen]
    if sum(map(cost, chosen)) > seconds:
        return None
    for pages, count in zip(chosen, rows, strict=True):
        if (pages.conditions and count < _FEW_KEYS) or not cache.has_room(pages, count):
            return None
    snapshots = await table_snapshots([pages.table for pages in chosen], caller.fetch)
    if any(snapshot.has_written for snapshot in snapshots):
        return None
    # A map proves something only of a snapshot that is taken after it was read.
    maps = {} if keeps_snapshot else await cache.maps([heap for each in snapshots for heap in each.sizes])
    return [
        Seed(pages, count, before, {heap: maps[heap] for heap in before.sizes if heap in maps})
        for pages, count, before in zip(chosen, rows, snapshots, strict=True)
    ]
