"""This module writes the offsets of a window's frame, and the sort key from which RANGE measures them."""

from collections.abc import Sequence
from typing import NamedTuple

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Over
from pgmoor.query.blockers import Declined
from pgmoor.translate.literals import interval_parts
from pgmoor.translate.values import Context, Form, Value, decimal
from pgmoor.values.zones import UTC

_FAR_OFF = (12_000, 365_000, 2**55)  # months, days and microseconds: each about a thousand years


class Frame(NamedTuple):
    sql: str
    key: str = "{}"  # the template of the sort key


def frame(context: Context, over: Over, offsets: Sequence[Value], key: Value | None) -> Frame:
    """`key` is the window's first sort key."""
    if all(offset.oid in pg.INTEGERS and 0 <= int(offset.text or -1) < 2**31 for offset in offsets):
        widened = offsets and over.unit == "RANGE"  # so that key + offset cannot overflow
        counts = (offset.text for offset in offsets)
        return Frame(over.frame.format(*counts), "CAST({} AS HUGEINT)" if widened else "{}")
    if over.unit == "RANGE" and key and all(offset.text and offset.form is Form.NATIVE for offset in offsets):
        if key.oid in (pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ):
            return _of_time(context, over, offsets, key)
        if key.oid == pg.NUMERIC and not any(str(offset.text).startswith("-") for offset in offsets):
            scale = max(value.scale for value in (context.native(key), *offsets))
            context.risks = True  # of an overflow
            amounts = (decimal(offset, pg.MAX_DECIMAL_WIDTH, scale) for offset in offsets)
            return Frame(over.frame.format(*amounts), f"CAST({{}} AS DECIMAL({pg.MAX_DECIMAL_WIDTH},{scale}))")
    raise Declined("SQL syntax", "a window frame whose offset is not a constant count, amount or length of time")


def _of_time(context: Context, over: Over, offsets: Sequence[Value], key: Value) -> Frame:
    spans = [interval_parts(str(offset.text)) for offset in offsets]
    if not all(0 <= part < limit for span in spans for part, limit in zip(span, _FAR_OFF, strict=True)):
        raise Declined("SQL syntax", "a window frame whose offset is negative or huge")
    if key.oid == pg.TIMESTAMPTZ and context.environment.zone != UTC and any(span[:2] != (0, 0) for span in spans):
        raise Declined("SQL syntax", "a window frame of days or months, in a zone other than UTC")
    instant = "make_timestamp(epoch_us({0}))" if key.oid == pg.TIMESTAMPTZ else "CAST({0} AS TIMESTAMP)"
    usual = f"isfinite({{0}}) AND year({instant}) BETWEEN 1 AND 9999"
    if any(months for months, _, _ in spans):
        # A month before 30 March at noon is later than a month before 31 March at dawn, and frames never move back.
        usual += f" AND {instant} = date_trunc('day', {instant})"
    checked = context.assuming(usual, instant, "a window frame over these times")
    return Frame(over.frame.format(*(offset.sql for offset in offsets)), checked)
