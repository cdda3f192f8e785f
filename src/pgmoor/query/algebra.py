"""The algebra consists of typed expressions, and the relational operators over them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Literal, TypeVar

from pgmoor import pgtypes as pg
from pgmoor.query.nodes import Node, Trait
from pgmoor.query.objects import Collation, Routine, Table, Type, builtin_routine, builtin_type

_ids = count(1)
N = TypeVar("N", bound=Node)
_ORDER_FREE = ("count", "min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or", "bit_xor")
_SUMS = ("sum", "avg", "variance", "var_samp", "var_pop", "stddev", "stddev_samp", "stddev_pop")
_RANKS = ("rank", "dense_rank", "percent_rank", "cume_dist")


@dataclass(frozen=True)
class Ty:
    type: Type
    typmod: int = -1
    collation: Collation | None = None

    @property
    def oid(self) -> int:
        return self.type.base

    @classmethod
    def of(cls, oid: int, typmod: int = -1) -> "Ty":
        return cls(builtin_type(oid), typmod)


BOOLEAN = Ty.of(pg.BOOL)
INT4 = Ty.of(pg.INT4)
INT8 = Ty.of(pg.INT8)
FLOAT8 = Ty.of(pg.FLOAT8)
NUMERIC = Ty.of(pg.NUMERIC)
COMPARISONS = ("=", "<", "<=", ">", ">=")
FROM_TEXT = "a column without equality that depends on a GROUP BY key"  # the Syntax that reads canonical text


@dataclass(frozen=True)
class Expr(Node):
    ty: Ty


@dataclass(frozen=True)
class Column(Expr):
    id: int = field(default_factory=lambda: next(_ids))

    @cached_property
    def mentions(self) -> frozenset[int]:
        return frozenset({self.id})

    @property
    def name(self) -> str:
        return f"c{self.id}"


@dataclass(frozen=True)
class Const(Expr):
    text: str | None


@dataclass(frozen=True)
class Param(Expr):
    number: int


@dataclass(frozen=True)
class Slot(Expr):
    """PostgreSQL works out a slot's value before each run. It is a parameter, now(), or anything without columns."""

    index: int


@dataclass(frozen=True)
class Call(Expr):
    routine: Routine
    args: tuple[Expr, ...]
    collation: Collation | None = None  # the one that it compares with
    variadic: bool = False
    returns_set: bool = False
    explicit_cast: bool = field(default=False, compare=False)
    relabels: bool = field(default=False, compare=False)  # a cast by another type's function, as char's to varchar
    implied: bool = False  # by NULLIF or the like, and so never the GROUP BY key that looks the same

    def is_itself_repeatable(self) -> bool:
        return self.routine.volatility != "v"

    def own_traits(self) -> Trait:
        if self.routine.volatility == "v":
            return Trait.VOLATILE
        reads = not self.routine.builtin or "_to_xml" in self.routine.name
        return Trait.LOCAL if self.routine.volatility == "s" and reads else Trait.NONE


@dataclass(frozen=True)
class Cast(Expr):
    """A `Cast` calls no function of its own. COLLATE is a relabelling too."""

    arg: Expr
    method: Literal["relabel", "text", "elements", "domain"]
    explicit_cast: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Syntax(Expr):
    """A `Syntax` is a construct that is not a call. CASE's args are condition, result, ..., else."""

    form: str
    args: tuple[Expr, ...]
    collation: Collation | None = None


@dataclass(frozen=True)
class Compare(Expr):
    """A `Compare` wraps comparison operators: IS DISTINCT FROM, ANY or ALL of an array, or a row comparison."""

    form: Literal["distinct", "any", "all", "row"]
    tests: tuple[Call, ...]

    @property
    def has_syntax(self) -> bool:
        """Say whether SQL's syntax finds these operators again. IS DISTINCT FROM names no schema, a row just one."""
        if self.form == "distinct":
            return self.tests[0].routine.builtin and all(arg.ty.type.oid in pg.BUILTINS for arg in self.tests[0].args)
        return one_operator(self.tests)


@dataclass(frozen=True)
class SortKey(Node):
    expr: Expr
    operator: Routine
    nulls_first: bool

    @property
    def direction(self) -> str | None:
        return {"<": "ASC", ">": "DESC"}.get(self.operator.name) if self.operator.builtin else None

    @property
    def modifiers(self) -> str:
        return f"{self.direction or 'USING ' + self.operator.sql} NULLS {'FIRST' if self.nulls_first else 'LAST'}"


