"""These rules put values into text: format, the quoting functions, and the encodings of bytes."""

import re
from collections.abc import Iterator

from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.rules.base import Rule, Site, quoted
from pgmoor.translate.rules.strings import printed
from pgmoor.translate.values import once

_DIRECTIVE = re.compile(r"([^%]+)|%(%)|%(?:([1-9][0-9]?)\$)?([sL])")
_LITERAL = (
    r"(CASE WHEN contains({0}, '\') THEN 'E''' ELSE '''' END || replace(replace({0}, '\', '\\'), '''', '''''') || '''')"
)
_NULLABLE = f"coalesce({_LITERAL}, 'NULL')"
_ENCODINGS = {
    "hex": "lower(hex({0}))",
    "base64": r"regexp_replace(base64({0}), '[^=]{{76}}', '\0' || chr(10), 'g')",  # PostgreSQL ends each full line
}


def _format(site: Site) -> str:
    template = site.constant(0)
    directives = list(_DIRECTIVE.finditer(template))
    if site.call.variadic or "".join(found[0] for found in directives) != template:
        site.decline("with this format")
    parts = ["''"]
    used = set()
    position = 0
    for found in directives:
        words, percent, number, kind = found.groups()
        if not kind:
            parts.append(duck_literal(words or percent))
            continue
        position = int(number) if number else position + 1
        if position >= len(site.args):
            site.decline("with too few arguments")
        used.add(position)
        text = printed(site.context, site.args[position])
        parts.append(once(_NULLABLE.format, text) if kind == "L" else text)
    if len(used) < len(site.args) - 1:  # PostgreSQL still evaluates the others, which may fail
        site.decline("with too many arguments")
    return f"concat({', '.join(parts)})"


def _encode(site: Site) -> str:
    return site.fill(_ENCODINGS.get(site.constant(1)) or site.decline("in this format"))


def _decode(site: Site) -> str:
    if site.constant(1) != "hex":
        site.decline("in this format")
    return site.fill("unhex({0})", assumes=("regexp_full_match({0}, '([0-9a-fA-F][0-9a-fA-F])*')", "unusual hex text"))


def _to_bytes(site: Site) -> str:
    if site.constant(1).upper() not in ("UTF8", "UTF-8"):
        site.decline("in this encoding")
    return f"encode({site.sql[0]})"


def rules() -> Iterator[Rule]:
    formats = {0: quoted("%s", "%L, 100%%", "<%1$s%1$s>")}
    yield Rule("format(text,any)", _format, "a constant format with %s and %L", samples=formats, any_form=True)
    yield Rule("quote_literal(text)", _LITERAL)
    yield Rule("quote_nullable(text)", _NULLABLE)
    yield Rule("encode(bytea,text)", _encode, "the formats hex and base64", samples={1: quoted(*_ENCODINGS)})
    yield Rule("decode(text,text)", _decode, "the format hex", samples={1: quoted("hex")})
    utf8 = {1: quoted("UTF8")}
    yield Rule("convert_to(text,name)", _to_bytes, "to UTF8", samples=utf8, any_form=True, counts_characters=True)
    yield Rule("sha256(bytea)", "unhex(sha256({0}))")
