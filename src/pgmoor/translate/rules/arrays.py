"""These rules cover arrays. DuckDB only ever holds those of one dimension that start at 1."""

from collections.abc import Iterator

from pgmoor import pgtypes as pg
from pgmoor.translate.rules.base import Emit, Rule, Site
from pgmoor.translate.values import Value

PLAIN_ELEMENTS = (*pg.INTEGERS, pg.TEXT, pg.VARCHAR, pg.BOOL, pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ, pg.UUID)


def _plain(template: str) -> Emit:
    def emit(site: Site) -> str:
        collation = site.call.collation
        if pg.ELEMENTS.get(site.args[0].oid) not in PLAIN_ELEMENTS or (collation and not collation.deterministic):
            site.decline("on this type of element")
        return site.fill(template)

    return emit


def _unnest(site: Site) -> Value:
    return site.args[0].derive(f"unnest({site.sql[0]})")


def _series(site: Site) -> str:
    series = f"CAST(generate_series({{0}}, {{1}}) AS {pg.engine_type(site.call.ty.oid)}[])"
    short = ("CAST({1} AS HUGEINT) - {0} < 10000", "a long series")  # DuckDB makes each one whole, as a list
    return f"unnest({site.fill(series, assumes=short)})"


def rules() -> Iterator[Rule]:
    yield Rule("unnest(anyarray)", _unnest, expands=True)
    for name in ("int4", "int8"):
        yield Rule(f"generate_series({name},{name})", _series, "up to 10,000 values for each row", expands=True)
    yield Rule("cardinality(anyarray)", "CAST(len({0}) AS INTEGER)")
    length = "CASE WHEN {1} = 1 THEN CAST(nullif(len({0}), 0) AS INTEGER) END"
    yield Rule("array_length(anyarray,int4)", length)
    yield Rule("array_upper(anyarray,int4)", length)
    # A NULL element is contained in nothing, where DuckDB would pass over it.
    for operator, whole, part in (("@>", "{0}", "{1}"), ("<@", "{1}", "{0}")):
        contains = f"list_has_all({whole}, {part}) AND list_count({part}) = len({part})"
        yield Rule(f"{operator}(anyarray,anyarray)", _plain(f"CASE WHEN {whole} IS NOT NULL THEN {contains} END"))
    yield Rule("&&(anyarray,anyarray)", _plain("list_has_any({0}, {1})"))
    joined = _plain("CASE WHEN {0} IS NULL THEN {1} WHEN {1} IS NULL THEN {0} ELSE list_concat({0}, {1}) END")
    yield Rule("||(anycompatiblearray,anycompatiblearray)", joined)
    yield Rule("array_cat(anycompatiblearray,anycompatiblearray)", joined)
