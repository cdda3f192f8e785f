"""This module writes relational operators as DuckDB SQL, with a nested SELECT for each that computes something.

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
from pgmoor.query.views.barriers import Barrier
from pgmoor.translate.correlation import ambiguous_columns
from pgmoor.translate.documents.leaves import with_leaves
from pgmoor.translate.documents.spelling import Speller
from pgmoor.translate.exchanges import StageSql, hash_sql
from pgmoor.translate.expressions import ExpressionTranslator
from pgmoor.translate.inputs import CachedRead, LakeRead, LocalRead, checked_value, lake_read, lake_value, local_value
from pgmoor.translate.keys import key
from pgmoor.translate.laziness import is_blocking, only_if
from pgmoor.translate.printed import prints_alike
from pgmoor.translate.rows import FromClause
from pgmoor.translate.rules.mathematics.quotients import unread_results
from pgmoor.translate.stages import into_stages
from pgmoor.translate.statistics import is_miscounted
from pgmoor.translate.steps.barriers import fenced
from pgmoor.translate.steps.firsts import as_distinct_on, first_rows
from pgmoor.translate.steps.function_scans import Expansion, as_expansions, scan_columns
from pgmoor.translate.steps.limits import FilledLimit, Groups, few_groups, filled, with_ties
from pgmoor.translate.steps.lookups import Lookup, LookupRead, look_up
from pgmoor.translate.values import Context, Environment, Form, Uses, Value, for_output, unify

_ORDER_SENSITIVE = ("string_agg", "array_agg", "json_agg", "jsonb_agg", "json_object_agg", "jsonb_object_agg")


@dataclass(frozen=True)
class Translation:
    """A translation's SQL reads the lake and local inputs by name, and holds for any snapshot of them."""

    sql: str
    ctes: tuple[str, ...]
    columns: tuple[Column, ...]
    printable: bool  # no column needs PostgreSQL to print it
    lake: tuple[LakeRead, ...]
    local: tuple[LocalRead, ...]
    cached: tuple[CachedRead, ...]
    lookups: tuple[LookupRead, ...]  # each may need the rows of those before it
    context: Context
    names: dict[str, str]  # the tables' own names for columns, for plans
    limit: int | None  # that `sql` ends with
    stages: tuple[StageSql, ...] = ()  # for a cluster. The last is `sql` with `ctes`


def translate(rel: Rel, ctes: dict[int, Rel], environment: Environment) -> Translation:
    """Return SQL on which DuckDB either gives exactly PostgreSQL's rows or fails. Raise Declined if there is none."""
    if by_leaves := with_leaves(rel, ctes, environment):
        with suppress(Declined):
            return _translate_anywhere(*by_leaves, environment)
    return _translate_anywhere(rel, ctes, environment)


def _translate_anywhere(rel: Rel, ctes: dict[int, Rel], environment: Environment) -> Translation:
    if not environment.spread or Trait.LAKE not in rel.traits:
        return _translate(rel, ctes, environment)
    with suppress(Declined):
        return _translate(*into_stages(rel, ctes, environment), environment)
    return _translate(rel, ctes, environment)  # as a single task


def _translate(rel: Rel, ctes: dict[int, Rel], environment: Environment) -> Translation:
    relations = RelationTranslator(ctes, environment)
    relations.results = unread_results(rel)
    top = _top_rows(rel)
    inner, keys = (rel, ()) if top else lift_order(rel)
    relations.context.streaming = not keys
    rows = relations.computed(inner)
    limit = relations.count(top.limit) if top else None  # said again, since the engine holds few rows more cheaply
    values = [relations.expressions.value(column) for column in rel.columns]
    relations.context.risks |= _gives_computed_intervals(rel, ctes)
    outputs = ", ".join(f"{for_output(value)} AS o{n}" for n, value in enumerate(values)) or "true"
    sql = f"SELECT {outputs} {rows}{relations.expressions.order(keys)}{_limit(limit)}"
    if environment.spread and relations.lake:
        relations.stages.append(StageSql.of("result", sql, relations.definitions, relations.reads, rel))
    return Translation(
        sql,
        tuple(relations.definitions),
        rel.columns,
        all(value.form is not Form.RAW for value in values),
        tuple(relations.lake),
        tuple(relations.local),
        tuple(relations.cached),
        tuple(relations.lookups),
        relations.context,
        _own_names([rel, *ctes.values()]),
        limit,
        tuple(relations.stages),
    )


