"""A `Value` is a PostgreSQL value as DuckDB holds it, and a `Context` records what a translation has risked."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, Flag, auto

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Column, Const, Expr, Slot, Ty
from pgmoor.query.blockers import Category, Declined
from pgmoor.query.objects import Collation
from pgmoor.sql.macros import Macro
from pgmoor.sql.quoting import duck_failure
from pgmoor.values.zones import UTC, Zone

MAX_SCALE = 36
LONG_WIDTH = pg.MAX_DECIMAL_WIDTH + 1  # marks the text of an integer that no DECIMAL holds: see long_integers.py
SHORT_NUMERICS = "short numerics"
_SHORT_SIZE = 17, 4  # of a numeric that has no declared one, at first: the sum of two still fits 64 bits
_ASSUMED_SCALE = 10  # ... and once that gamble is lost
_PLACES = "(strlen({0}) - coalesce(nullif(strpos({0}, '.'), 0), strlen({0})))"  # in a number's text
_SHORT = 200  # longer SQL is bound once rather than repeated, or nesting would grow it exponentially


class Form(Enum):
    NATIVE = auto()  # the type's engine type; char(n) without its padding
    PRINTED = auto()  # the text that PostgreSQL prints for it
    RAW = auto()  # text that PostgreSQL reads as it, but would print otherwise


class Uses(Flag):
    """These flags say what a value's SQL contains, where that limits the places in which it may be written."""

    NOTHING = 0
    ERROR = auto()  # a call of error(), which is volatile
    INTERVAL = auto()  # the name of a column of intervals


@dataclass(frozen=True)
class Rank:
    """This column has a value's place in PostgreSQL's order. It holds only for that SQL, under that collation."""

    column: str
    sql: str
    collation: Collation | None


@dataclass(frozen=True)
class Value:
    sql: str
    ty: Ty
    form: Form = Form.NATIVE
    width: int = 0  # of a DECIMAL
    scale: int = 0
    # What printing needs besides the value: a numeric's digits after the point, or a char's padded length. PostgreSQL
    # keeps these per value, so 0 and 2.50 can share a column. It is a number if all rows have the same, and else SQL.
    shown: int | str = 0
    constant: bool = False
    text: str | None = None  # of a constant
    uses: Uses = Uses.NOTHING
    column: str | None = None  # the name of the column that it is, or is derived from
    local_date: Callable[[], str] | None = None  # gives the SQL of the date, for an instant that was made from one
    rank: Rank | None = None

    @property
    def oid(self) -> int:
        return self.ty.oid

    @property
    def varies(self) -> bool:
        return isinstance(self.shown, str)

    @property
    def parts(self) -> tuple[str, ...]:
        """Return the SQL of each column that it takes in a select list."""
        return (self.sql, self.shown) if isinstance(self.shown, str) else (self.sql,)

    @property
    def is_null(self) -> bool:
        return self.constant and self.text is None

    @property
    def is_long(self) -> bool:
        return self.width == LONG_WIDTH

    def shown_in(self, wrap: Callable[[str], str]) -> int | str:
        """Return `shown`, wrapped in more SQL if it varies by row."""
        return wrap(self.shown) if isinstance(self.shown, str) else self.shown

    def derive(self, sql: str, shown: int | str | None = None) -> "Value":
        """Return another value of the same representation."""
        shown = self.shown if shown is None else shown
        return replace(self, sql=sql, shown=shown, constant=False, text=None, local_date=None, rank=None)

    def named(self, column: Column, varies: bool) -> "Value":
        """Return the value as it is read above the select list that computes it as this column."""
        uses = Uses.INTERVAL if pg.element(self.oid) == pg.INTERVAL else Uses.NOTHING
        shown = f"{column.name}_shown" if varies else self.shown
        return Value(column.name, self.ty, self.form, self.width, self.scale, shown, uses=uses, column=column.name)


def stored(sql: str, ty: Ty) -> Value:
    """Return a value that is held as the engine type of its declared type."""
    if pg.element(ty.oid) == pg.NUMERIC and (size := pg.numeric_size(ty.typmod)):
        return Value(sql, ty, width=size[0], scale=size[1], shown=size[1])
    length = pg.string_length(ty.typmod) if ty.oid == pg.BPCHAR else None
    return Value(sql, ty, shown=length or 0)


@dataclass(frozen=True)
class Spread:
    """A `Spread` says how a query is cut up for a cluster."""

    rows: tuple[tuple[int, int], ...]  # of attached tables, by OID
    broadcast_rows: int  # a relation that has more is partitioned for a join
    tasks: int  # of each stage that has many