@dataclass(frozen=True)
class Over(Node):
    partition: tuple[Expr, ...]
    order: tuple[SortKey, ...]
    unit: str  # that of the frame: ROWS, RANGE or GROUPS
    frame: str  # with {0} and {1} for the offsets
    offsets: tuple[Expr, ...]


@dataclass(frozen=True)
class AggCall(Expr):
    """An `AggCall` calls an aggregate, or with `over` a window function."""

    call: Call
    distinct: bool = False
    order: tuple[SortKey, ...] = ()
    filter: Expr | None = None
    within_group: bool = False
    over: Over | None = None
    star: bool = False  # as a window function, it is written with (*)

    def is_itself_repeatable(self) -> bool:
        name = self.call.routine.name
        if not self.call.routine.builtin or (self.over and self.over.unit == "ROWS"):
            return False
        return name in _ORDER_FREE or name in _RANKS or (name in _SUMS and self.ty.oid not in pg.FLOATS)


@dataclass(frozen=True, eq=False)
class Rel(Node):
    @property
    def columns(self) -> tuple[Column, ...]:
        raise NotImplementedError

    @cached_property
    def ids(self) -> frozenset[int]:
        return frozenset(column.id for column in self.columns)


@dataclass(frozen=True)
class Subquery(Expr):
    """For ANY and ALL, the right side of each test is the column of `rel` in the same place."""

    form: Literal["exists", "scalar", "array", "any", "all"]
    rel: Rel
    tests: tuple[Call, ...] = ()

    def own_traits(self) -> Trait:
        return Trait.SUBQUERY


@dataclass(frozen=True)
class Binding(Node):
    column: Column
    expr: Expr

    @classmethod
    def of(cls, expr: Expr) -> "Binding":
        return cls(Column(expr.ty), expr)

    @property
    def passes(self) -> bool:
        return self.column == self.expr

    def own_definitions(self) -> frozenset[int]:
        return frozenset() if self.passes else self.column.mentions


