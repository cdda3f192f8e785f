"""These rules cover width_bucket."""

from collections.abc import Iterator

from pgmoor import pgtypes as pg
from pgmoor.translate.keys import comparable
from pgmoor.translate.literals import array_items, literal
from pgmoor.translate.rules.base import Rule, Site
from pgmoor.translate.values import decimal, fit, once, unify

_MAX_BUCKETS = 10**7
_MAX_THRESHOLDS = 200
# PostgreSQL 16 changed the order of the steps, which moves some values on a bucket's edge.
_BEFORE_16 = "trunc({3} * ({0} - {1}) / ({2} - {1}) + 1)"
_SINCE_16 = "least(trunc({3} * (({0} - {1}) / ({2} - {1}))), {3} - 1) + 1"


def _bucket(site: Site, operands: list[str], inside: str, usual: str) -> str:
    """Return the bucket, given a template for a value between the bounds. They may come in either order."""
    template = (
        "CASE WHEN {0} IS NULL OR {1} IS NULL OR {2} IS NULL OR {3} IS NULL THEN NULL "
        "WHEN CASE WHEN {1} < {2} THEN {0} < {1} ELSE {0} > {1} END THEN 0 "
        "WHEN CASE WHEN {1} < {2} THEN {0} >= {2} ELSE {0} <= {2} END THEN {3} + 1 "
        f"ELSE CAST({inside} AS INTEGER) END"
    )
    valid = f"{{1}} <> {{2}} AND {{3}} BETWEEN 1 AND {_MAX_BUCKETS} AND {usual}"
    return once(site.context.assuming(valid, template, "width_bucket of these values").format, *operands)


def _of_float(site: Site) -> str:
    version = site.context.environment.version
    inside = _BEFORE_16 if version < 16 else _SINCE_16
    if not version:
        inside = site.context.assuming(f"{_BEFORE_16} = {_SINCE_16}", inside, "a value on a bucket's edge")
    return _bucket(site, site.sql, inside, "NOT isnan({0}) AND abs({1}) < 1e290 AND abs({2}) < 1e290")


def _of_numeric(site: Site) -> str:
    values = unify(site.context, site.args[:3])
    scale = values[0].scale
    width = fit(site.context, values[0].width - scale + 1, scale)
    reach, span = f"(CAST({{0}} - {{1}} AS DECIMAL(38,{scale})) * {{3}})", "({2} - {1})"

    def counted(reach: str, span: str) -> str:
        # Before PostgreSQL 18 the quotient is rounded first, which shows within 1e-12 of the next bucket.
        rest = f"CAST({reach} % {span} AS DOUBLE) / CAST({span} AS DOUBLE)"
        whole = f"round(CAST({reach} AS DOUBLE) / CAST({span} AS DOUBLE) - {rest}) + 1"
        return site.context.assuming(f"{rest} < 0.99999999999", whole, "a value on a bucket's edge")

    operands = [decimal(value, width, scale) for value in values]
    return _bucket(site, [*operands, site.sql[3]], counted(reach, span), "true")


def _among_thresholds(site: Site) -> str:
    """Search as PostgreSQL does, so that even thresholds out of order give its answer."""
    value = site.args[0]
    items = array_items(site.constant(1))
    if None in items or len(items) > _MAX_THRESHOLDS or pg.ELEMENTS.get(site.args[1].oid) != value.oid:
        site.decline("with these thresholds")
    values = [value, *(literal(item, value.ty) for item in items)]
    operand, *thresholds = comparable(site.context, values, True, site.call.collation)

    def search(name: str, low: int, high: int) -> str:
        if low == high:
            return str(low)
        middle = (low + high) // 2
        below, above = search(name, low, middle), search(name, middle + 1, high)
        return f"CASE WHEN {name} < {thresholds[middle]} THEN {below} ELSE {above} END"

    return once(lambda name: f"CASE WHEN {name} IS NOT NULL THEN {search(name, 0, len(items))} END", operand)


def rules() -> Iterator[Rule]:
    ranges = {1: ("0", "2.5"), 2: ("10000", "-1.5"), 3: ("7",)}
    note = "up to ten million buckets"
    yield Rule("width_bucket(float8,float8,float8,int4)", _of_float, note, samples=ranges)
    yield Rule("width_bucket(numeric,numeric,numeric,int4)", _of_numeric, note, samples=ranges)
    signature = "width_bucket(anycompatible,anycompatiblearray)"
    thresholds = {1: ("ARRAY[-1, 2, 2, 40000]", "ARRAY[2, 0, 1]")}
    yield Rule(signature, _among_thresholds, "up to 200 constant thresholds", samples=thresholds, any_form=True)
