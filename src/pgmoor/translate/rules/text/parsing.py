"""This module casts text to other types. It gambles on the plainest spellings, which both engines read alike."""

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Ty
from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.values import Context, Form, Value, once

_SPELLINGS = {
    **dict.fromkeys(pg.INTEGERS, " *[-+]?[0-9]+ *"),
    # These are too short to overflow or underflow, which only PostgreSQL refuses.
    pg.FLOAT4: r"-?[0-9]{1,30}(\.[0-9]{1,30})?",
    pg.FLOAT8: r"-?[0-9]{1,30}(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,2})?",
    pg.DATE: "[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}",
}
# A numeric as PostgreSQL prints it, which has no minus before a zero.
_NUMERIC = r"-?[1-9][0-9]{0,99}(\.[0-9]{1,99})?|0(\.[0-9]{1,99})?|-0\.0{0,99}[1-9][0-9]{0,99}"
_TRUE = ("true", "t", "1", "True", "TRUE", "T", "yes", "y", "Y", "on")
_FALSE = ("false", "f", "0", "False", "FALSE", "F", "no", "n", "N", "off")
PARSED = frozenset({*_SPELLINGS, pg.NUMERIC, pg.BOOL, pg.UUID, pg.BYTEA})


def parsed(context: Context, text: str, ty: Ty) -> Value:
    gamble = f"unusual {ty.type.name} text"

    def parse(text: str) -> str:
        if ty.oid != pg.UUID:
            return context.assuming(*_reading(text, ty.oid), gamble)
        # DuckDB checks the digits, but takes hyphens anywhere. A cast that cannot fail runs once for each entry of a
        # column's dictionary.
        value = f"coalesce(TRY_CAST({text} AS UUID), {context.assuming(f'{text} IS NULL', 'NULL', gamble)})"
        return context.assuming(f"{text} LIKE '________-____-____-____-____________'", value, gamble)

    return Value(once(parse, text), ty, Form.PRINTED if ty.oid == pg.NUMERIC else Form.NATIVE)


def _reading(text: str, oid: int) -> tuple[str, str]:
    """Return the condition that the text is plain, and its value if so."""
    if oid == pg.NUMERIC:
        return f"regexp_full_match({text}, '{_NUMERIC}')", text
    if oid == pg.BOOL:
        true, known = (", ".join(map(duck_literal, words)) for words in (_TRUE, _TRUE + _FALSE))
        return f"list_contains([{known}], {text})", f"list_contains([{true}], {text})"
    if oid == pg.BYTEA:
        return f"NOT contains({text}, '\\')", f"encode({text})"
    return f"regexp_full_match({text}, '{_SPELLINGS[oid]}')", f"CAST({text} AS {pg.engine_type(oid)})"