@dataclass(frozen=True)
class Environment:
    """An `Environment` holds what a translation depends on, besides the statement."""

    values: tuple[str | None, ...] = ()  # by slot
    zone: Zone = UTC
    unicode: bool = True  # the database's encoding is UTF8
    iso: bool = True  # DateStyle prints ISO
    cached: frozenset[int] = frozenset()  # the local tables that are read from cached tables in DuckDB, by OID
    spread: Spread | None = None
    careful: bool = False  # a bolder translation has failed, so gamble on nothing
    exact_floats: bool = True  # extra_float_digits prints every digit
    lost: frozenset[str] = frozenset()  # the gambles that this statement has lost
    looks_up: bool = False  # PostgreSQL can be sent the inputs of a look-up
    named_zones: tuple[tuple[str, Zone], ...] = ()  # by the constants that name them
    version: int = 0  # PostgreSQL's major one, if it is known
    arithmetic: frozenset[str] = frozenset()  # what the experiments of arithmetic.py have shown of the server

    @property
    def characters(self) -> int:
        """Return the length of the slots' values."""
        return sum(map(len, filter(None, self.values)))

    def text_of(self, expr: Expr) -> str | None:
        """Return the text of a constant, and None for any other expression."""
        if isinstance(expr, Slot):
            return self.values[expr.index]
        return expr.text if isinstance(expr, Const) else None


@dataclass
class Context:
    environment: Environment
    raises: int = 0  # counts the expressions on which DuckDB may raise an error where PostgreSQL would
    risks: bool = False  # it may raise one where PostgreSQL would not, so no row may be sent before the end
    gambles: bool = False  # ... and a careful translation would differ
    assumed: set[str] = field(default_factory=set)  # the gambles that say which they are when they are lost
    aggregating: bool = False  # inside an aggregate's arguments
    correlated: bool = False  # inside a subquery that uses outer columns
    streaming: bool = True  # the current relation may still be running when the first row is sent
    appended: bool = False  # ... and may not even have started, being a branch of a UNION ALL
    miscounted: bool = False  # DuckDB may underrate the rows that the current relation aggregates
    macros: dict[str, Macro] = field(default_factory=dict)
    estimates: dict[str, str] = field(default_factory=dict)  # of costly numerics, by their SQL: see estimates.py
    integers: dict[str, str] = field(default_factory=dict)  # that numerics were made from, by the numerics' SQL
    uses: Uses = Uses.NOTHING  # by the SQL written so far for the current expression

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Enclose a CTE or a stage, whose SQL is no part of the expression or subquery that reads it."""
        outer = self.correlated, self.uses
        self.correlated = False
        yield
        self.correlated, self.uses = outer

    @contextmanager
    def ahead(self, blocking: bool) -> Iterator[None]:
        """Enclose a part of the query. If `blocking`, it fails before the first row or never, so needs no guards."""
        if not blocking or self.appended:
            yield
            return
        outer = self.streaming, self.raises
        self.streaming = False
        try:
            yield
        finally:
            self.streaming, self.raises = outer

    def gamble(self, category: Category, description: str) -> None:
        if self.environment.careful or description in self.environment.lost:
            raise Declined(category, description)
        self.gambles = self.risks = True

    def assuming(self, condition: str, sql: str, description: str) -> str:
        """Return SQL that is exact where the condition holds, and elsewhere makes the statement run another way."""
        self.gamble("Type", description)
        return self.unless_lost(f"NOT ({condition})", sql, description)

    def unless_lost(self, condition: str, sql: str, gamble: str) -> str:
        """Return SQL that fails where the condition holds, with a message that tells which gamble is lost."""
        self.assumed.add(gamble)
        self.risks = True
        return self._unless(condition, sql, loss_message(gamble))

    def failing(self, condition: str, sql: str) -> str:
        """Return SQL that fails where PostgreSQL does. PostgreSQL then runs the statement, and words the error."""
        self.risks = True
        return self.raising(condition, sql, "invalid value")

    def raising(self, condition: str, sql: str, message: str) -> str:
        """Return SQL that fails exactly where PostgreSQL does. The engine tells the SQLSTATE from `message`."""
        self.raises += 1
        return self._unless(condition, sql, message)

    def _unless(self, condition: str, sql: str, message: str) -> str:
        # error() is volatile, so DuckDB would run the subquery for each outer row, not for each distinct one.
        if self.correlated:
            return f"CASE WHEN {condition} THEN {duck_failure(message)} ELSE {sql} END"
        self.uses |= Uses.ERROR
        return f"CASE WHEN {condition} THEN error('{message}') ELSE {sql} END"

    def native(self, value: Value) -> Value:
        """Return the value in a form that DuckDB can compute with."""
        if value.form is Form.NATIVE:
            return value
        if value.oid != pg.NUMERIC or value.constant:
            raise Declined("Type", value.ty.type.name if value.oid != pg.NUMERIC else f"numeric value {value.text}")
        if value.is_long:
            fits = self.assuming("strlen({0}) <= 38", "CAST({0} AS DECIMAL(38,0))", "an integer of more than 38 digits")
            return Value(once(fits.format, value.sql), value.ty, width=38)
        shown = once(_PLACES.format, value.sql)
        if not self.environment.careful and SHORT_NUMERICS not in self.environment.lost:
            width, scale = _SHORT_SIZE
            unread = self.assuming("{0} IS NULL", "NULL", SHORT_NUMERICS)
            exact = f"coalesce(TRY_CAST({{0}} AS DECIMAL({width},{scale})), {unread})"
            short = self.assuming(f"{_PLACES} <= {scale}", exact, SHORT_NUMERICS)
            sql = once(short.format, value.sql)
            return Value(sql, value.ty, width=width, scale=scale, shown=shown)
        exact = f"CAST({value.sql} AS DECIMAL(38,{_ASSUMED_SCALE}))"
        sql = self.assuming(f"{shown} <= {_ASSUMED_SCALE}", exact, "numeric without a precision and scale, or with NaN")
        return Value(sql, value.ty, width=38, scale=_ASSUMED_SCALE, shown=shown)


def loss_message(gamble: str) -> str:
    return f"not exact ({zlib.crc32(gamble.encode(errors='replace'))})"


def once(body: Callable[..., str], *operands: str, always: bool = False) -> str:
    """Apply `body`, which may repeat its arguments, to the operands without repeating a long one."""
    if not always and all(len(operand) <= _SHORT for operand in operands):
        return body(*operands)
    name = f"v{sum(map(len, operands))}"
    names = [f"{name}_{n}" for n in range(len(operands))]
    return f"invoke(lambda {', '.join(names)}: {body(*names)}, {', '.join(operands)})"


def let(body: Callable[..., str], *operands: str) -> str:
    """Apply `body` to the operands, each computed just once. Unlike `once`, it may use the names of an outer `let`."""
    name = f"t{zlib.crc32(' '.join(operands).encode(errors='replace')):x}"
    names = [operand if operand.isidentifier() else f"{name}_{n}" for n, operand in enumerate(operands)]
    bound = {name: operand for name, operand in zip(names, operands, strict=True) if name != operand}
    return f"invoke(lambda {', '.join(bound)}: {body(*names)}, {', '.join(bound.values())})" if bound else body(*names)


def decimal(value: Value, width: int, scale: int) -> str:
    if (value.width, value.scale) == (width, scale):
        return value.sql
    return f"CAST({value.sql} AS DECIMAL({width},{scale}))"


def with_point(digits: str, width: int, scale: int) -> str:
    """Return the DECIMAL that has an integer's digits, the last `scale` of them after the point."""
    whole = f"CAST({digits} AS DECIMAL({width},0))"
    unit = f"CAST('0.{'1'.rjust(scale, '0')}' AS DECIMAL({scale + 1},{scale}))"
    return f"CAST({whole} * {unit} AS DECIMAL({width},{scale}))" if scale else whole


