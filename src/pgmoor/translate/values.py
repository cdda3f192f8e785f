"""A PostgreSQL value as DuckDB holds it, and what a translation has risked so far."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Const, Expr, Slot, Ty
from pgmoor.query.blockers import Category, Declined
from pgmoor.values.zones import UTC, Zone

MAX_SCALE = 36
_ASSUMED_SCALE = 10  # of a numeric that has no declared one
_SHORT = 200  # longer SQL is bound once rather than repeated, or nesting would grow it exponentially


class Form(Enum):
    NATIVE = auto()  # the type's engine type; char(n) without its padding
    PRINTED = auto()  # the text that PostgreSQL prints for it
    RAW = auto()  # text that PostgreSQL reads as it, but would print otherwise


@dataclass(frozen=True)
class Value:
    sql: str
    ty: Ty
    form: Form = Form.NATIVE
    width: int = 0  # of a DECIMAL
    scale: int = 0
    # What printing needs besides the value, as SQL: a numeric's digits after the point, or a char's padded length.
    # PostgreSQL keeps these per value, so 0 and 2.50 can share a column.
    shown: str = "0"
    constant: bool = False
    text: str | None = None  # of a constant

    @property
    def oid(self) -> int:
        return self.ty.oid

    @property
    def varies(self) -> bool:
        return not self.shown.isdigit()

    @property
    def is_null(self) -> bool:
        return self.constant and self.text is None

    def derive(self, sql: str, shown: str | None = None) -> "Value":
        """Another value of the same representation."""
        return replace(self, sql=sql, shown=shown or self.shown, constant=False, text=None)


def stored(sql: str, ty: Ty) -> Value:
    """A value held as the engine type of its declared type."""
    if size := pg.numeric_size(ty.typmod) if pg.ELEMENTS.get(ty.oid, ty.oid) == pg.NUMERIC else None:
        return Value(sql, ty, width=size[0], scale=size[1], shown=str(size[1]))
    return Value(sql, ty, shown=str(pg.string_length(ty.typmod) or 0) if ty.oid == pg.BPCHAR else "0")


@dataclass(frozen=True)
class Spread:
    """How a query is cut up for a cluster."""

    rows: tuple[tuple[int, int], ...]  # of attached tables, by OID
    broadcast_rows: int  # a relation that has more is partitioned for a join
    tasks: int  # of each stage that has many


@dataclass(frozen=True)
class Environment:
    """What, besides the statement, a translation depends on."""

    values: tuple[str | None, ...] = ()  # by slot
    zone: Zone = UTC
    unicode: bool = True  # the database's encoding is UTF8
    iso: bool = True  # DateStyle prints ISO
    copied: bool = False  # local tables are read from copies in DuckDB
    spread: Spread | None = None
    careful: bool = False  # a bolder translation has failed, so gamble on nothing
    exact_floats: bool = True  # extra_float_digits prints every digit

    def text_of(self, expr: Expr) -> str | None:
        """None unless it is a constant."""
        if isinstance(expr, Slot):
            return self.values[expr.index]
        return expr.text if isinstance(expr, Const) else None


@dataclass
class Context:
    environment: Environment
    raises: int = 0  # counts the expressions on which DuckDB may raise an error where PostgreSQL would
    risks: bool = False  # it may raise one where PostgreSQL would not, so no row may be sent before the end
    gambles: bool = False  # ... and a careful translation would differ
    aggregating: bool = False  # inside an aggregate's arguments
    correlated: bool = False  # inside a subquery that uses outer columns
    streaming: bool = True  # the current relation may still be running when the first row is sent
    appended: bool = False  # ... and may not even have started, being a branch of a UNION ALL
    miscounted: bool = False  # DuckDB may underrate the rows that the current relation aggregates
    macros: dict[str, str] = field(default_factory=dict)
    days: dict[str, Callable[[], str]] = field(default_factory=dict)  # an instant's SQL to that of its local date

    @contextmanager
    def ahead(self, blocking: bool) -> Iterator[None]:
        """Around a part of the query. If `blocking`, it fails before the first row or never, and so needs no guards."""
        if not blocking or self.appended:
            yield
            return
        outer, self.streaming = (self.streaming, self.raises), False
        try:
            yield
        finally:
            self.streaming, self.raises = outer

    def gamble(self, category: Category, description: str) -> None:
        if self.environment.careful:
            raise Declined(category, description)
        self.gambles = self.risks = True

    def assuming(self, condition: str, sql: str, description: str) -> str:
        """SQL that is exact where the condition holds, and elsewhere makes the statement run another way."""
        self.gamble("Type", description)
        return self._unless(f"NOT ({condition})", sql, "not exact")

    def failing(self, condition: str, sql: str) -> str:
        """SQL that fails where PostgreSQL does. PostgreSQL then runs the statement, and words the error."""
        self.risks = True
        return self.raising(condition, sql, "invalid value")

    def raising(self, condition: str, sql: str, message: str) -> str:
        """SQL that fails exactly where PostgreSQL does, with a message from which engine/errors.py tells the code."""
        self.raises += 1
        return self._unless(condition, sql, message)

    def _unless(self, condition: str, sql: str, message: str) -> str:
        # error() is volatile, so DuckDB would run the subquery for each outer row, not for each distinct one.
        if self.correlated:
            return f"CASE WHEN CASE WHEN {condition} THEN CAST('{message}' AS BOOLEAN) END THEN NULL ELSE {sql} END"
        return f"CASE WHEN {condition} THEN error('{message}') ELSE {sql} END"

    def native(self, value: Value) -> Value:
        """The value in a form that DuckDB can compute with."""
        if value.form is Form.NATIVE:
            return value
        if value.oid != pg.NUMERIC or value.constant:
            raise Declined("Type", value.ty.type.name if value.oid != pg.NUMERIC else f"numeric value {value.text}")
        shown = f"length(split_part({value.sql}, '.', 2))"
        exact = f"CAST({value.sql} AS DECIMAL(38,{_ASSUMED_SCALE}))"
        sql = self.assuming(f"{shown} <= {_ASSUMED_SCALE}", exact, "numeric without a precision and scale, or with NaN")
        return Value(sql, value.ty, width=38, scale=_ASSUMED_SCALE, shown=shown)


def once(body: Callable[..., str], *operands: str, always: bool = False) -> str:
    """`body` applied to the operands, which it may repeat."""
    if not always and all(len(operand) <= _SHORT for operand in operands):
        return body(*operands)
    name = f"v{sum(map(len, operands))}"
    names = [f"{name}_{n}" for n in range(len(operands))]
    return f"invoke(lambda {', '.join(names)}: {body(*names)}, {', '.join(operands)})"


def decimal(value: Value, width: int, scale: int) -> str:
    return (
        value.sql if (value.width, value.scale) == (width, scale) else f"CAST({value.sql} AS DECIMAL({width},{scale}))"
    )


def with_point(digits: str, width: int, scale: int) -> str:
    """The DECIMAL that has an integer's digits, the last `scale` of them after the point."""
    whole = f"CAST({digits} AS DECIMAL({width},0))"
    unit = f"CAST('0.{'1'.rjust(scale, '0')}' AS DECIMAL({scale + 1},{scale}))"
    return f"CAST({whole} * {unit} AS DECIMAL({width},{scale}))" if scale else whole


