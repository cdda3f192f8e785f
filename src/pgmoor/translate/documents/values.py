"""This module translates the members of documents that DuckDB holds as JSON text."""

from collections.abc import Callable

from pgmoor import pgtypes as pg
from pgmoor.lake.nested import json_text, reading
from pgmoor.lake.nested.json_text import let
from pgmoor.lake.nested.members import Aspect, Member
from pgmoor.lake.nested.spots import InText
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Expr, Ty
from pgmoor.query.blockers import Declined
from pgmoor.translate.documents.nodes import Read, Settled, is_unnested, is_unnested_with_null
from pgmoor.translate.documents.spelling import Speller, parsed_text
from pgmoor.translate.values import Context, Form, Value, loss_message

_INVALID = "text that may not be valid JSON"
_CONTAINERS = "the equality of JSON objects and arrays"


def document_value(expr: Expr, context: Context, translate: Callable[[Expr], Value]) -> Value | None:
    """Translate the expression if it reads a document."""
    if isinstance(expr, Read):
        return _read(expr, context, translate)
    if isinstance(expr, Settled):
        sql = reading.noted(translate(expr.noted).sql, expr.member, settling(context, expr.member))
        return held_value(f"({sql})", expr.ty)
    if isinstance(expr, ir.Call) and is_unnested(expr):
        items = translate(expr.args[0])
        return items.derive(f"unnest({items.sql})")
    if isinstance(expr, ir.Call) and is_unnested_with_null(expr):
        items = translate(expr.args[0])
        return items.derive(f"unnest(coalesce({items.sql}, [NULL]))")
    if text := parsed_text(expr):
        form = Form.RAW if expr.ty.oid == pg.JSONB else Form.NATIVE
        return Value(_valid(context, translate(text).sql), expr.ty, form)
    spelled = Speller(context.environment).spelled(expr)
    return translate(spelled) if spelled else None


def held_value(sql: str, ty: Ty) -> Value:
    return Value(sql, ty, {pg.JSONB: Form.RAW, pg.NUMERIC: Form.PRINTED}.get(ty.oid, Form.NATIVE))


def settling(context: Context, member: Member) -> reading.Settle:
    """Gamble that the member is never in doubt."""
    if not context.environment.unicode:  # which may refuse an escape
        raise Declined("Type", "JSON in a database that is not UTF8")
    if member.deferred:
        return reading.noting
    return reading.failing(_wager(context, member.doubt) if member.doubt else "")


def scalar_key(context: Context, value: Value) -> str:
    """Return a key that is equal exactly where jsonb values are, so long as they are scalars."""
    settle = reading.failing(_wager(context, _CONTAINERS))
    return InText(sql=value.sql).bound(lambda spot: settle(spot.is_container(), reading.identity(spot)))


def _wager(context: Context, gamble: str) -> str:
    """Take the gamble, and return the message that tells of its loss."""
    context.gamble("Type", gamble)
    context.assumed.add(gamble)
    return loss_message(gamble)


def _valid(context: Context, text: str) -> str:
    """Return the text, and lose a gamble if PostgreSQL might refuse it."""
    settle = reading.failing(_wager(context, _INVALID))
    context.raises += 1
    return let(text, lambda name: settle(f"{name} IS NOT NULL AND {json_text.if_valid(name)} IS NULL", name))


def _read(read: Read, context: Context, translate: Callable[[Expr], Value]) -> Value:
    document, member = read.document, read.member
    settle = settling(context, member)
    text = translate(document).sql
    if document.ty.oid == pg.JSON and not parsed_text(document):  # its operators refuse some text that the type takes
        text = _valid(context, text)
    if member.aspect in (Aspect.PARSED, Aspect.CAST, Aspect.LENGTH):
        context.raises += 1
    return held_value(f"({reading.read_text(text, member, settle)})", read.ty)
