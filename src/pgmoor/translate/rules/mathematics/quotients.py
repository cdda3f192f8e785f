"""A quotient that goes straight into the result needs no gamble, so its rows can stream.

No DECIMAL holds every quotient of two numerics. Its text does, and so does a DECIMAL once the quotient is rounded.
"""

from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.translate.rules import division
from pgmoor.translate.rules.mathematics.estimates import estimate, rounded_quickly, with_estimate
from pgmoor.translate.values import Context, Environment, Form, Value, numeric_text, once, with_point

_DIVISION = "/(numeric,numeric)"
_MAX_DIGITS = 37  # of a shifted dividend, with room for its sign
_MAX_DIVISOR_WIDTH = 26  # a remainder times the zeros of a long division's second step must fit 128 bits
_MAX_PLACES = 9
_USUAL_WHOLE = 15  # the digits before the point of any other rounded quotient


def unread_results(rel: ir.Rel) -> set[int]:
    """Find the result's columns that nothing else reads, unless an aggregate or a top-N comes first."""
    if any(isinstance(node, ir.Aggregate) for node in rel.walk()):
        return set()
    unread, found = set(rel.ids), set()
    while True:
        if isinstance(rel, ir.Project) and rel.row_by_row:
            computed = [binding for binding in rel.bindings if not binding.passes]
            found |= unread & {binding.column.id for binding in computed}
            unread.difference_update(*(binding.expr.free for binding in computed))
        elif isinstance(rel, ir.Sort) and not (rel.distinct_on or (rel.keys and rel.drops_rows)):
            unread.difference_update(*(key.expr.free for key in rel.keys))
        else:
            return found
        rel = rel.input


def as_quotient(expr: ir.Expr, environment: Environment) -> tuple[ir.Call, int | None] | None:
    """Return the division that the expression is, or that it rounds to so many places."""
    if not isinstance(expr, ir.Call):
        return None
    match expr.routine.signature, expr.args:
        case ("/(numeric,numeric)", _):
            return expr, None
        case ("round(numeric)", (inner,)):
            places = 0
        case ("round(numeric,int4)", (inner, given)) if text := environment.text_of(given):
            places = int(text)
        case ("numeric(numeric,int4)", (inner, given)) if size := pg.numeric_size(
            int(environment.text_of(given) or -1)
        ):
            places = size[1]
        case _:
            return None
    if isinstance(inner, ir.Call) and inner.routine.signature == _DIVISION and 0 <= places <= _MAX_PLACES:
        return inner, places
    return None


def certain_quotient(context: Context, left: Value, right: Value, places: int | None) -> Value | None:
    """Return a quotient that fails only on a zero divisor, or None if the operands' sizes allow none.

    With `places`, it may be rounded to those already.
    """
    if left.shown != left.scale or right.shown != right.scale or right.width > _MAX_DIVISOR_WIDTH:
        return None
    whole = left.width - left.scale + right.scale
    if whole + max(left.scale, right.scale, places or 0) > _MAX_DIGITS:
        return None
    context.macros |= division.MACROS
    if unrounded := division.surely_unrounded(left, right):
        return unrounded
    if not (right.text or "").strip("-0."):
        context.raises += 1
    return _printed(left, right) if places is None else _rounded(context, left, right, places, whole)


def as_printed(options: list[Value]) -> list[Value]:
    """Make texts of all the numerics that a result is chosen from, if some are texts already."""
    if {value.form for value in options} != {Form.NATIVE, Form.PRINTED}:
        return options
    texts = (numeric_text(value) if value.form is Form.NATIVE else value.sql for value in options)
    pairs = zip(options, texts, strict=True)
    return [value if value.is_null else Value(text, value.ty, Form.PRINTED) for value, text in pairs]


def _printed(left: Value, right: Value) -> Value:
    def text(a: str, b: str) -> str:
        sides = left.derive(a), right.derive(b)
        padded = "repeat('0', greatest(p + 1 - strlen(CAST(abs(q) AS VARCHAR)), 0)) || CAST(abs(q) AS VARCHAR)"
        pointed = f"invoke(lambda t: CASE WHEN p = 0 THEN t ELSE left(t, -p) || '.' || right(t, p) END, {padded})"
        sql = division.from_digits(*sides, f"CASE WHEN q < 0 THEN '-' ELSE '' END || {pointed}")
        if small := division.small_quotient(*sides):
            return f"CASE WHEN {small[0]} THEN {numeric_text(small[1])} ELSE {sql} END"
        return sql

    return Value(once(text, left.sql, right.sql, always=True), left.ty, Form.PRINTED)


def _rounded(context: Context, left: Value, right: Value, places: int, whole: int) -> Value:
    """PostgreSQL rounds twice: to the quotient's own places, and then to these."""
    width = min(max(whole + 1, _USUAL_WHOLE) + places, pg.MAX_DECIMAL_WIDTH)
    cut = f"invoke(lambda d: rounded_quotient(q, 1, d), ten_to(least(p - {places}, {pg.MAX_DECIMAL_WIDTH})))"
    digits = f"CASE WHEN p > {places} THEN {cut} ELSE q * ten_to({places} - p) END"

    def exact(a: str, b: str) -> str:
        return with_point(division.from_digits(left.derive(a), right.derive(b), digits), width, places)

    value = Value(once(exact, left.sql, right.sql, always=True), left.ty, width=width, scale=places, shown=places)
    with_estimate(context, value, f"({estimate(context, left)} / {estimate(context, right)})")
    sql = rounded_quickly(context, "round", value, places, value.sql, width)
    context.estimates.pop(value.sql, None)  # that was of the unrounded quotient
    return replace(value, sql=sql)