def fit(context: Context, whole: int, scale: int) -> int:
    """The width for so many digits before and after the point. DuckDB raises an error if a value exceeds it."""
    if scale > MAX_SCALE:
        raise Declined("Type", f"numeric with more than {MAX_SCALE} digits after the point")
    context.risks |= whole + scale > pg.MAX_DECIMAL_WIDTH
    return min(max(whole, 1) + scale, pg.MAX_DECIMAL_WIDTH)


def unify(context: Context, values: Sequence[Value]) -> list[Value]:
    """The values in one representation, as the arms of a CASE or the sides of a UNION need them."""
    present = [value for value in values if not value.is_null] or list(values)
    if len({value.form for value in present}) > 1:
        present = [context.native(value) for value in present]
    model = present[0]
    if model.form is Form.NATIVE and model.oid == pg.NUMERIC:
        # Left to itself, DuckDB would give up digits after the point to make room.
        scale = max(value.scale for value in present)
        width = fit(context, max(value.width - value.scale for value in present), scale)
        present = [replace(v, sql=decimal(v, width, scale), width=width, scale=scale) for v in present]
    elif len({(value.width, value.scale) for value in present}) > 1:
        raise Declined("Type", "numeric arrays of different sizes")
    if len(present) == len(values):
        return present
    remaining = iter(present)
    null = replace(present[0], sql="NULL", constant=True, text=None)
    return [null if value.is_null else next(remaining) for value in values]


def either(values: Sequence[Value], choose: Callable[[list[str]], str]) -> str:
    """The `shown` of whichever of the values `choose` picks."""
    options = [value.shown for value in values]
    return options[0] if len(set(options)) == 1 and not values[0].varies else choose(options)


def padded(value: Value) -> str:
    return f"rpad({value.sql}, CAST({value.shown} AS INTEGER), ' ')" if value.oid == pg.BPCHAR else value.sql


def numeric_text(value: Value) -> str:
    text = f"CAST({decimal(value, max(value.width, value.scale + 1), value.scale)} AS VARCHAR)"
    if value.shown == str(value.scale):
        return text
    return once(
        lambda digits, shown: f"rtrim(rpad({digits}, CAST(strpos({digits}, '.') + {shown} AS INTEGER), '0'), '.')",
        text if value.scale else f"({text} || '.')",
        value.shown,
    )


def for_output(value: Value) -> str:
    """The value as the engine's encoders take it."""
    if value.form is not Form.NATIVE:
        return value.sql
    if value.oid == pg.NUMERIC and value.shown != str(value.scale):
        return numeric_text(value)
    return padded(value)
