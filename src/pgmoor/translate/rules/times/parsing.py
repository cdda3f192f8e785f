"""These rules read dates and times from text, and print them. They gamble on spellings that no setting affects."""

from collections.abc import Iterator

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Ty
from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.rules.base import Rule, Site, quoted
from pgmoor.translate.rules.times.formats import STRFTIME
from pgmoor.translate.rules.times.limits import ordinary
from pgmoor.translate.rules.times.templates import Pattern, read_template
from pgmoor.translate.values import Context, Value, let
from pgmoor.translate.zones import to_instant, to_local, to_utc

_READABLE = {name: STRFTIME[name] for name in ("YYYY", "MM", "DD", "HH24", "MI", "SS", "MS", "US")}
_SEPARATORS = frozenset("-/ :._T")
_DAY = "[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}"
_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
_SECOND = r":[0-5][0-9](\.[0-9]{1,6})?"
_OFFSET = "(Z|[-+](0[0-9]|1[0-4])(:?[0-5][0-9])?)"
_CLOCK = f"{_DAY}([ T]{_MINUTE}({_SECOND})?)?"
_INSTANT = f"{_DAY}[ T]{_MINUTE}{_SECOND}{_OFFSET}"


def _by_template(site: Site) -> str:
    """PostgreSQL is lenient in its own ways, so take only a text that the same template would write."""
    items = read_template(site, 1)
    codes = []
    for item, before in zip(items, ["", *items], strict=False):
        if isinstance(item, str) and item in _SEPARATORS and isinstance(before, Pattern):
            codes.append(item)
        elif isinstance(item, Pattern) and item == Pattern(item.keyword) and item.name in _READABLE:
            codes.append(_READABLE[item.name])
        elif item == Pattern("Mon"):
            codes.append("%b")
        else:
            site.decline("with this format")
    fields = [{"%b": "%m", "%g": "%f"}.get(code, code) for code in codes if code not in _SEPARATORS]
    if "%Y" not in fields or len(set(fields)) < len(fields) or isinstance(items[-1], str):
        site.decline("with this format")
    context, template = site.context, duck_literal("".join(codes))

    def read(text: str) -> str:
        def verified(t: str) -> str:
            same = f"strftime({t}, {template}) IS NOT DISTINCT FROM {text}"
            return context.assuming(same, ordinary(context, t, t), "text that departs from its format")

        return let(verified, f"try_strptime({text}, {template})")

    clock = let(read, site.sql[0])
    return f"CAST({clock} AS DATE)" if site.call.ty.oid == pg.DATE else to_instant(context, clock)


def _parsed(context: Context, text: str, oid: int) -> str:
    gamble = f"unusual {pg.BUILTINS[oid].name} text"

    def spelled(pattern: str, sql: str) -> str:
        return context.assuming(f"regexp_full_match({text}, '{pattern}')", sql, gamble)

    if oid == pg.TIME:
        return spelled(f"{_MINUTE}({_SECOND})?", f"CAST({text} AS TIME)")
    if oid == pg.DATE:
        return spelled(f"{_CLOCK}|{_INSTANT}", f"CAST(left({text}, 10) AS DATE)")
    clock = f"CAST({text} AS TIMESTAMP)"
    if oid == pg.TIMESTAMP:  # which ignores an offset
        with_offset = f"CAST(regexp_replace({text}, '{_OFFSET}$', '') AS TIMESTAMP)"
    else:
        clock, with_offset = to_instant(context, clock), f"CAST({text} AS TIMESTAMPTZ)"
    return f"CASE WHEN regexp_full_match({text}, '{_INSTANT}') THEN {with_offset} ELSE {spelled(_CLOCK, clock)} END"


def _instant_text(context: Context, instant: str) -> str:
    def written(t: str) -> str:
        def with_offset(seconds: str) -> str:
            size = f"abs({seconds})"
            full = f"printf('%02d:%02d:%02d', {size} // 3600, {size} // 60 % 60, {size} % 60)"
            length = f"CASE WHEN {size} % 3600 = 0 THEN 2 WHEN {size} % 60 = 0 THEN 5 ELSE 8 END"
            return f"CAST({t} AS VARCHAR) || CASE WHEN {seconds} < 0 THEN '-' ELSE '+' END || left({full}, {length})"

        if context.environment.zone.offsets == (0,):
            return ordinary(context, t, f"CAST({t} AS VARCHAR) || '+00'")
        return ordinary(context, t, let(with_offset, f"(epoch_us({t}) - epoch_us({to_utc(instant)})) // 1000000"))

    return let(written, to_local(context, instant))


def cast_time_through_text(context: Context, value: Value, ty: Ty) -> Value | None:
    """Translate a cast from text to a date or time, or from an instant to text. Return None for any other."""
    strings = (pg.TEXT, pg.VARCHAR)
    if value.oid in strings and ty.oid in (pg.DATE, pg.TIME, pg.TIMESTAMP, pg.TIMESTAMPTZ):
        return Value(let(lambda text: _parsed(context, text, ty.oid), context.native(value).sql), ty)
    printable = context.environment.iso and max(map(abs, context.environment.zone.offsets)) < 100 * 3600
    if value.oid == pg.TIMESTAMPTZ and ty.oid in strings and printable:
        return Value(let(lambda instant: _instant_text(context, instant), context.native(value).sql), ty)
    return None


def rules() -> Iterator[Rule]:
    note = "a constant format of YYYY, MM, Mon, DD, HH24, MI, SS, MS and US, with all their digits"
    for name in ("to_date", "to_timestamp"):
        yield Rule(f"{name}(text,text)", _by_template, note, samples={1: quoted("YYYY-MM-DD", "YYYY")})
