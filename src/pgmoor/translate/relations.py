"""Relational operators as DuckDB SQL: a nested SELECT for each that computes something.

Column cN is selected under that name. If its scale or padding varies by row, that travels beside it as cN_shown.
While rows stream, a column that may fail is deferred instead: as in PostgreSQL, which flattens subqueries, it is
computed where it is used, and so not for rows that a join, a filter or a CASE keeps from there.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Column, Rel
from pgmoor.query.blockers import Declined
from pgmoor.query.nodes import Node, Trait
from pgmoor.query.ordering import is_ordered, lift_order
from pgmoor.sql.ctes import with_ctes
from pgmoor.translate.bounds import bounds
from pgmoor.translate.correlation import ambiguous_columns
from pgmoor.translate.exchanges import StageSql, hash_sql
from pgmoor.translate.expressions import ExpressionTranslator
from pgmoor.translate.firsts import as_distinct_on, first_rows
from pgmoor.translate.inputs import (
    CopyRead,
    LakeRead,
    LocalRead,
    checked_value,
    lake_value,
    local_value,
    reference,
    source_of,
)
from pgmoor.translate.keys import key
from pgmoor.translate.laziness import is_blocking, only_if
from pgmoor.translate.rows import FromClause
from pgmoor.translate.stages import into_stages
from pgmoor.translate.statistics import is_miscounted
from pgmoor.translate.values import Context, Environment, Form, Value, for_output, unify

_ORDER_SENSITIVE = ("string_agg", "array_agg")


@dataclass(frozen=True)
class Translation:
    """Its SQL reads the lake and local inputs by name, and holds for any snapshot of them."""

    sql: str
    ctes: tuple[str, ...]
    columns: tuple[Column, ...]
    printable: bool  # no column needs PostgreSQL to print it
    lake: tuple[LakeRead, ...]
    local: tuple[LocalRead, ...]
    copies: tuple[CopyRead, ...]
    context: Context
    names: dict[str, str]  # the tables' own names for columns, for plans
    stages: tuple[StageSql, ...] = ()  # for a cluster. The last is `sql` with `ctes`


def translate(rel: Rel, ctes: dict[int, Rel], environment: Environment) -> Translation:
    """Raises Declined unless DuckDB gives exactly PostgreSQL's rows, or fails."""
    if not environment.spread or Trait.LAKE not in rel.traits:
        return _translate(rel, ctes, environment)
    with suppress(Declined):
        return _translate(*into_stages(rel, ctes, environment), environment)
    return _translate(rel, ctes, environment)  # as a single task


def _translate(rel: Rel, ctes: dict[int, Rel], environment: Environment) -> Translation:
    relations = RelationTranslator(ctes, environment)
    top = _top_rows(rel)
    inner, keys = (rel, ()) if top else lift_order(rel)
    relations.context.streaming = not keys
    rows = relations.computed(inner)
    limit = relations.count(top.limit) if top else None  # said again, since the engine holds few rows more cheaply
    values = [relations.expressions.value(column) for column in rel.columns]
    outputs = ", ".join(f"{for_output(value)} AS o{n}" for n, value in enumerate(values)) or "true"
    sql = f"SELECT {outputs} {rows}{relations.expressions.order(keys)}" + f" LIMIT {limit}" * (limit is not None)
    if environment.spread and relations.lake:
        relations.stages.append(StageSql.of("result", with_ctes(relations.definitions, sql), relations.reads, rel))
    return Translation(
        sql,
        tuple(relations.definitions),
        rel.columns,
        all(value.form is not Form.RAW for value in values),
        tuple(relations.lake),
        tuple(relations.local),
        tuple(relations.copies),
        relations.context,
        _own_names([rel, *ctes.values()]),
        tuple(relations.stages),
    )


def _own_names(rels: Sequence[Rel]) -> dict[str, str]:
    names: dict[str, str] = {}
    for node in reversed([node for rel in rels for node in rel.walk()]):  # a column before what renames it
        if isinstance(node, ir.Scan):
            names |= {column.name: node.table.attributes[node.numbers[column.id]].name for column in node.columns}
        elif isinstance(node, ir.Project):
            renames = ((b.column.name, b.expr.name) for b in node.bindings if isinstance(b.expr, Column))
            names |= {new: names[old] for new, old in renames if old in names}
    return names


