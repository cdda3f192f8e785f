"""These rules cover text, varchar, char and bytea, and the casts that go through text."""

from collections.abc import Iterator
from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Ty
from pgmoor.query.blockers import Declined
from pgmoor.translate.rules.base import Rule, Site, quoted
from pgmoor.translate.rules.text import casing, regexes
from pgmoor.translate.rules.times import ordinary
from pgmoor.translate.values import Context, Form, Value, numeric_text, once, padded

_COUNTS = ("-2", "0", "1", "3", "100")
_START = "CASE WHEN {1} < 1 THEN 1 ELSE {1} END"  # DuckDB counts a negative start from the end
_SIZES = {1: ("5", "7", "24"), 2: ("true",)}
_PARSED = {  # the plainest spellings, which both sides read alike under every setting
    **dict.fromkeys(pg.INTEGERS, "-?[0-9]+"),
    pg.DATE: "[1-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]",
    pg.UUID: "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
}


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
    if value.oid in (pg.DATE, pg.TIMESTAMP) and context.environment.iso:
        return once(lambda sql: ordinary(context, sql, f"CAST({sql} AS VARCHAR)"), value.sql)
    raise Declined("Type", f"{value.ty.type.name} as text")


def cast_through_text(context: Context, value: Value, ty: Ty) -> Value:
    if ty.oid in (pg.TEXT, pg.VARCHAR) or (ty.oid, value.oid) == (pg.JSON, pg.JSONB):
        return Value(printed(context, value), ty)
    if ty.oid not in _PARSED or value.oid not in pg.STRINGS:
        raise Declined("Type", f"a cast from {value.ty.type.name} to {ty.type.name}")

    def parse(text: str) -> str:
        plain = f"regexp_full_match({text}, '{_PARSED[ty.oid]}')"
        return context.assuming(plain, f"CAST({text} AS {pg.engine_type(ty.oid)})", f"unusual {ty.type.name} text")

    return Value(once(parse, printed(context, value)), ty)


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
    yield Rule("varchar(varchar,int4,bool)", _resize, samples=_SIZES)
    yield Rule("bpchar(bpchar,int4,bool)", _resize, samples=_SIZES)


def _substring(site: Site) -> str:
    _, start, count = site.args
    if start.text and count.text and int(start.text) > 0 and int(count.text) >= 0:
        return site.fill("substring({0}, {1}, {2})")
    rest = "CASE WHEN {1} < 1 THEN greatest(CAST({1} AS BIGINT) + {2} - 1, {2} - {2}) ELSE {2} END"
    return site.fill(f"substring({{0}}, {_START}, {rest})", fails="{2} < 0 AND {0} IS NOT NULL AND {1} IS NOT NULL")


def _hex(site: Site) -> str:
    return site.fill("lower(hex({0}))") if site.constant(1) == "hex" else site.decline("in this format")


def _pad(site: Site) -> str:
    length = int(site.constant(1))
    if length > 10_000 or (len(site.args) > 2 and not site.constant(2)):
        site.decline("with an empty fill or a very great length")
    fill = site.sql[2] if len(site.args) > 2 else "' '"
    return f"{site.name}({site.sql[0]}, {max(length, 0)}, {fill})"


def rules() -> Iterator[Rule]:
    yield from casing.rules()
    yield from regexes.rules()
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
    yield Rule("encode(bytea,text)", _hex, "the format hex", samples={1: quoted("hex")})
    yield Rule("md5(text)", "md5({0})")
    yield Rule("md5(bytea)", "md5({0})")
    yield Rule("replace(text,text,text)", "replace({0}, {1}, {2})", bytewise=True, samples={2: quoted("", "é")})
    yield Rule("starts_with(text,text)", "starts_with({0}, {1})", bytewise=True)
    # With no separator PostgreSQL has one field, and DuckDB one for each character.
    part = (
        "CASE WHEN {0} IS NULL OR {1} IS NULL OR {2} IS NULL THEN NULL WHEN {1} <> '' THEN split_part({0}, {1}, {2}) "
        "WHEN {2} IN (1, -1) THEN {0} ELSE '' END"
    )
    fails = "{2} = 0 AND {0} IS NOT NULL AND {1} IS NOT NULL"
    yield Rule("split_part(text,text,int4)", part, fails=fails, bytewise=True, samples={2: _COUNTS})