@dataclass(frozen=True, eq=False)
class BaseRel(Rel):
    """A `BaseRel` is a relation whose columns are all new."""

    outputs: tuple[Column, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.outputs

    def own_definitions(self) -> frozenset[int]:
        return self.ids


@dataclass(frozen=True, eq=False)
class Scan(BaseRel):
    table: Table
    numbers: Mapping[int, int]  # attribute numbers by column id
    only: bool = False
    split: bool = False  # each task of its stage reads a share of the rows

    def own_traits(self) -> Trait:
        return Trait.LAKE if self.table.attached else Trait.LOCAL


@dataclass(frozen=True, eq=False)
class Values(BaseRel):
    rows: tuple[tuple[Expr, ...], ...]


@dataclass(frozen=True, eq=False)
class FunctionScan(BaseRel):
    calls: tuple[Expr, ...]
    ordinality: bool


@dataclass(frozen=True, eq=False)
class SetOp(BaseRel):
    operation: str  # as in SQL, with its ALL
    inputs: tuple[Rel, ...]


@dataclass(frozen=True, eq=False)
class CteScan(BaseRel):
    cte: int
    body_traits: Trait
    recursive: bool = False  # the reference inside the CTE itself
    body_repeatable: bool = True

    def is_itself_repeatable(self) -> bool:
        return self.body_repeatable

    def own_traits(self) -> Trait:
        return self.body_traits

    @cached_property
    def mentions(self) -> frozenset[int]:
        # The working table is like an outer column: a subtree that reads it cannot run alone.
        return self.ids | {-self.cte} if self.recursive else self.ids


@dataclass(frozen=True, eq=False)
class FragmentScan(BaseRel):
    """A `FragmentScan` reads rows that DuckDB has made, on PostgreSQL's side of a split plan."""

    index: int


@dataclass(frozen=True, eq=False)
class Step(Rel):
    """A `Step` is a relation with one input."""

    input: Rel

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.input.columns


@dataclass(frozen=True, eq=False)
class Exchange(Step):
    """An `Exchange` reads the rows of all an earlier stage's tasks. With `keys` a task gets its share, by hash."""

    keys: tuple[Column, ...] | None = None

    def own_traits(self) -> Trait:
        return Trait.LAKE


@dataclass(frozen=True, eq=False)
class Filter(Step):
    conditions: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Project(Step):
    bindings: tuple[Binding, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(binding.column for binding in self.bindings)

    @cached_property
    def row_by_row(self) -> bool:
        """Say whether it is free of window functions and set-returning ones, which see or make other rows."""
        return not any(spans_rows(binding.expr) for binding in self.bindings)


@dataclass(frozen=True, eq=False)
class Aggregate(Step):
    keys: tuple[Column, ...]
    bindings: tuple[Binding, ...]
    sets: tuple[tuple[Column, ...], ...] | None = None

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.keys + tuple(binding.column for binding in self.bindings)


@dataclass(frozen=True, eq=False)
class Sort(Step):
    """A `Sort` is an ORDER BY, with the clauses that pick rows by it."""

    keys: tuple[SortKey, ...]
    limit: Expr | None = None
    offset: Expr | None = None
    with_ties: bool = False
    distinct_on: tuple[Column, ...] = ()

    @property
    def drops_rows(self) -> bool:
        return bool(self.limit or self.offset or self.distinct_on)

    def is_itself_repeatable(self) -> bool:
        return not self.drops_rows


@dataclass(frozen=True, eq=False)
class Join(Rel):
    """An inner join has any number of inputs. An input may use the columns of those before it."""

    kind: Literal["INNER", "LEFT", "FULL"]
    inputs: tuple[Rel, ...]
    conditions: tuple[Expr, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for rel in self.inputs for column in rel.columns)


@dataclass(frozen=True)
class Query:
    rel: Rel
    ctes: dict[int, Rel]  # each may read those before it, and itself
    slots: tuple[Expr, ...] = ()
    borrowed: frozenset[int] = frozenset()  # attached tables' columns that only a view's owner may read
    shown: frozenset[int] = frozenset()  # the columns of the views that the query itself names

    def walk(self) -> Iterator[Node]:
        for rel in (self.rel, *self.ctes.values()):
            yield from rel.walk()


def builtin_call(name: str, ty: Ty, *args: Expr) -> Call:
    return Call(ty, builtin_routine(name, *(pg.BUILTINS[arg.ty.oid].name for arg in args)), args)


def one_operator(tests: Iterable[Call]) -> bool:
    return len({test.routine.sql for test in tests}) == 1


def returns_set(node: Node) -> bool:
    if isinstance(node, Call) and node.returns_set:
        return True
    return not isinstance(node, Rel) and any(returns_set(part) for part in node.parts)


def spans_rows(node: Node) -> bool:
    if isinstance(node, AggCall) or (isinstance(node, Call) and node.returns_set):
        return True
    return not isinstance(node, Rel) and any(spans_rows(part) for part in node.parts)


def substitute(node: N, replacements: Mapping[int, Expr]) -> N:
    """Replace free columns by id."""
    if node.mentions.isdisjoint(replacements):
        return node
    if isinstance(node, Column):
        return replacements[node.id]  # type: ignore[return-value]
    return node.map(lambda part: substitute(part, replacements))


def conjuncts(expr: Expr | None) -> tuple[Expr, ...]:
    if isinstance(expr, Syntax) and expr.form == "AND":
        return tuple(term for arg in expr.args for term in conjuncts(arg))
    return (expr,) if expr else ()


def combine(form: Literal["AND", "OR"], terms: Iterable[Expr]) -> Expr:
    args = tuple(terms)
    return args[0] if len(args) == 1 else Syntax(BOOLEAN, form, args)


def filtered(rel: Rel, conditions: Iterable[Expr]) -> Rel:
    terms = tuple(conditions)
    return Filter(rel, terms) if terms else rel


def pass_through(columns: Iterable[Column]) -> tuple[Binding, ...]:
    return tuple(Binding(column, column) for column in columns)


def extended(rel: Rel, bindings: Iterable[Binding]) -> Rel:
    added = tuple(bindings)
    return Project(rel, pass_through(rel.columns) + added) if added else rel


def equates(condition: Expr, left: frozenset[int], right: frozenset[int]) -> bool:
    """Say whether the condition is an equality with these columns on one side and those on the other."""
    if not isinstance(condition, Call) or condition.routine.name != "=" or len(condition.args) != 2:
        return False
    first, second = (arg.free for arg in condition.args)
    return bool(first and second) and ((first <= left and second <= right) or (first <= right and second <= left))


def is_join_key(condition: Expr, inputs: Iterable[Rel]) -> bool:
    """Say whether it equates one of the inputs with others. PostgreSQL computes such a key for every row."""
    return any(equates(condition, side.ids, condition.free - side.ids) for side in inputs)
