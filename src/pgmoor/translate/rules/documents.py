"""These rules read jsonb. DuckDB reads numbers as floats and keeps the first of equal keys, so both are checked for."""

import re
from collections.abc import Iterator

from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.literals import array_items
from pgmoor.translate.rules.base import Rule, Site, quoted
from pgmoor.translate.values import Context, Form, Value, once

_PLAIN_KEY = re.compile(r"[^\W\d][\w -]*")
_UNUSUAL = "JSON with fractions or repeated keys"


def _step(context: Context, document: str, step: str | int) -> str:
    def extract(json: str) -> str:
        if isinstance(step, int):  # to jsonb, a scalar is an array of one
            scalar = json if step == 0 else "NULL"
            item = f"json_extract({json}, '$[{step}]')"
            return f"CASE json_type({json}) WHEN 'ARRAY' THEN {item} WHEN 'OBJECT' THEN NULL ELSE {scalar} END"
        once_only = f"len(list_filter(json_keys({json}), lambda k: k = {duck_literal(step)})) < 2"
        return context.assuming(once_only, f"""json_extract({json}, '$."{step}"')""", _UNUSUAL)

    return once(extract, document)


def _access(site: Site) -> Value | str:
    key = site.constant(1)
    context = site.context
    steps: list[str | int | None] = [*array_items(key)] if "#" in site.name else [key]
    if site.call.routine.arguments[1] == "int4" and int(key) >= 0:
        steps = [int(key)]
    sql = site.sql[0]
    for step in steps or [None]:
        if step is None or (isinstance(step, str) and not _PLAIN_KEY.fullmatch(step)):
            site.decline("with this key")
        sql = _step(context, sql, step)
    if site.name.endswith(">>"):
        simple = "json_type({0}) IN ('VARCHAR', 'BOOLEAN', 'NULL') OR regexp_full_match({0}, '0|-?[1-9][0-9]*')"
        return once(context.assuming(simple, "json_extract_string({0}, '$')", _UNUSUAL).format, sql)
    whole = context.assuming("NOT regexp_matches({0}, '[0-9][.eE]')", "CAST({0} AS VARCHAR)", _UNUSUAL)
    return Value(once(whole.format, sql), site.call.ty, Form.RAW)


def rules() -> Iterator[Rule]:
    samples = {"text": quoted("a", "b c"), "int4": ("0", "1"), "_text": quoted("{a,a}", "{a}")}
    note = "a constant key or index, and a result without fractions"
    for argument, operator in (("text", "->"), ("int4", "->"), ("_text", "#>")):
        for name in (operator, operator + ">"):
            yield Rule(f"{name}(jsonb,{argument})", _access, note, samples={1: samples[argument]}, any_form=True)
