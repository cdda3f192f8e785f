"""This module writes the gambles on how many rows a step gives, which make a top-N or a grouping cheap."""

from dataclasses import dataclass, replace

from pgmoor.query import algebra as ir
from pgmoor.query.blockers import Declined
from pgmoor.translate.rows import FromClause
from pgmoor.translate.values import Context, Environment

FIRST_ROWS = {rows: f"a LIMIT within a local table's first {rows} rows" for rows in (2000, 200_000)}
_FEW_TIES = "few rows that tie at a LIMIT"
_TIES = 2000
FEW_GROUPS = "few groups for PostgreSQL to combine"
MAX_GROUPS = 50_000  # with more, a look-up's second scan costs less than PostgreSQL's work on them


@dataclass(frozen=True, eq=False)
class FilledLimit(ir.Sort):
    """Its input was made from only the first rows of a local table, so it is right only if its LIMIT is reached."""

    fetched: int = 0  # a key of FIRST_ROWS


@dataclass(frozen=True, eq=False)
class Groups(ir.Aggregate):
    """This is the first step of an aggregation that PostgreSQL finishes."""


def without_offset(sort: ir.Sort, environment: Environment) -> ir.Sort | None:
    """Return the sort that also gives the rows which this one skips, if the counts are known."""
    counts = [environment.text_of(expr) or "" for expr in (sort.limit, sort.offset) if expr]
    if not all(map(str.isdecimal, counts)):
        return None
    limit = ir.Const(ir.INT8, str(sum(map(int, counts)))) if sort.limit else None
    return replace(sort, limit=limit, offset=None)


def _may_gamble(context: Context, gamble: str) -> bool:
    environment = context.environment
    return not (gamble in environment.lost or environment.careful or environment.spread or context.correlated)


def filled(context: Context, sort: FilledLimit, rows: FromClause, order: str, needed: int) -> FromClause:
    """Return the first so many rows, and lose the gamble if there are fewer."""
    gamble = FIRST_ROWS[sort.fetched]
    if not 0 < needed <= sort.fetched or not _may_gamble(context, gamble):
        raise Declined("SQL syntax", gamble)
    top = f"SELECT *, true AS filled {rows}{order} LIMIT {needed} OFFSET 0"
    enough = context.unless_lost(f"count(filled) OVER () < {needed}", "true", gamble)
    # The outer join leaves a row to raise the error where there is none.
    return FromClause.of(f"SELECT t.* EXCLUDE (filled) FROM (SELECT true) LEFT JOIN ({top}) t ON true QUALIFY {enough}")


def with_ties(context: Context, select: str, rows: FromClause, window: str, limit: int) -> str:
    """Return the query of FETCH FIRST WITH TIES. Ranking sorts every row, so only the likely ones are ranked."""
    kept = f"rank() OVER ({window}) <= {limit}"
    if not _may_gamble(context, _FEW_TIES):
        return f"{select} {rows} QUALIFY {kept}"
    likely = limit + _TIES
    kept = context.unless_lost(f"{kept} AND row_number() OVER ({window}) = {likely}", kept, _FEW_TIES)
    return f"{select} FROM (SELECT * {rows}{window} LIMIT {likely} OFFSET 0) QUALIFY {kept}"


def few_groups(context: Context, groups: str) -> str:
    """Return the query of these groups, which loses a gamble if they are many and a look-up could do instead."""
    if not context.environment.looks_up or not _may_gamble(context, FEW_GROUPS):
        return groups
    few = context.unless_lost(f"count(*) OVER () > {MAX_GROUPS}", "true", FEW_GROUPS)
    return f"SELECT * FROM ({groups} LIMIT {MAX_GROUPS + 1} OFFSET 0) QUALIFY {few}"