def fit(context: Context, whole: int, scale: int) -> int:
    """Return the width for so many digits before and after the point. DuckDB raises an error if a value exceeds it."""
    if scale > MAX_SCALE:
        raise Declined("Type", f"numeric with more than {MAX_SCALE} digits after the point")
    context.risks |= whole + scale > pg.MAX_DECIMAL_WIDTH
    return min(max(whole, 1) + scale, pg.MAX_DECIMAL_WIDTH)


def unify(context: Context, values: Sequence[Value]) -> list[Value]:
    """Bring the values to one representation, as the arms of a CASE or the sides of a UNION need them."""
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


def either(values: Sequence[Value], choose: Callable[[list[str]], str]) -> int | str:
    """Return the `shown` of whichever of the values `choose` picks."""
    if all(not value.varies and value.shown == values[0].shown for value in values):
        return values[0].shown
    return choose([str(value.shown) for value in values])


def padded(value: Value) -> str:
    return f"rpad({value.sql}, CAST({value.shown} AS INTEGER), ' ')" if value.oid == pg.BPCHAR else value.sql


def numeric_text(value: Value) -> str:
    text = f"CAST({decimal(value, max(value.width, value.scale + 1), value.scale)} AS VARCHAR)"
    if value.shown == value.scale:
        return text
    template = "rtrim(rpad({0}, CAST(strpos({0}, '.') + {1} AS INTEGER), '0'), '.')"
    return once(template.format, text if value.scale else f"({text} || '.')", str(value.shown))


def for_output(value: Value) -> str:
    """Return the value as the engine's encoders take it."""
    if value.form is not Form.NATIVE:
        return value.sql
    if value.oid == pg.NUMERIC and value.shown != value.scale:
        return numeric_text(value)
    return padded(value)
