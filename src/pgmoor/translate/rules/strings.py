"""These rules cover text, varchar, char and bytea, and the casts that go through text."""

from collections.abc import Iterator
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Ty
from pgmoor.query.blockers import Declined
from pgmoor.translate.rules.base import Rule, Site, quoted
from pgmoor.translate.rules.text.characters import is_ascii
from pgmoor.translate.rules.text.parsing import PARSED, parsed
from pgmoor.translate.rules.times import ordinary
from pgmoor.translate.values import Context, Form, Value, numeric_text, once, padded

_COUNTS = ("-2", "0", "1", "3", "100")
_START = "CASE WHEN {1} < 1 THEN 1 ELSE {1} END"  # DuckDB counts a negative start from the end
_SIZES = {1: ("5", "7", "24"), 2: ("true",)}


def printed(context: Context, value: Value) -> str:
    """Return the text that the type's output function gives."""
    if value.form is Form.PRINTED:
        return value.sql
    if value.form is Form.NATIVE and value.oid in (*pg.STRINGS, pg.JSON):
        return padded(value)
    value = context.native(value)
    if value.oid == pg.NUMERIC:
        return numeric_text(value)
    if value.oid == pg.BOOL:
        return f"left(CAST({value.sql} AS VARCHAR), 1)"
    if value.oid in (*pg.INTEGERS, pg.UUID, pg.TIME):
        return f"CAST({value.sql} AS VARCHAR)"
    if value.oid == pg.FLOAT8 and context.environment.exact_floats:
        return once(lambda sql: _float_text(context, sql), value.sql)
    if value.oid in (pg.DATE, pg.TIMESTAMP) and context.environment.iso:
        return once(lambda sql: ordinary(context, sql, f"CAST({sql} AS VARCHAR)"), value.sql)
    raise Declined("Type", f"{value.ty.type.name} as text")


def _float_text(context: Context, sql: str) -> str:
    """Both engines print the fewest digits that identify it, but differ where PostgreSQL uses an exponent."""
    text = f"CASE WHEN {sql} = trunc({sql}) THEN CAST({sql} AS VARCHAR)[:-3] ELSE CAST({sql} AS VARCHAR) END"
    moderate = f"{sql} = 0 OR (abs({sql}) >= 1e-4 AND abs({sql}) < 1e15)"
    return context.assuming(moderate, text, "a very large or small float as text")


def cast_through_text(context: Context, value: Value, ty: Ty) -> Value:
    if ty.oid in (pg.TEXT, pg.VARCHAR) or (ty.oid, value.oid) == (pg.JSON, pg.JSONB):
        return Value(printed(context, value), ty)
    is_parsed = ty.oid in PARSED and (ty.oid != pg.BYTEA or context.environment.unicode)
    if not is_parsed or value.oid not in pg.STRINGS:
        raise Declined("Type", f"a cast from {value.ty.type.name} to {ty.type.name}")
    return parsed(context, printed(context, value), ty)


def _concatenate(site: Site) -> str:
    # The operator casts its other side to text, which for these differs from printing it.
    parts = [
        f"CAST({arg.sql} AS VARCHAR)" if arg.oid in (pg.BOOL, pg.BPCHAR) else printed(site.context, arg)
        for arg in site.args
        if arg.form is Form.NATIVE or arg.oid == pg.NUMERIC or arg.ty.type.labels
    ]
    if len(parts) < 2:
        site.decline("of this type")
    return f"({' || '.join(parts)})"


def _concat(site: Site) -> str:
    if site.call.variadic:
        site.decline("with VARIADIC")
    return f"{site.name}({', '.join(printed(site.context, arg) for arg in site.args)})"


def _resize(site: Site) -> Value:
    length = pg.string_length(int(site.constant(1)))
    if length is None or site.constant(2) != "t":
        site.decline("that is not an explicit cast")
    if site.call.ty.oid == pg.VARCHAR:
        return Value(f"left({site.sql[0]}, {length})", site.call.ty)
    return Value(f"rtrim(left({site.sql[0]}, {length}), ' ')", site.call.ty, shown=length)


