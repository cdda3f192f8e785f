"""This module holds integers of more than 38 digits, which BI tools make of hashes so that DISTINCT undoes a fan-out.

One begins as a product with a constant beyond 64 bits, and can be added, subtracted and summed. It goes by its text,
and DuckDB computes with it as a BIGNUM. Anything else that is done to it gambles that it has 38 digits at most.
"""

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.translate.rules.base import Site
from pgmoor.translate.values import LONG_WIDTH, Context, Form, Value, let

_GAMBLE = "a product of integers within 128 bits"
_FACTORS = range(2**63, 10**pg.MAX_DECIMAL_WIDTH)
_PARTS = ("substr", "substring", "left", "right")
_BIGINT_DIGITS = 18
_BITS = {"int4(bit)": (32, "INTEGER"), "int8(bit)": (64, "BIGINT")}


def long_arithmetic(site: Site) -> Value | None:
    """Return the sum, difference or product if it is a long integer."""
    context = site.context
    if site.name != "*" and any(arg.is_long for arg in site.args):
        if not all(arg.is_long or _is_integer(arg) for arg in site.args):
            return None
        left, right = (_bignum(site, arg) for arg in site.args)
        return _long(site, f"({left} {site.name} {right})")
    if site.name != "*" or not all(map(_is_integer, site.args)) or context.environment.careful:
        return None
    constants = [(arg.text or "").removeprefix("-") for arg in site.args]
    is_huge = any(text.isdecimal() and int(text) in _FACTORS for text in constants)
    if not is_huge or sum(arg.width for arg in site.args) <= pg.MAX_DECIMAL_WIDTH:
        return None
    context.gamble("Type", _GAMBLE)
    left, right = (f"CAST({context.integers.get(sql, sql)} AS HUGEINT)" for sql in site.sql)
    return _long(site, f"CAST({left} * {right} AS BIGNUM)")


def long_sum(site: Site) -> Value | None:
    if not site.args[0].is_long or " OVER " in site.clauses.after:
        return None
    return _long(site, site.aggregate("sum", _bignum(site, site.args[0])))


def _is_integer(value: Value) -> bool:
    return value.form is Form.NATIVE and value.scale == 0 and value.shown == 0


def _long(site: Site, sql: str) -> Value:
    text = f"CAST({sql} AS VARCHAR)"
    site.context.integers[text] = sql
    return Value(text, site.call.ty, Form.PRINTED, width=LONG_WIDTH)


def _bignum(site: Site, value: Value) -> str:
    exact = f"CAST({value.sql} AS {'BIGINT' if value.width <= _BIGINT_DIGITS else 'VARCHAR'})"
    return f"CAST({site.context.integers.get(value.sql, exact)} AS BIGNUM)"


def hexadecimal_text(call: ir.Call, context: Context) -> ir.Expr | None:
    """Return the text in text::bit(64)::bigint or text::bit(32)::integer, the usual way to read hexadecimal digits."""
    bits, _ = _BITS.get(call.routine.signature, (0, ""))
    sized = call.args[0] if bits else None
    if not isinstance(sized, ir.Call) or sized.routine.signature != "bit(bit,int4,bool)":
        return None
    cast, *options = sized.args
    if [context.environment.text_of(option) for option in options] not in ([str(bits), "t"], [str(bits), "true"]):
        return None
    is_read = isinstance(cast, ir.Cast) and cast.method == "text" and cast.arg.ty.oid in (pg.TEXT, pg.VARCHAR)
    return cast.arg if is_read and isinstance(cast, ir.Cast) and cast.ty.typmod < 0 else None


def _is_hash(expr: ir.Expr, context: Context) -> bool:
    """Say whether it is an x and part of a hash, which needs no check."""
    if not isinstance(expr, ir.Call) or expr.routine.signature != "||(text,text)":
        return False
    prefix, digits = expr.args
    while isinstance(digits, ir.Call) and digits.routine.builtin and digits.routine.name in _PARTS:
        digits = digits.args[0]
    is_md5 = isinstance(digits, ir.Call) and digits.routine.signature in ("md5(text)", "md5(bytea)")
    return is_md5 and context.environment.text_of(prefix) == "x"


def from_hexadecimal(call: ir.Call, context: Context, source: ir.Expr, text: Value) -> Value:
    """PostgreSQL cuts the digits, or pads them on the right, and takes the first bit for the sign."""
    bits, kind = _BITS[call.routine.signature]

    def read(text: str) -> str:
        unsigned = f"CAST(left('0' || {text} || '{'0' * (bits // 4)}', {2 + bits // 4}) AS U{kind})"
        return f"CAST(xor(CAST({unsigned} AS HUGEINT), {2 ** (bits - 1)}) - {2 ** (bits - 1)} AS {kind})"

    def checked(text: str) -> str:
        return context.assuming(f"regexp_full_match({text}, 'x[0-9a-fA-F]*')", read(text), "bits in another spelling")

    return Value(read(text.sql) if _is_hash(source, context) else let(checked, text.sql), call.ty)