def _gives_computed_intervals(rel: Rel, ctes: dict[int, Rel]) -> bool:
    """The engine cannot hand on an interval with over 36,000 years in its hours, which PostgreSQL can."""
    if not any(pg.element(column.ty.oid) == pg.INTERVAL for column in rel.columns):
        return False
    exprs = (node for each in (rel, *ctes.values()) for node in each.walk() if isinstance(node, ir.Expr))
    return any(pg.element(expr.ty.oid) == pg.INTERVAL and not isinstance(expr, Column) for expr in exprs)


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
    """Return the LIMIT that the query ends with, if DuckDB keeps the order of its rows from there on."""
    while isinstance(rel, ir.Project) and rel.row_by_row and not _has_subquery(rel.bindings):
        rel = rel.input
    if isinstance(rel, ir.Sort) and rel.limit and not (rel.with_ties or rel.distinct_on) and Trait.LAKE in rel.traits:
        return rel
    return None


def _limit(rows: int | None) -> str:
    return "" if rows is None else f" LIMIT {rows}"


def _has_subquery(nodes: Iterable[Node]) -> bool:
    return any(Trait.SUBQUERY in node.traits for node in nodes)


class RelationTranslator:
    def __init__(self, ctes: dict[int, Rel], environment: Environment) -> None:
        self.ctes = ctes
        self.context = Context(environment)
        self.expressions = ExpressionTranslator(self.context, self.computed)
        self.lake: list[LakeRead] = []
        self.local: list[LocalRead] = []
        self.cached: list[CachedRead] = []
        self.lookups: list[LookupRead] = []
        self.results: set[int] = set()  # columns that are only handed on
        self._on_cache: set[Rel] = set()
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
        """Translate the relation. If `lazily`, some of its columns may be left deferred."""
        context = self.context
        expressions = self.expressions
        outer = expressions.early, context.correlated, context.miscounted
        expressions.early = []
        context.correlated = context.correlated or any(n > 0 for n in rel.free)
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
        """Return an input's rows, with the text of each column that the parent's subqueries must get that way."""
        texts = []
        for column in ambiguous_columns(parent, side):
            value = self.expressions.value(column)
            name = f"text{next(self._numbers)}"
            if value.form is Form.NATIVE:
                texts.append(f"CAST({value.sql} AS VARCHAR) AS {name}")
                parsed = value.derive(f"CAST({name} AS {pg.engine_type(value.oid)})")
                self._as_text[column.id] = replace(parsed, uses=Uses.NOTHING)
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
            case ir.Scan() if rel.table.fetched_only:
                raise Declined("SQL syntax", f"a scan of {rel.table.name} that no copy can give")
            case ir.Scan():
                return self._lake(rel, ()) if rel.table.attached else self._cached(rel)
            case ir.Filter():
                rel = as_distinct_on(rel, self.context.environment) or rel
                scan = rel.input if isinstance(rel.input, ir.Scan) and rel.input.table.attached else None
                rows = self._lake(scan, rel.conditions) if scan else self.rel(rel.input)
                return self._filter(rel, [rel.input], self._offered(rel, rel.input, rows))
            case ir.Project():
                return self._project(rel, lazily)
            case ir.Exchange():
                return self._exchange(rel)
            case Lookup():
                return self._lookup(rel)
            case Groups():
                return few_groups(self.context, self._aggregate(rel))
            case ir.Aggregate():
                return self._aggregate(rel)
            case Barrier():
                before = len(self.lookups)
                return fenced(rel, self._query(rel.input), self.context, len(self.lookups) > before)
            case ir.Sort():
                return self._sort(rel)
            case ir.Join():
                expanded = as_expansions(rel)
                return self.rel(expanded, lazily) if expanded else self._join(rel)
            case ir.Values():
                return self._values(rel)
            case ir.SetOp():
                return self._set_operation(rel)
            case ir.CteScan():
                return self._cte(rel)
            case ir.FunctionScan():
                return self._functions(rel)
            case Expansion():
                return self._functions(rel.scan, self.computed(rel.input), rel.keeps_empty)
        raise Declined("SQL syntax", type(rel).__name__)

    def _functions(self, scan: ir.FunctionScan, rows: FromClause | None = None, keeps_empty: bool = False) -> str:
        if sets := Speller(self.context.environment).sets(scan):  # jsonb_each is two lists, side by side
            scan = ir.FunctionScan(tuple(each.column for each in sets), tuple(each.expr for each in sets), False)
        columns, source = scan_columns(scan, self._each(scan.calls), rows, keeps_empty)
        return f"{self._define(columns)}{', *' if rows else ''} {source or ''}"

    def _project(self, rel: ir.Project, lazily: bool) -> FromClause | str:
        rows = self._offered(rel, rel.input, self.rel(rel.input, lazily=rel.row_by_row))
        if all(binding.passes for binding in rel.bindings) and rel.ids <= rel.input.ids:
            return rows
        if not rel.row_by_row and is_ordered(rel.input):
            raise Declined("SQL syntax", "a window or set-returning function over sorted rows")
        if any(ir.returns_set(arg) for b in rel.bindings if isinstance(b.expr, ir.Call) for arg in b.expr.args):
            raise Declined("SQL syntax", "a function of a set-returning function")
        self.context.miscounted = not rel.row_by_row and is_miscounted(rel)
        values = []
        failing = []
        for binding in rel.bindings:
            value, raises = self.expressions.watched(binding.expr, binding.column.id in self.results)
            values.append((binding.column, value))
            if raises and Trait.SUBQUERY not in binding.traits:
                failing.append(binding.column.id)
        if failing and lazily and rel.row_by_row and self.context.streaming:
            # The input's columns are kept too, since the deferred ones will be computed from them.
            computed = [(column, value) for column, value in values if column.id not in (*failing, *rel.input.ids)]
            if computed:
                rows = FromClause.of(f"{self._define(computed)}, * {rows}")
            self.expressions.columns |= {column.id: value for column, value in values if column.id in failing}
            self.expressions.deferred.update(failing)
            return rows
        return f"{self._define(values)} {self._from(rows)}"

    def _filter(self, rel: ir.Filter | ir.Join, inputs: Sequence[Rel], rows: FromClause) -> FromClause:
        """DuckDB runs subqueries and guards at the level where they are written, so those keep their own."""
        conditions, calls_error = self.expressions.conditions(rel.conditions, inputs)
        if not calls_error and not _has_subquery(rel.conditions):
            return rows.where(conditions)
        if isinstance(rel, ir.Filter):
            rows = self._sealed(rel, rows)
        return self._sealed(rel, rows.where(conditions))

    def _sealed(self, rel: Rel, rows: FromClause) -> FromClause:
        return rows if rows.is_table else FromClause.of(f"{self._pass_through(rel)} {rows}")

    def _pass_through(self, rel: Rel) -> str:
        """Return a select list that hands the relation's columns on, and computes none."""
        return "SELECT *" if self._defers(rel) else self._select(rel.columns)

    def _table(self, name: str, columns: Sequence[Column], values: Iterable[Value]) -> FromClause:
        """Return an input, whose columns have their names already."""
        self._define(zip(columns, values, strict=True))
        self.reads.append(name)
        return FromClause((name,))

    def _exchange(self, rel: ir.Exchange) -> FromClause:
        """Values cross in the form that they have, so the next stage goes on as if it had computed them."""
        if rel not in self._sent:
            outer = self.definitions, self.cte_values, self.reads
            self.definitions = []
            self.cte_values = {}
            self.reads = []
            with self.context.apart():
                rows = self.computed(rel.input)
                values = {column: self.expressions.value(column) for column in rel.columns}
                select = self._select(values)
                width = sum(2 if value.varies else 1 for value in values.values()) or 1
                if rel.keys is not None:
                    select += f", {hash_sql(self.context, self._each(rel.keys))} AS hash"
                    width += 1
            name = self._sent[rel] = f"stage_{len(self.stages) + 1}"
            self.stages.append(StageSql.of(name, f"{select} {rows}", self.definitions, self.reads, rel, width))
            self.definitions, self.cte_values, self.reads = outer
        self.reads.append(self._sent[rel])
        return FromClause((self._sent[rel],))

    def _lookup(self, rel: Lookup) -> FromClause:
        first = len(self.reads)
        rows = self.rel(rel.input, lazily=not rel.ranked)
        keys = self._each(key.expr for key in rel.keys)
        if any(isinstance(node, ir.CteScan) for node in rel.walk()):  # whose inputs may have been read earlier
            first = 0
        read, rows = look_up(rel, f"lookup_{len(self.lookups)}", keys, rows, self.expressions)
        self.lookups.append(replace(read, ctes=len(self.definitions), reads=frozenset(self.reads[first:])))
        return rows

    def _is_local(self, rel: Rel) -> bool:
        """PostgreSQL runs whatever needs neither the lake nor an outer column: it is exact, and moves fewer rows."""
        if rel.traits & (Trait.LAKE | Trait.VOLATILE) or rel.free or isinstance(rel, ir.CteScan):
            return False
        local = Trait.LOCAL in rel.traits or any(isinstance(node, ir.FunctionScan) for node in rel.walk())
        if not local:  # it works on constants, such as those of VALUES
            return isinstance(rel, ir.Step) and not self._runs_on_cache(rel)
        return not (self.context.environment.cached and self._runs_on_cache(rel))

    def _runs_on_cache(self, rel: Rel) -> bool:
        if rel not in self._on_cache:
            trial = RelationTranslator(self.ctes, self.context.environment)
            trial._on_cache = {node for node in rel.walk() if isinstance(node, Rel)}
            try:
                trial.rel(rel)
            except Declined:
                return False
            self._on_cache |= trial._on_cache
        return True

    def _local(self, rel: Rel) -> FromClause:
        pairs = [local_value(self.context, column) for column in rel.columns]
        self.local.append(LocalRead(f"local_{len(self.local)}", rel, tuple(transfer for transfer, _ in pairs)))
        return self._table(self.local[-1].name, rel.columns, (value for _, value in pairs))

    def _cached(self, scan: ir.Scan) -> FromClause:
        pairs = [local_value(self.context, column) for column in scan.columns]
        # What PostgreSQL prints mostly depends on the session, so no cached table can hold it.
        lasting = all(value.form is Form.NATIVE or prints_alike(value.ty) for _, value in pairs)
        whole = scan.table.plain or not scan.only
        if scan.table.oid not in self.context.environment.cached or not lasting or not whole:
            raise Declined("Type", f"a column of {scan.table.name} that cannot be copied")
        self.cached.append(CachedRead(f"copy_{len(self.cached)}", scan, tuple(transfer for transfer, _ in pairs)))
        return self._table(self.cached[-1].name, scan.columns, (value for _, value in pairs))

    def _lake(self, scan: ir.Scan, conditions: Sequence[ir.Expr]) -> FromClause:
        self.lake.append(lake_read(f"lake_{len(self.lake)}", scan, conditions, self.expressions))
        rows = self._table(self.lake[-1].name, scan.columns, map(lake_value, scan.columns))
        if any(column.ty.type.labels for column in scan.columns):
            select = self._define((column, checked_value(scan, column)) for column in scan.columns)
            return FromClause.of(f"{select} {rows}")
        return rows

    def _define(self, pairs: Iterable[tuple[Column, Value]]) -> str:
        """Return a select list that computes these columns. Above it, they go by their names."""
        items: list[tuple[str, str]] = []
        for column, value in list(pairs):
            named = value.named(column, value.varies)
            items += zip(value.parts, named.parts, strict=True)
            self.expressions.columns[column.id] = named
            self.expressions.deferred.discard(column.id)
        return "SELECT " + (", ".join(sql if sql == name else f"{sql} AS {name}" for sql, name in items) or "true")

    def _select(self, columns: Iterable[Column]) -> str:
        return self._define((column, self.expressions.value(column)) for column in columns)

    def _each(self, exprs: Iterable[ir.Expr]) -> list[Value]:
        return [self.expressions.value(expr) for expr in exprs]

    def _aggregate(self, rel: ir.Aggregate) -> str:
        rows = self._offered(rel, rel.input, self.computed(rel.input))
        calls = [binding.expr for binding in rel.bindings if isinstance(binding.expr, ir.AggCall)]
        if is_ordered(rel.input) and any(c.call.routine.name in _ORDER_SENSITIVE and not c.order for c in calls):
            raise Declined("SQL syntax", "an aggregate that takes its order from a subquery")
        keys = {}
        outputs = []
        for column in rel.keys:
            value = self.expressions.value(column)
            keys[column] = key(self.context, value, False)
            if keys[column] != value.sql and rel.sets:
                raise Declined("Type", f"{value.ty.type.name} in grouping sets")
            # Values that are equal may print differently. PostgreSQL shows whichever it met first.
            sql = value.sql if keys[column] == value.sql else f"any_value({value.sql})"
            outputs.append((column, value.derive(sql, value.shown_in("any_value({})".format))))
        self.context.miscounted = is_miscounted(rel)
        outputs += [(binding.column, self.expressions.value(binding.expr)) for binding in rel.bindings]
        groups = f" GROUP BY {', '.join(keys.values())}" if keys else ""
        if rel.sets:
            sets = ", ".join(f"({', '.join(keys[column] for column in members)})" for members in rel.sets)
            groups = f" GROUP BY GROUPING SETS ({sets})"
        return f"{self._define(outputs) if outputs else 'SELECT count(*)'} {self._from(rows)}{groups}"

    def _sort(self, rel: ir.Sort) -> str:
        inner, keys = (rel.input, rel.keys) if rel.keys else lift_order(rel.input)
        rows = self.computed(inner)
        select = self._select(rel.columns)
        limit = self.count(rel.limit)
        offset = self.count(rel.offset)
        if rel.distinct_on or (rel.with_ties and limit is not None):
            if offset:
                raise Declined("SQL syntax", "WITH TIES with an OFFSET")
            if limit is None and (firsts := first_rows(self.expressions, rel, keys, rows)):
                return firsts
            window = self.expressions.window(rel.distinct_on, keys)
            if not rel.distinct_on:
                return with_ties(self.context, select, self._from(rows), window, limit or 0)
            return f"{select} {self._from(rows)} QUALIFY row_number() OVER ({window}) = 1"
        if isinstance(rel, FilledLimit):
            needed = limit + (offset or 0) if limit else 0
            rows = filled(self.context, rel, rows, self.expressions.order(keys), needed)
        clauses = _limit(limit)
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
        select = self._pass_through(rel)
        conditions, _ = self.expressions.conditions(rel.conditions, rel.inputs)
        left, right = rel.inputs
        if rel.kind == "FULL" and not any(ir.equates(term, left.ids, right.ids) for term in rel.conditions):
            raise Declined("SQL syntax", "FULL JOIN without an equality")  # which PostgreSQL may refuse
        return f"{select} FROM {f' {rel.kind} JOIN '.join(sides)} ON {' AND '.join(conditions) or 'true'}"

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
        """Bring rows, or the select lists of branches, to one representation, and define the columns."""
        stacked: list[list[str]] = [[] for _ in rows]
        for column, options in zip(columns, zip(*rows, strict=True), strict=True):
            values = unify(self.context, options)
            varies = any(value.varies or value.shown != values[0].shown for value in values)
            for row, value in zip(stacked, values, strict=True):
                row += [value.sql, f"CAST({value.shown} AS INTEGER)"] if varies else [value.sql]
            self.expressions.columns[column.id] = values[0].named(column, varies)
        return stacked

    def _names(self, columns: Iterable[Column]) -> str:
        """Return the column list of an alias, for columns that go by their names."""
        return ", ".join(name for value in self._each(columns) for name in value.parts)

    def _values(self, rel: ir.Values) -> str:
        if not rel.columns:
            return "SELECT true"
        rows = self._stack(rel.columns, [self._each(row) for row in rel.rows])
        tuples = ", ".join(f"({', '.join(row)})" for row in rows)
        return f"SELECT * FROM (VALUES {tuples}) t({self._names(rel.columns)})"

    def _set_operation(self, rel: ir.SetOp) -> str:
        if not rel.columns and rel.operation != "UNION ALL":
            raise Declined("SQL syntax", "a set operation without columns")
        outer = self.context.appended
        self.context.appended = True
        sides = [self.computed(side) for side in rel.inputs]
        self.context.appended = outer
        lists = self._stack(rel.columns, [self._each(side.columns) for side in rel.inputs])
        values = self._each(rel.columns)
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
        """Return a group's value. If 1.0 met 1.00 in it, only PostgreSQL could say which of them is kept."""
        if not value.varies:
            return value
        least = f"min({value.shown})"
        alike = f"{value.sql} IS NULL OR {least} = max({value.shown})"
        return value.derive(value.sql, self.context.assuming(alike, least, f"{value.ty.type.name} in UNION"))

    def _cte(self, scan: ir.CteScan) -> str:
        body = self.ctes[scan.cte]
        name = f"w{scan.cte}"
        if scan.cte not in self.cte_values:
            if scan.recursive:
                raise Declined("SQL syntax", "a part of a recursive CTE")
            with self.context.apart():
                rows = self._recursion(scan.cte, body) if body.free else self._query(body)
            self.cte_values[scan.cte] = self._each(body.columns)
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
        self.cte_values[number] = self._each(body.columns)
        branches = []
        for side in body.inputs:
            rows = self.computed(side)
            values = [self.context.native(self.expressions.value(column)) for column in side.columns]
            if body.operation != "UNION ALL":
                values = [value.derive(key(self.context, value, False)) for value in values]
            branches.append(f"SELECT {', '.join(value.sql for value in values)} {rows}")
        return f" {body.operation} ".join(branches)