def _character_rules() -> Iterator[Rule]:
    for name in ("length", "char_length", "character_length"):
        yield Rule(f"{name}(text)", "CAST(length({0}) AS INTEGER)")
        yield Rule(f"{name}(bpchar)", "CAST(length({0}) AS INTEGER)")
    for name in ("left", "right"):
        yield Rule(f"{name}(text,int4)", name + "({0}, {1})", samples={1: _COUNTS})
    for name in ("substr", "substring"):
        yield Rule(f"{name}(text,int4)", f"substring({{0}}, {_START})", samples={1: _COUNTS})
        yield Rule(f"{name}(text,int4,int4)", _substring, samples={1: _COUNTS, 2: _COUNTS})
    for name in ("strpos", "position"):
        yield Rule(f"{name}(text,text)", "CAST(strpos({0}, {1}) AS INTEGER)", bytewise=True)
    for name, duck in (("btrim", "trim"), ("ltrim", "ltrim"), ("rtrim", "rtrim")):
        yield Rule(f"{name}(text)", duck + "({0}, ' ')")
        yield Rule(f"{name}(text,text)", duck + "({0}, {1})")
    for name in ("lpad", "rpad"):
        yield Rule(f"{name}(text,int4)", _pad, samples={1: _COUNTS})
        yield Rule(f"{name}(text,int4,text)", _pad, samples={1: _COUNTS, 2: quoted("xé", "0")})
    alphabets = {1: quoted("abé", "aa"), 2: quoted("X", "", "xyz")}
    yield Rule("translate(text,text,text)", "translate({0}, {1}, {2})", samples=alphabets)
    yield Rule("ascii(text)", "CASE WHEN {0} = '' THEN 0 ELSE unicode({0}) END")
    valid = "{0} BETWEEN 1 AND 55295 OR {0} BETWEEN 57344 AND 1114111"
    yield Rule("chr(int4)", "chr({0})", assumes=(valid, "a number that is no character"))
    yield Rule("bit_length(text)", "CAST(strlen({0}) * 8 AS INTEGER)", raises=True)
    # DuckDB's own reverse keeps a letter and its accents together.
    backwards = "array_to_string(list_reverse(string_split({0}, '')), '')"
    yield Rule("reverse(text)", f"CASE WHEN {is_ascii('{0}')} THEN reverse({{0}}) ELSE {backwards} END")
    yield Rule("overlay(text,text,int4)", _overlay, samples={2: _COUNTS})
    yield Rule("overlay(text,text,int4,int4)", _overlay, samples={1: quoted("xé", ""), 2: _COUNTS, 3: _COUNTS})
    yield Rule("varchar(varchar,int4,bool)", _resize, samples=_SIZES)
    yield Rule("bpchar(bpchar,int4,bool)", _resize, samples=_SIZES)


def _substring(site: Site) -> str:
    _, start, count = site.args
    if start.text and count.text and int(start.text) > 0 and int(count.text) >= 0:
        return site.fill("substring({0}, {1}, {2})")
    rest = "CASE WHEN {1} < 1 THEN greatest(CAST({1} AS BIGINT) + {2} - 1, {2} - {2}) ELSE {2} END"
    return site.fill(f"substring({{0}}, {_START}, {rest})", fails="{2} < 0 AND {0} IS NOT NULL AND {1} IS NOT NULL")


def _overlay(site: Site) -> str:
    end = f"CAST({{2}} AS BIGINT) + {'{3}' if len(site.args) > 3 else 'length({1})'}"
    rest = f"substring({{0}}, {_START.replace('{1}', end)})"
    usual = (f"{{2}} >= 1 AND {end} <= 2147483647", "a start that is not positive")
    return site.fill(f"left({{0}}, {{2}} - 1) || {{1}} || {rest}", assumes=usual)


def _pad(site: Site) -> str:
    length = int(site.constant(1))
    if length > 10_000 or (len(site.args) > 2 and not site.constant(2)):
        site.decline("with an empty fill or a very great length")
    fill = site.sql[2] if len(site.args) > 2 else "' '"
    return f"{site.name}({site.sql[0]}, {max(length, 0)}, {fill})"


def _split_part(site: Site) -> str:
    _, separator, place = site.args
    if separator.text and place.text and int(place.text):  # with no guard, DuckDB may share it and test it early
        return site.fill("split_part({0}, {1}, {2})")
    # With no separator PostgreSQL has one field, and DuckDB one for each character.
    part = (
        "CASE WHEN {0} IS NULL OR {1} IS NULL OR {2} IS NULL THEN NULL WHEN {1} <> '' THEN split_part({0}, {1}, {2}) "
        "WHEN {2} IN (1, -1) THEN {0} ELSE '' END"
    )
    return site.fill(part, fails="{2} = 0 AND {0} IS NOT NULL AND {1} IS NOT NULL")


def rules() -> Iterator[Rule]:
    yield from (replace(rule, counts_characters=True) for rule in _character_rules())
    yield Rule("||(text,text)", "{0} || {1}")
    yield Rule("||(bytea,bytea)", "{0} || {1}")
    yield Rule("||(text,anynonarray)", _concatenate, any_form=True)
    yield Rule("||(anynonarray,text)", _concatenate, any_form=True)
    yield Rule("concat(any)", _concat, any_form=True)
    yield Rule("concat_ws(text,any)", _concat, any_form=True)
    yield Rule("text(bpchar)", "{0}")
    yield Rule("text(bool)", "CAST({0} AS VARCHAR)")
    yield Rule("text(name)", "{0}", any_form=True)
    yield Rule("octet_length(text)", "CAST(strlen({0}) AS INTEGER)")
    yield Rule("length(bytea)", "CAST(octet_length({0}) AS INTEGER)")
    yield Rule("octet_length(bytea)", "CAST(octet_length({0}) AS INTEGER)")
    short = ("strlen({0}) * CAST({1} AS BIGINT) < 1000000", "very long results")
    yield Rule("repeat(text,int4)", "repeat({0}, {1})", assumes=short, samples={1: _COUNTS})
    yield Rule("bit_length(bytea)", "CAST(octet_length({0}) * 8 AS INTEGER)", raises=True)
    yield Rule("md5(text)", "md5({0})")
    yield Rule("md5(bytea)", "md5({0})")
    yield Rule("replace(text,text,text)", "replace({0}, {1}, {2})", bytewise=True, samples={2: quoted("", "é")})
    for name in ("starts_with", "^@"):
        yield Rule(f"{name}(text,text)", "starts_with({0}, {1})", bytewise=True)
    yield Rule("split_part(text,text,int4)", _split_part, bytewise=True, samples={2: _COUNTS})
