"""A long constant array goes to DuckDB as one string, which DuckDB splits. An expression for each item costs far more.

That string, like any very long one, is in a macro, so that the query's own SQL stays short.
"""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.offloading import SLICE
from pgmoor.query.algebra import Ty
from pgmoor.query.blockers import Declined
from pgmoor.sql.macros import Macro
from pgmoor.translate.literals import MAX_EXPRESSION_BYTES, is_plain_instant, item_batches
from pgmoor.translate.values import Context, Value

_LONG = 16 << 10  # characters
_TOO_LONG_TO_SPELL = 256 << 10
_INSTANTS = (pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ)
# DuckDB's cast reads the canonical text of these. The functions put that text in the order of the values.
_ORDERS: dict[int, Callable[[str], Any]] = {
    **dict.fromkeys(pg.INTEGERS, int),
    **dict.fromkeys((pg.TEXT, pg.VARCHAR, pg.UUID, *_INSTANTS), str),
}
_PREFIX = "constant_"
_SEPARATORS = [chr(code) for code in range(31, 0, -1)]


def is_packable(text: str, element: int, careful: bool) -> bool:
    """DuckDB takes a subquery in fewer places than a list, so a careful translation spells out what it can."""
    return element in _ORDERS and len(text) > (_TOO_LONG_TO_SPELL if careful else _LONG)


def holds_constant(macro: Macro) -> bool:
    return macro.name.startswith(_PREFIX)


def packed_items(context: Context, text: str, ty: Ty) -> tuple[Value, str]:
    """Return an item of the array, and the FROM clause that gives one for each. `ty` is the items' type."""
    separator = next((each for each in _SEPARATORS if each not in text), None)
    if separator is None:
        raise Declined("Type", "a long array that has every control character")
    pieces = []
    has_null = False
    for batch in item_batches(text):
        items = [item for item in batch if item is not None]
        has_null |= len(items) < len(batch)
        if ty.oid in _INSTANTS and not all(map(is_plain_instant, items)):
            raise Declined("Type", "a date outside the years 1 to 9999")
        if items:
            pieces += [separator.join(items), separator]
    selects = ["SELECT CAST(NULL AS VARCHAR) AS item"] if has_null else []
    if pieces:
        # Split where it is a column, or DuckDB's planner would make an object of each item.
        split = f"unnest(string_split(items, chr({ord(separator)})))"
        selects.append(f"SELECT {split} AS item FROM (SELECT {_string(context, pieces[:-1])} AS items)")
    context.gambles |= len(text) <= _TOO_LONG_TO_SPELL
    return Value(f"CAST(item AS {pg.engine_type(ty.oid)})", ty), f"FROM ({' UNION ALL '.join(selects)})"


def long_text(context: Context, text: str | None, ty: Ty) -> Value | None:
    """Return a string that is too long for an expression. It counts as no constant, so that no rule reads it."""
    if text is None or len(text) <= MAX_EXPRESSION_BYTES // 2 or ty.oid not in (pg.TEXT, pg.VARCHAR):
        return None
    return Value(_string(context, (text[at : at + SLICE] for at in range(0, len(text), SLICE))), ty)


def _string(context: Context, pieces: Iterable[str]) -> str:
    """Define a macro for the string that these pieces make up, and return its call."""
    quoted = [piece.replace("'", "''") for piece in pieces]
    digest = hashlib.sha256()
    for piece in quoted:
        digest.update(piece.encode(errors="surrogateescape"))
    name = _PREFIX + digest.hexdigest()[:32]
    context.macros[name] = Macro(name, "".join(["() AS '", *quoted, "'"]))
    return f"{name}()"


def listed_or_ends(text: str, element: int, most: int) -> tuple[tuple[str, ...], bool]:
    """Return the items that are not NULL and True, or if there are over `most`, the least and greatest and False."""
    order = _ORDERS[element]
    kept: list[str] = []
    is_all = True
    for batch in item_batches(text):
        kept += [item for item in batch if item is not None]
        if len(kept) > (most if is_all else 2):
            kept, is_all = [min(kept, key=order), max(kept, key=order)], False
    return tuple(kept), is_all
