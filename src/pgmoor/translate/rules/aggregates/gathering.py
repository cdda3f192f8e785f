"""These rules gather a group's values into a text, an array or a JSON document."""

from collections.abc import Iterator

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Ty
from pgmoor.translate.keys import key
from pgmoor.translate.rules.arrays import PLAIN_ELEMENTS
from pgmoor.translate.rules.base import Rule, Site, quoted
from pgmoor.translate.values import Form, Value, for_output, numeric_text, once, padded

_LISTED = (*PLAIN_ELEMENTS, *pg.FLOATS, pg.NUMERIC, pg.TIME, pg.INTERVAL)
_IN_JSON = "JSON, text, integers, numerics, booleans, dates and uuids"


def fits_list(value: Value, array: Ty) -> bool:
    """Say whether a list of such values prints as PostgreSQL's array of them."""
    is_plain = value.form is Form.NATIVE and value.shown == value.scale
    return is_plain and value.oid in _LISTED and array.oid in pg.ELEMENTS


def _listed(site: Site, item: str) -> str:
    """Return the list of an item for each row, or with DISTINCT for each value of the first argument."""
    if not site.clauses.distinct:
        return site.aggregate("list", item, ordered=True)
    # PostgreSQL finds the distinct values by sorting, and users count on it.
    value, sorts = site.args[0], site.clauses.sorts
    if any(sort.expr != site.call.args[0] for sort in sorts) or not all(arg.constant for arg in site.args[1:]):
        site.decline("with DISTINCT over several arguments")
    order = key(site.context, value, True, site.call.collation)
    direction = site.direction(0) if sorts else "ASC"
    nulls_first = bool(sorts) and sorts[0].nulls_first
    late = f"{value.sql} IS {'NOT ' if nulls_first == (direction == 'ASC') else ''}NULL"
    entries = site.aggregate("list", f"struct_pack(late := {late}, k := {order}, item := {item})")

    def items(ordered: str) -> str:
        firsts = f"list_filter({ordered}, lambda e, n: n = 1 OR e.k IS DISTINCT FROM {ordered}[n - 1].k)"
        # Equal values of these types have one spelling.
        is_plain = value.oid in PLAIN_ELEMENTS and (not value.ty.collation or value.ty.collation.deterministic)
        return f"list_transform({ordered if is_plain else firsts}, lambda e: e.item)"

    return once(items, f"list_sort({entries}, '{direction}')", always=True)


def _joined(site: Site, item: str, separator: str) -> str:
    if site.clauses.distinct:
        return f"list_aggregate({_listed(site, item)}, 'string_agg', {separator})"
    return site.aggregate("string_agg", item, separator, ordered=True)


def _string_agg(site: Site) -> str:
    site.constant(1)
    return _joined(site, *site.sql)


def _in_quotes(text: str) -> str:
    return f"""('"' || replace(replace({text}, '\\', '\\\\'), '"', '\\"') || '"')"""


def _array_agg(site: Site) -> Value:
    (value,) = site.args
    if fits_list(value, site.call.ty):
        return value.derive(_listed(site, value.sql))
    is_text = value.form is Form.PRINTED and (value.ty.type.labels or value.oid in (pg.NUMERIC, pg.JSONB))
    if value.ty.type.fails_recheck or not (is_text or value.oid in (pg.NUMERIC, pg.BPCHAR)):
        site.decline("on this type of element")
    items = _joined(site, f"coalesce({_in_quotes(for_output(value))}, 'NULL')", "','")
    return Value(f"('{{' || {items} || '}}')", site.call.ty, Form.RAW)


def _json_string(site: Site, text: str) -> str:
    def escaped(name: str) -> str:
        sql = _in_quotes(name)
        for code, letter in ((9, "t"), (10, "n"), (13, "r")):
            sql = f"replace({sql}, chr({code}), '\\{letter}')"
        usual = f"NOT regexp_matches({name}, '[\\x01-\\x08\\x0b\\x0c\\x0e-\\x1f]')"
        return site.context.assuming(usual, sql, "control characters in JSON")

    return once(escaped, text)


def _json_scalar(site: Site, value: Value) -> tuple[str, bool]:
    """Return the value's text, and whether JSON puts that in quotes."""
    if value.oid in pg.INTEGERS or value.oid == pg.BOOL:
        return f"CAST({value.sql} AS VARCHAR)", False
    if value.oid == pg.NUMERIC:
        return numeric_text(site.context.native(value)), False
    if value.form is Form.NATIVE and value.oid in (*pg.STRINGS, pg.UUID):
        return f"CAST({padded(value)} AS VARCHAR)", True
    if value.oid == pg.DATE:
        usual = "{0} BETWEEN DATE '0001-01-01' AND DATE '9999-12-31' OR isinf({0})"
        text = site.context.assuming(usual, "CAST({0} AS VARCHAR)", "a date outside the years 1 to 9999")
        return once(text.format, value.sql), True
    site.decline("on this type of element")


def _json_value(site: Site, value: Value) -> str:
    parsed_again = site.call.ty.oid == pg.JSONB
    if value.oid == pg.JSON or (value.oid == pg.JSONB and (value.form is Form.PRINTED or parsed_again)):
        sql = value.sql
    else:
        text, is_string = _json_scalar(site, value)
        sql = _json_string(site, text) if is_string else text
    return f"coalesce({sql}, 'null')"


def _document(site: Site, opening: str, member: str, closing: str) -> Value:
    members = _joined(site, member, "', '")
    form = Form.RAW if site.call.ty.oid == pg.JSONB else Form.NATIVE
    return Value(f"('{opening}' || {members} || '{closing}')", site.call.ty, form)


def _json_agg(site: Site) -> Value:
    return _document(site, "[", _json_value(site, site.args[0]), "]")


def _json_object_agg(site: Site) -> Value:
    name, value = site.args
    label = _json_string(site, _json_scalar(site, name)[0])
    # A NULL name is an error only in a row that passes FILTER, so it is raised for the group.
    document = _document(site, "{ ", f"{label} || ' : ' || {_json_value(site, value)}", " }")
    return document.derive(site.context.failing(site.aggregate("bool_or", f"{name.sql} IS NULL"), document.sql))


def rules() -> Iterator[Rule]:
    yield Rule("string_agg(text,text)", _string_agg, "a constant separator", samples={1: quoted(",", "")})
    yield Rule("array_agg(anynonarray)", _array_agg, "numbers, text, booleans, times, uuids and enums", any_form=True)
    for kind in ("json", "jsonb"):
        yield Rule(f"{kind}_agg(anyelement)", _json_agg, _IN_JSON, any_form=True)
        yield Rule(f"{kind}_object_agg(any,any)", _json_object_agg, _IN_JSON, samples={0: ("id",)}, any_form=True)