def _top_rows(rel: Rel) -> ir.Sort | None:
    """The LIMIT that the query ends with, if DuckDB keeps the order of its rows from there on."""
    while isinstance(rel, ir.Project) and rel.row_by_row and not _has_subquery(rel.bindings):
        rel = rel.input
    plain = isinstance(rel, ir.Sort) and rel.limit and not rel.with_ties and not rel.distinct_on
    return rel if plain and isinstance(rel, ir.Sort) and Trait.LAKE in rel.traits else None


def _has_subquery(nodes: Iterable[Node]) -> bool:
    return any(Trait.SUBQUERY in node.traits for node in nodes)


class RelationTranslator:
    def __init__(self, ctes: dict[int, Rel], environment: Environment) -> None:
        self.ctes = ctes
        self.context = Context(environment)
        self.expressions = ExpressionTranslator(self.context, self.computed)
        self.lake: list[LakeRead] = []
        self.local: list[LocalRead] = []
        self.copies: list[CopyRead] = []
        self._on_copies: set[Rel] = set()
        self.stages: list[StageSql] = []
        self.reads: list[str] = []  # by the current stage
        self._sent: dict[ir.Exchange, str] = {}
        self.definitions: list[str] = []
        self.cte_values: dict[int, list[Value]] = {}
        self._as_text: dict[int, Value] = {}  # outer columns, as a subquery gets them
        self._numbers = count()

    def computed(self, rel: Rel) -> FromClause:
        return self.rel(rel, lazily=False)

    def rel(self, rel: Rel, lazily: bool = True) -> FromClause:
        """If `lazily`, some of its columns may be left deferred."""
        context, expressions = self.context, self.expressions
        outer = expressions.early, context.correlated, context.miscounted
        expressions.early, context.correlated = [], context.correlated or any(n > 0 for n in rel.free)
        named = {number: expressions.columns[number] for number in rel.free & self._as_text.keys()}
        expressions.columns |= {number: self._as_text[number] for number in named}
        try:
            with context.ahead(is_blocking(rel)):
                made = self._rel(rel, lazily)
            rows = made if isinstance(made, FromClause) else FromClause.of(made)
            return FromClause.of(f"{self._select(rel.columns)} {rows}") if self._defers(rel) and not lazily else rows
        finally:
            expressions.columns |= named
            expressions.early, context.correlated, context.miscounted = outer

    def _defers(self, rel: Rel) -> bool:
        return not rel.ids.isdisjoint(self.expressions.deferred)

    def _offered(self, parent: Rel, side: Rel, rows: FromClause) -> FromClause:
        """An input's rows, with the text of each column that the parent's subqueries must get that way."""
        texts = []
        for column in ambiguous_columns(parent, side):
            value, name = self.expressions.value(column), f"text{next(self._numbers)}"
            if value.form is Form.NATIVE:
                texts.append(f"CAST({value.sql} AS VARCHAR) AS {name}")
                self._as_text[column.id] = value.derive(f"CAST({name} AS {pg.engine_type(value.oid)})")
        return FromClause.of(f"SELECT *, {', '.join(texts)} {rows}") if texts else rows

    def _from(self, rows: FromClause) -> FromClause:
        early = ", ".join(dict.fromkeys(self.expressions.early))
        return FromClause.of(f"SELECT *, {early} {rows}") if early else rows

    def _rel(self, rel: Rel, lazily: bool) -> FromClause | str:
        if Trait.VOLATILE in rel.own_traits():
            raise Declined("SQL syntax", "a volatile CTE")
        if self._is_local(rel):
            return self._local(rel)
        match rel:
            case ir.Scan():
                return self._lake(rel, ()) if rel.table.attached else self._copy(rel)
            case ir.Filter():
                rel = as_distinct_on(rel, self.context.environment) or rel
                scan = rel.input if isinstance(rel.input, ir.Scan) and rel.input.table.attached else None
                rows = self._lake(scan, rel.conditions) if scan else self.rel(rel.input)
                return self._filter(rel, [rel.input], self._offered(rel, rel.input, rows))
            case ir.Project():
                return self._project(rel, lazily)
            case ir.Exchange():
                return self._exchange(rel)
            case ir.Aggregate():
                return self._aggregate(rel)
            case ir.Sort():
                return self._sort(rel)
            case ir.Join():
                return self._join(rel)
            case ir.Values():
                return self._values(rel)
            case ir.SetOp():
                return self._set_operation(rel)
            case ir.CteScan():
                return self._cte(rel)
            case ir.FunctionScan(calls=(call,), ordinality=False):
                return self._define([(rel.columns[0], self.expressions.value(call))])
        raise Declined("SQL syntax", "ROWS FROM or WITH ORDINALITY over columns")

    def _project(self, rel: ir.Project, lazily: bool) -> FromClause | str:
        rows = self._offered(rel, rel.input, self.rel(rel.input, lazily=rel.row_by_row))
        if all(binding.passes for binding in rel.bindings) and rel.ids <= rel.input.ids:
            return rows
        if not rel.row_by_row and is_ordered(rel.input):
            raise Declined("SQL syntax", "a window or set-returning function over sorted rows")
        if any(ir.returns_set(arg) for b in rel.bindings if isinstance(b.expr, ir.Call) for arg in b.expr.args):
            raise Declined("SQL syntax", "a function of a set-returning function")
        self.context.miscounted = not rel.row_by_row and is_miscounted(rel)
        values, failing = [], []
        for binding in rel.bindings:
            value, raises = self.expressions.watched(binding.expr)
            values.append((binding.column, value))
            if raises and Trait.SUBQUERY not in binding.traits:
                failing.append(binding.column.id)
        if failing and lazily and rel.row_by_row and self.context.streaming:
            return self._deferring(rel, values, failing, rows)
        return f"{self._define(values)} {self._from(rows)}"

    def _deferring(
        self, rel: ir.Project, values: list[tuple[Column, Value]], failing: list[int], rows: FromClause
    ) -> FromClause:
        """The input's columns stay, since the deferred ones will be computed from them."""
        computed = [(column, value) for column, value in values if column.id not in (*failing, *rel.input.ids)]
        if computed:
            rows = FromClause.of(f"{self._define(computed)}, * {rows}")
        self.expressions.columns |= {column.id: value for column, value in values if column.id in failing}
        self.expressions.deferred.update(failing)
        return rows

    def _filter(self, rel: ir.Filter | ir.Join, inputs: Sequence[Rel], rows: FromClause) -> FromClause:
        """DuckDB runs subqueries and guards at the level where they are written, so those keep their own."""
        conditions = self.expressions.conditions(rel.conditions, inputs)
        if not _has_subquery(rel.conditions) and not any("error(" in condition for condition in conditions):
            return rows.where(conditions)
        if isinstance(rel, ir.Filter):
            rows = self._sealed(rel, rows)
        return self._sealed(rel, rows.where(conditions))

    def _sealed(self, rel: Rel, rows: FromClause) -> FromClause:
        return rows if rows.is_table else FromClause.of(f"{self._passing(rel)} {rows}")

    def _passing(self, rel: Rel) -> str:
        """A select list that hands the relation's columns on, and computes none."""
        return "SELECT *" if self._defers(rel) else self._select(rel.columns)

    def _table(self, name: str, columns: Sequence[Column], values: Iterable[Value]) -> FromClause:
        """An input, whose columns have their names already."""
        self._define(zip(columns, values, strict=True))
        self.reads.append(name)
        return FromClause((name,))

    def _exchange(self, rel: ir.Exchange) -> FromClause:
        """Values cross in the form that they have, so the next stage goes on as if it had computed them."""
        if rel not in self._sent:
            outer = self.definitions, self.cte_values, self.reads, self.context.correlated
            self.definitions, self.cte_values, self.reads, self.context.correlated = [], {}, [], False
            rows = self.computed(rel.input)
            values = {column: self.expressions.value(column) for column in rel.columns}
            select, width = self._select(values), sum(1 + value.varies for value in values.values()) or 1
            if rel.keys is not None:
                select += f", {hash_sql(self.context, list(map(self.expressions.value, rel.keys)))} AS hash"
            name = self._sent[rel] = f"stage_{len(self.stages) + 1}"
            sql = with_ctes(self.definitions, f"{select} {rows}")
            self.stages.append(StageSql.of(name, sql, self.reads, rel, width + (rel.keys is not None)))
            self.definitions, self.cte_values, self.reads, self.context.correlated = outer
        self.reads.append(self._sent[rel])
        return FromClause((self._sent[rel],))

    def _is_local(self, rel: Rel) -> bool:
        """PostgreSQL runs whatever needs neither the lake nor an outer column: it is exact, and moves fewer rows."""
        if rel.traits & (Trait.LAKE | Trait.VOLATILE) or rel.free or isinstance(rel, ir.CteScan):
            return False
        local = Trait.LOCAL in rel.traits or any(isinstance(node, ir.FunctionScan) for node in rel.walk())
        return local and not (self.context.environment.copied and self._runs_on_copies(rel))

    def _runs_on_copies(self, rel: Rel) -> bool:
        if rel not in self._on_copies:
            trial = RelationTranslator(self.ctes, self.context.environment)
            trial._on_copies = {node for node in rel.walk() if isinstance(node, Rel)}
            try:
                trial.rel(rel)
            except Declined:
                return False
            self._on_copies |= trial._on_copies
        return True

    def _local(self, rel: Rel) -> FromClause:
        pairs = [local_value(self.context, column) for column in rel.columns]
        self.local.append(LocalRead(f"local_{len(self.local)}", rel, tuple(transfer for transfer, _ in pairs)))
        return self._table(self.local[-1].name, rel.columns, (value for _, value in pairs))

    def _copy(self, scan: ir.Scan) -> FromClause:
        pairs = [local_value(self.context, column) for column in scan.columns]
        # What PostgreSQL prints depends on the session, so no copy can hold it.
        if not scan.table.plain or any(value.form is not Form.NATIVE for _, value in pairs):
            raise Declined("Type", f"a column of {scan.table.name} that cannot be copied")
        self.copies.append(CopyRead(name := f"copy_{len(self.copies)}", scan, tuple(transfer for transfer, _ in pairs)))
        return self._table(name, scan.columns, (value for _, value in pairs))

    def _lake(self, scan: ir.Scan, conditions: Sequence[ir.Expr]) -> FromClause:
        refs = {column: reference(scan, column) for column in scan.columns}
        name = f"lake_{len(self.lake)}"
        rows = self._table(name, scan.columns, map(lake_value, scan.columns))
        if any(column.ty.type.labels for column in scan.columns):
            rows = FromClause.of(
                f"{self._define((column, checked_value(scan, column)) for column in scan.columns)} {rows}"
            )
        limits = tuple(bounds(conditions, {column.id: ref.id for column, ref in refs.items()}, self.expressions))
        by_name = {column.name: ref for column, ref in refs.items()}
        self.lake.append(LakeRead(name, scan.table, source_of(scan.table), by_name, limits, scan.split))
        return rows

    def _define(self, pairs: Iterable[tuple[Column, Value]]) -> str:
        """A select list that computes these columns. Above it, they go by their names."""
        items = []
        for column, value in list(pairs):
            name = column.name
            items += [(value.sql, name)] + [(value.shown, f"{name}_shown")] * value.varies
            self.expressions.columns[column.id] = value.derive(name, f"{name}_shown" if value.varies else None)
            self.expressions.deferred.discard(column.id)
        return "SELECT " + (", ".join(sql if sql == name else f"{sql} AS {name}" for sql, name in items) or "true")

    def _select(self, columns: Iterable[Column]) -> str:
        return self._define((column, self.expressions.value(column)) for column in columns)

    def _aggregate(self, rel: ir.Aggregate) -> str:
        rows = self._offered(rel, rel.input, self.computed(rel.input))
        calls = [binding.expr for binding in rel.bindings if isinstance(binding.expr, ir.AggCall)]
        if is_ordered(rel.input) and any(c.call.routine.name in _ORDER_SENSITIVE and not c.order for c in calls):
            raise Declined("SQL syntax", "an aggregate that takes its order from a subquery")
        keys, outputs = {}, []
        for column in rel.keys:
            value = self.expressions.value(column)
            keys[column] = key(self.context, value, False)
            if keys[column] != value.sql and rel.sets:
                raise Declined("Type", f"{value.ty.type.name} in grouping sets")
            # Values that are equal may print differently. PostgreSQL shows whichever it met first.
            sql = value.sql if keys[column] == value.sql else f"any_value({value.sql})"
            outputs.append((column, value.derive(sql, f"any_value({value.shown})" if value.varies else None)))
        self.context.miscounted = is_miscounted(rel)
        outputs += [(binding.column, self.expressions.value(binding.expr)) for binding in rel.bindings]
        sets = ", ".join(f"({', '.join(keys[column] for column in members)})" for members in rel.sets or ())
        groups = (
            f" GROUP BY GROUPING SETS ({sets})" if rel.sets else f" GROUP BY {', '.join(keys.values())}" * bool(keys)
        )
        return f"{self._define(outputs) if outputs else 'SELECT count(*)'} {rows}{groups}"

    def _sort(self, rel: ir.Sort) -> str:
        inner, keys = (rel.input, rel.keys) if rel.keys else lift_order(rel.input)
        rows = self.computed(inner)
        select = self._select(rel.columns)
        limit, offset = self.count(rel.limit), self.count(rel.offset)
        if rel.distinct_on or (rel.with_ties and limit is not None):
            if offset:
                raise Declined("SQL syntax", "WITH TIES with an OFFSET")
            if limit is None and (firsts := first_rows(self.expressions, rel, keys, rows)):
                return firsts
            window = self.expressions.window(rel.distinct_on, keys)
            test = f"row_number() OVER ({window}) = 1" if rel.distinct_on else f"rank() OVER ({window}) <= {limit}"
            return f"{select} {self._from(rows)} QUALIFY {test}"
        clauses = "" if limit is None else f" LIMIT {limit}"
        if offset or (limit and is_miscounted(rel)):  # DuckDB never drops a LIMIT that has an OFFSET
            clauses += f" OFFSET {offset or 0}"
        return f"{select} {rows}{self.expressions.order(keys)}{clauses}"

    def count(self, expr: ir.Expr | None) -> int | None:
        value = self.expressions.value(expr) if expr else None
        if value and (not value.constant or not 0 <= int(value.text or 0) < 2**61):
            raise Declined("SQL syntax", "a LIMIT or OFFSET that is not a constant count")
        return int(value.text) if value and value.text else None

    def _join(self, rel: ir.Join) -> FromClause | str:
        if rel.kind == "INNER":
            return self._filter(rel, rel.inputs, FromClause.product([self._side(rel, side) for side in rel.inputs]))
        sides = [self._side(rel, side).tables[0] for side in rel.inputs]
        select = self._passing(rel)
        condition = " AND ".join(self.expressions.conditions(rel.conditions, rel.inputs)) or "true"
        if rel.kind == "FULL" and not any(
            ir.equates(term, *(side.ids for side in rel.inputs)) for term in rel.conditions
        ):
            raise Declined("SQL syntax", "FULL JOIN without an equality")  # which PostgreSQL may refuse
        return f"{select} FROM {f' {rel.kind} JOIN '.join(sides)} ON {condition}"

    def _side(self, join: ir.Join, side: Rel) -> FromClause:
        rows = self.rel(side, lazily=not side.free)
        if self._defers(side) and (join.kind == "FULL" or (join.kind == "LEFT" and side is join.inputs[1])):
            rows = self._nullable(side, rows)
        elif side.free or join.kind != "INNER":
            rows = self._sealed(side, rows)
        return self._offered(join, side, rows)

    def _nullable(self, side: Rel, rows: FromClause) -> FromClause:
        """A deferred column is NULL where an outer join made up the row, whatever it would compute from NULLs."""
        present = f"present{next(self._numbers)}"
        for number in side.ids & self.expressions.deferred:
            value = self.expressions.columns[number]
            self.expressions.columns[number] = value.derive(only_if([present], value.sql))
        return FromClause.of(f"SELECT *, true AS {present} {rows}")

    def _stack(self, columns: Sequence[Column], rows: Sequence[Sequence[Value]]) -> list[list[str]]:
        """Rows, or the select lists of branches, brought to one representation. Defines the columns."""
        stacked: list[list[str]] = [[] for _ in rows]
        for column, options in zip(columns, zip(*rows, strict=True), strict=True):
            values = unify(self.context, options)
            varies = any(value.varies or value.shown != values[0].shown for value in values)
            for row, value in zip(stacked, values, strict=True):
                row += [value.sql] + [f"CAST({value.shown} AS INTEGER)"] * varies
            shown = f"{column.name}_shown" if varies else None
            self.expressions.columns[column.id] = values[0].derive(column.name, shown)
        return stacked

    def _names(self, columns: Iterable[Column]) -> str:
        return self._select(columns).removeprefix("SELECT ")

    def _values(self, rel: ir.Values) -> str:
        if not rel.columns:
            return "SELECT true"
        rows = self._stack(rel.columns, [[self.expressions.value(expr) for expr in row] for row in rel.rows])
        tuples = ", ".join(f"({', '.join(row)})" for row in rows)
        return f"SELECT * FROM (VALUES {tuples}) t({self._names(rel.columns)})"

    def _set_operation(self, rel: ir.SetOp) -> str:
        if not rel.columns and rel.operation != "UNION ALL":
            raise Declined("SQL syntax", "a set operation without columns")
        outer, self.context.appended = self.context.appended, True
        sides = [self.computed(side) for side in rel.inputs]
        self.context.appended = outer
        lists = self._stack(rel.columns, [[self.expressions.value(c) for c in side.columns] for side in rel.inputs])
        values = [self.expressions.value(column) for column in rel.columns]
        grouped = rel.operation == "UNION" and any(value.varies for value in values)
        if rel.operation != "UNION ALL":
            for value in values:
                if (value.varies and not grouped) or key(self.context, value, False) != value.sql:
                    raise Declined("Type", f"{value.ty.type.name} in {rel.operation}")
        branches = (f"(SELECT {', '.join(items) or 'true'} {side})" for items, side in zip(lists, sides, strict=True))
        names = f" t({self._names(rel.columns)})" if rel.columns else ""
        if not grouped:
            return f"SELECT * FROM ({f' {rel.operation} '.join(branches)}){names}"
        select = self._define(zip(rel.columns, map(self._shown_alike, values), strict=True))
        keys = ", ".join(value.sql for value in values)
        return f"{select} FROM ({' UNION ALL '.join(branches)}){names} GROUP BY {keys}"

    def _shown_alike(self, value: Value) -> Value:
        """A group's value. If 1.0 met 1.00 in it, only PostgreSQL could say which of them stays."""
        if not value.varies:
            return value
        least, alike = f"min({value.shown})", f"{value.sql} IS NULL OR min({value.shown}) = max({value.shown})"
        return value.derive(value.sql, self.context.assuming(alike, least, f"{value.ty.type.name} in UNION"))

    def _cte(self, scan: ir.CteScan) -> str:
        body, name = self.ctes[scan.cte], f"w{scan.cte}"
        if scan.cte not in self.cte_values:
            if scan.recursive:
                raise Declined("SQL syntax", "a part of a recursive CTE")
            outer, self.context.correlated = self.context.correlated, False
            rows = self._recursion(scan.cte, body) if body.free else self._query(body)
            self.context.correlated = outer
            self.cte_values[scan.cte] = [self.expressions.value(column) for column in body.columns]
            names = f"({self._names(body.columns)})" if body.columns else ""
            self.definitions.append(f"{name}{names} AS {'' if body.free else 'MATERIALIZED '}({rows})")
        return f"{self._define(zip(scan.columns, self.cte_values[scan.cte], strict=True))} FROM {name}"

    def _query(self, rel: Rel) -> str:
        rows = self.computed(rel)
        return f"{self._select(rel.columns)} {rows}"

    def _recursion(self, number: int, body: Rel) -> str:
        """DuckDB casts every round to the first one's types, so each column must have just one representation."""
        plain = (pg.engine_type(c.ty.oid) and c.ty.oid not in (pg.BPCHAR, pg.INTERVAL) for c in body.columns)
        if not isinstance(body, ir.SetOp) or not body.columns or not all(plain):
            raise Declined("Type", "numeric, char or interval in a recursive CTE")
        self._define((column, Value(column.name, column.ty)) for column in body.columns)
        self.cte_values[number] = [self.expressions.value(column) for column in body.columns]
        branches = []
        for side in body.inputs:
            rows = self.computed(side)
            values = [self.context.native(self.expressions.value(column)) for column in side.columns]
            if body.operation != "UNION ALL":
                values = [replace(value, sql=key(self.context, value, False)) for value in values]
            branches.append(f"SELECT {', '.join(value.sql for value in values)} {rows}")
        return f" {body.operation} ".join(branches)
