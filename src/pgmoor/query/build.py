"""This module builds algebra from a rewritten query tree: an operator for each clause, in SQL's order."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations, count, product
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Binding, Column, Expr, Rel
from pgmoor.query.blockers import Declined
from pgmoor.query.expressions import Scope
from pgmoor.query.fields import check_fields
from pgmoor.query.nodes import Node, Trait
from pgmoor.query.nodetree import Tree
from pgmoor.query.objects import CANONICAL_TEXT, Attribute, Objects, Table, builtin_routine, changed_catalog
from pgmoor.query.ranges.samples import as_sample, is_sample, sampled_scan
from pgmoor.query.ranges.whole_rows import RowExpressions, WholeRow, labels_in, marked
from pgmoor.query.recursion import check_recursions
from pgmoor.query.targets import computed, extract, is_aggregate, is_window, projected, replaced
from pgmoor.query.views.barriers import Barrier, LentRows, lifted
from pgmoor.query.views.entries import View

_RELATION = "0"
_SUBQUERY = "1"
_FUNCTION = "3"
_VALUES = "5"
_GROUP = "9"
_SET_OPERATIONS = {"1": "UNION", "2": "INTERSECT", "3": "EXCEPT"}
_MATERIALIZED = "1"
_SYSTEM_COLUMNS = {-1: "ctid", -2: "xmin", -3: "cmin", -4: "xmax", -5: "cmax", -6: "tableoid"}
# Between the types of each, a cast is the function that has the name of its result.
_FAMILIES = ({*pg.INTEGERS, *pg.FLOATS, pg.NUMERIC}, {pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ})


def guard_sql(query: str) -> str:
    """Wrap the query so that PostgreSQL analyses it, takes its locks and checks its privileges, but never runs it."""
    return f"SELECT FROM (SELECT FROM ({query}\n) a OFFSET 0) b WHERE false"


def build(guard: Tree, objects: Objects, source: bytes) -> ir.Query:
    """Return the algebra of the query inside a guard. `source` is the guard's text."""
    tree = guard["rtable"][0]["subquery"]["rtable"][0]["subquery"]
    check_fields(tree)
    builder = _Builder(objects, source, any(node.get("varattno") == "0" for node in tree.walk()))
    rel = builder.query(tree, None)
    query = ir.Query(rel, builder.ctes, borrowed=frozenset(builder.borrowed), shown=frozenset(builder.shown))
    check_recursions(query)
    return query


class _Builder:
    def __init__(self, objects: Objects, source: bytes, has_whole_rows: bool) -> None:
        self.objects = objects
        self.has_whole_rows = has_whole_rows
        self.source = source
        self.depth = 0  # how many views the current query is inside
        self.expressions = RowExpressions(objects, source, self.query)
        self.ctes: dict[int, Rel] = {}
        self.cte_ids = count(1)
        self.borrowed: set[int] = set()
        self.shown: set[int] = set()

    def query(self, tree: Tree, parent: Scope | None) -> Rel:
        scope = Scope(tree, parent)
        for cte in tree.each("cteList"):
            self._declare(cte, scope)
        if tree["setOperations"]:
            rel = self._set_operation(tree["setOperations"], scope)
            scope.entries = dict.fromkeys(range(1, len(tree["rtable"]) + 1), _by_number(rel.columns))
        else:
            rel = self._from(tree["jointree"], scope)
        for index, entry in enumerate(tree.each("rtable"), 1):
            if entry["rtekind"] == _GROUP:
                scope.entries[index] = self._lazy(entry["groupexprs"], scope)
        entries = tree.each("targetList")
        targets = [self.expressions.entry(entry, scope) for entry in entries]
        if tree["hasAggs"] or tree["groupClause"] or tree["groupingSets"] or tree["havingQual"]:
            rel, targets = self._group(rel, targets, scope)
        if tree["hasWindowFuncs"]:
            rel, targets = _window(rel, targets)
        if tree["distinctClause"] and not tree["hasDistinctOn"]:
            rel, targets = _distinct_fields(rel, targets)
        return self._finish(rel, dict(zip((entry["resno"] for entry in entries), targets, strict=True)), scope)

    def _finish(self, rel: Rel, targets: dict[str, Expr], scope: Scope) -> Rel:
        """Add DISTINCT, ORDER BY and LIMIT. What they do not need is computed after them, as PostgreSQL may do too."""
        tree = scope.query
        number = {entry["ressortgroupref"]: entry["resno"] for entry in tree.each("targetList")}
        distinct = [number[clause["tleSortGroupRef"]] for clause in tree.each("distinctClause")]
        sorted_by = [number[clause["tleSortGroupRef"]] for clause in tree.each("sortClause")]
        for clause in tree.each("distinctClause"):
            self.expressions.grouped(clause, scope)
        early = [n for n in targets if n in distinct or n in sorted_by or _comes_first(targets[n], scope)]
        rel, columns = computed(rel, (targets[n] for n in early))
        targets = targets | dict(zip(early, columns, strict=True))
        distinct_columns = tuple(dict.fromkeys(columns[early.index(n)] for n in distinct))
        if distinct and not tree["hasDistinctOn"]:
            rel = ir.Aggregate(rel, distinct_columns, ())
            distinct_columns = ()
        keys = tuple(map(self.expressions.sort_key, tree.each("sortClause"), (targets[n] for n in sorted_by)))
        if distinct_columns:
            rel = ir.Sort(rel, keys, distinct_on=distinct_columns)
        limit, offset = (self.expressions.optional(tree[name], scope) for name in ("limitCount", "limitOffset"))
        with_ties = bool(limit) and tree["limitOption"] == "1"
        outputs = [targets[entry["resno"]] for entry in tree.each("targetList") if not entry["resjunk"]]
        # LIMIT counts the rows that a function makes, and the rows that OFFSET skips have had their effects.
        expands = any(map(ir.returns_set, outputs))
        volatile = any(Trait.VOLATILE in expr.traits for expr in outputs)
        if (expands and (limit or offset)) or (volatile and (offset or with_ties)):
            if with_ties:
                raise Declined("SQL syntax", "WITH TIES over a set-returning or volatile function")
            return ir.Sort(projected(ir.Sort(rel, keys) if keys else rel, outputs), (), limit, offset)
        if keys or limit or offset:
            rel = ir.Sort(rel, keys, limit, offset, with_ties)
        return projected(rel, outputs)

    def _group(self, rel: Rel, targets: list[Expr], scope: Scope) -> tuple[Rel, list[Expr]]:
        tree = scope.query
        grouped = {c["tleSortGroupRef"]: self.expressions.grouped(c, scope) for c in tree.each("groupClause")}
        having = ir.conjuncts(self.expressions.optional(tree["havingQual"], scope))
        exprs = list(grouped.values())
        if tree["groupingSets"] and (len(set(exprs)) < len(exprs) or not all(expr.free for expr in exprs)):
            raise Declined("SQL syntax", "a constant or repeated key in grouping sets")
        if tree["groupingSets"] and _has_twins(exprs, rel):
            raise Declined("SQL syntax", "one column under two names in grouping sets")
        if any(Trait.VOLATILE in expr.traits and exprs.count(expr) > 1 for expr in exprs):
            raise Declined("SQL syntax", "a repeated volatile key in GROUP BY")
        own = rel.columns
        unique = list(dict.fromkeys(exprs))
        rel, columns = computed(rel, unique)
        keys = dict(zip(unique, columns, strict=True))
        calls: dict[Expr, Column] = {}
        targets = [extract(target, keys, calls, is_aggregate) for target in targets]
        having = tuple(extract(condition, keys, calls, is_aggregate) for condition in having)
        direct = [call.call for call in calls if isinstance(call, ir.AggCall) and call.within_group]
        used = frozenset().union(*(expr.free for expr in (*targets, *having, *direct)))
        dependent = [column for column in own if column.id in used and column not in keys]
        # A key that has a subquery is not recognized where the text repeats it.
        may_repeat = all(
            any(Trait.SUBQUERY in e.traits for e in part) for part in (exprs, (*targets, *having, *direct))
        )
        if may_repeat and (dependent or tree["groupingSets"]):
            raise Declined("SQL syntax", "a subquery in GROUP BY")
        if dependent and (tree["groupingSets"] or not tree["constraintDeps"]):
            raise Declined("SQL syntax", "an output that repeats a GROUP BY expression")
        if dependent and any(map(_has_children, rel.walk())):
            raise Declined("SQL syntax", "GROUP BY the key of a table that has children")
        # A column that depends on a key joins the keys, by its text if its type may have no equality.
        printed = [column for column in dependent if not _has_equality(column.ty)]
        rel, texts = computed(rel, map(_as_text, printed))
        restored = {c.id: ir.Syntax(c.ty, ir.FROM_TEXT, (text,)) for c, text in zip(printed, texts, strict=True)}
        if any(not restored.keys().isdisjoint(call.free) for call in direct):
            raise Declined("SQL syntax", "an ordered-set aggregate of a column that depends on a key")
        sets = None
        if tree["groupingSets"]:
            sets = [sum(parts, ()) for parts in product(*map(_grouping_sets, tree["groupingSets"]))]
            sets = [tuple(sorted(set(members))) for members in sets]
            sets = list(dict.fromkeys(sets)) if tree["groupDistinct"] else sets
        all_keys = (*keys.values(), *(column for column in dependent if column not in printed), *texts)
        bindings = tuple(Binding(column, call) for call, column in calls.items())
        key_sets = None if sets is None else tuple(tuple(keys[grouped[ref]] for ref in members) for members in sets)
        aggregate = ir.Aggregate(rel, all_keys, bindings, key_sets)
        conditions = (ir.substitute(condition, restored) for condition in having)
        return ir.filtered(aggregate, conditions), [ir.substitute(target, restored) for target in targets]

    def _set_operation(self, node: Tree, scope: Scope) -> Rel:
        if node.kind == "RANGETBLREF":
            return self._from(node, scope)
        operation = _SET_OPERATIONS[node["op"]] + (" ALL" if node["all"] else "")
        outputs = self._columns(node, "colTypes", "colTypmods", "colCollations")
        inputs: list[Rel] = []
        for side in (self._set_operation(node["larg"], scope), self._set_operation(node["rarg"], scope)):
            # The tree leaves the casts between a branch and the whole to the planner.
            pairs = list(zip(side.columns, outputs, strict=True))
            if any(old.ty.type != new.ty.type for old, new in pairs):
                side = ir.Project(side, tuple(Binding.of(_converted(old, new.ty)) for old, new in pairs))
            inputs.append(side)
        return ir.SetOp(outputs, operation, tuple(inputs))

    def _columns(self, node: Tree, *fields: str) -> tuple[Column, ...]:
        return tuple(Column(ty) for ty in map(self.expressions.ty, *(node.each(name) for name in fields)))

    def _lazy(self, nodes: list[Tree], scope: Scope) -> Callable[[int], Expr]:
        return cache(lambda number: self.expressions.read(nodes[number - 1], scope))

    def _from(self, node: Tree, scope: Scope) -> Rel:
        if node.kind == "RANGETBLREF":
            index = node.number("rtindex")
            rel = self._entry(scope.query["rtable"][index - 1], index, scope)
            scope.entries.setdefault(index, _by_number(rel.columns))
            return self._with_whole_row(rel, index, scope) if self.has_whole_rows else rel
        sides = node.each("fromlist") if node.kind == "FROMEXPR" else [node["larg"], node["rarg"]]
        inputs = tuple(self._from(side, scope) for side in sides) or (ir.Values((), ((),)),)
        if index := int(node.get("rtindex", 0)):
            scope.entries[index] = self._lazy(scope.query["rtable"][index - 1]["joinaliasvars"], scope)
        conditions = ir.conjuncts(self.expressions.optional(node["quals"], scope))
        match node.get("jointype", "0"):
            case "0":
                return ir.filtered(inputs[0] if len(inputs) == 1 else ir.Join("INNER", inputs, ()), conditions)
            case "2":
                return ir.Join("FULL", inputs, conditions)
            case side:
                return ir.Join("LEFT", inputs if side == "1" else inputs[::-1], conditions)

    def _entry(self, entry: Tree, index: int, scope: Scope) -> Rel:
        kind = entry["rtekind"]
        if kind == _RELATION:
            return self._relation(entry, index, scope)
        if view := View.at(entry, self.objects):
            return self._view(view, index, scope)
        if kind == _SUBQUERY:
            rel = self.query(entry["subquery"], scope)
            return as_sample(rel) if is_sample(entry["subquery"]) else rel
        if kind == _VALUES:
            rows = tuple(self.expressions.each(row, scope) for row in entry["values_lists"])
            return ir.Values(self._columns(entry, "coltypes", "coltypmods", "colcollations"), rows)
        if kind == _FUNCTION:
            return self._functions(entry, index, scope)
        return scope.up(entry.number("ctelevelsup")).ctes[entry.label("ctename")]()

    def _used(self, index: int, scope: Scope) -> dict[int, Column]:
        """Make a column for each one of an entry's that the query names, by number. The whole row has 0."""
        return {
            var.number("varattno"): Column(self.expressions.ty(var["vartype"], var["vartypmod"], var["varcollid"]))
            for var in _references(scope.query, index, 0)
        }

    def _functions(self, entry: Tree, index: int, scope: Scope) -> Rel:
        calls = tuple(self.expressions.in_from(function, scope) for function in entry["functions"])
        width = len(entry["eref"].each("colnames"))
        outputs = [Column(call.ty) for call in calls] + ([Column(ir.INT8)] if entry["funcordinality"] else [])
        if len(outputs) == width and all(map(_is_scalar, calls)):
            return ir.FunctionScan(tuple(outputs), calls, entry["funcordinality"])
        # The tree has the types of a record's fields only where they are used.
        used = self._used(index, scope)
        if 0 in used or not all(labels_in(entry["eref"])):
            raise Declined("SQL syntax", "the whole row of a function in FROM, or one with a dropped column")
        scope.entries[index] = used.__getitem__
        outputs = [used.get(number) or Column(ir.BOOLEAN) for number in range(1, width + 1)]
        scan = ir.FunctionScan(tuple(outputs), calls, entry["funcordinality"])
        return ir.Project(scan, ir.pass_through(used.values()))

    def _view(self, view: View, index: int, scope: Scope) -> Rel:
        """PostgreSQL reads a view of local tables itself, if it has a barrier, lends a table or is not understood."""
        if view.can_be_fetched and (view.is_barrier or view.lends):
            return self._scan(view.table, view.entry, index, scope)
        outer = self.expressions, self.depth, dict(self.ctes)
        self.expressions = RowExpressions(self.objects, self.source, self.query)
        self.depth += 1
        try:
            check_fields(view.entry["subquery"])
            rel = self.query(view.entry["subquery"], scope)
        except Declined:
            if not view.can_be_fetched:
                raise
            rel, self.ctes = None, outer[2]
        finally:
            self.expressions, self.depth, _ = outer
        if rel is None:
            return self._scan(view.table, view.entry, index, scope)
        return self._ended(view, rel)

    def _ended(self, view: View, rel: Rel) -> Rel:
        """Mark where a view ends, if it has a barrier or the caller may see less of its tables than of it."""
        shown = not self.depth or view.table.readable
        if shown:
            self.shown |= rel.ids
        rel, late = lifted(rel) if view.lends and view.table.readable else (rel, ())
        if view.is_barrier:
            rel = Barrier.over(rel, view.lends, shown)
        elif shown and view.lends and isinstance(rel, ir.Project):
            rel = LentRows(rel.input, rel.bindings)
        return ir.Project(rel, late) if late else rel

    def _relation(self, entry: Tree, index: int, scope: Scope) -> Rel:
        table = self.objects.tables[entry.number("relid")]
        if entry.get("securityQuals") and (table.plain or table.readable):  # the lookup read an older snapshot
            raise Declined("SQL syntax", f"row security that was enabled on {table.name} during the transaction")
        if table.lent and not table.attached and not table.plain:  # no copy can be made of it
            raise Declined("SQL syntax", f"a view that reads {table.name} with its owner's rights")
        scan = replace(self._scan(table, entry, index, scope), only=not entry["inh"])
        if not (clause := entry.get("tablesample")):
            return scan
        method = self.objects.functions[clause.number("tsmhandler")]
        seed = self.expressions.optional(clause["repeatable"], scope)
        return sampled_scan(scan, method, self.expressions.each(clause["args"], scope), seed)

    def _scan(self, table: Table, entry: Tree, index: int, scope: Scope) -> ir.Scan:
        columns = self._used(index, scope)
        if not all(number in table.attributes for number in columns if number > 0):
            raise changed_catalog()
        if 0 in columns and (fields := self._fields(table)) is not None:
            columns = fields | {number: column for number, column in columns.items() if number}
        if unusual := {number: column for number, column in columns.items() if number <= 0}:
            table = _with_unusual(table, unusual)
            self.expressions.columns.update({(id(entry), number): column for number, column in unusual.items()})
        scope.entries[index] = columns.__getitem__
        numbers = {column.id: number for number, column in columns.items()}
        if table.lent:
            self.borrowed |= numbers.keys()
        return ir.Scan(tuple(columns[number] for number in sorted(columns)), table, numbers)

    def _fields(self, table: Table) -> dict[int, Column] | None:
        """Make all the table's columns, if their types have been looked up."""
        attributes = table.attributes
        collations = {0, *self.objects.collations}
        if not all(each.type in self.objects.types and each.collation in collations for each in attributes.values()):
            return None
        return {n: Column(self.expressions.ty(a.type, a.typmod, a.collation)) for n, a in attributes.items()}

    def _with_whole_row(self, rel: Rel, index: int, scope: Scope) -> Rel:
        """Prepare the entry's whole row, if the query uses it and no scan gives it as a column."""
        entry = scope.query["rtable"][index - 1]
        var = next((var for var in _references(scope.query, index, 0) if var["varattno"] == "0"), None)
        if not var or (id(entry), 0) in self.expressions.columns:
            return rel
        if (view := View.at(entry, self.objects)) and view.table.lent:  # the caller may be unable to name its type
            return rel
        fields = tuple(c for c in rel.columns if not isinstance(rel, ir.Scan) or rel.numbers[c.id] > 0)
        rel, present = marked(rel, scope.query, index)
        labels = labels_in(entry["eref"])
        self.expressions.rows[id(entry)] = WholeRow(self.expressions.ty(var["vartype"]), labels, fields, present)
        return rel

    def _declare(self, cte: Tree, scope: Scope) -> None:
        """Inline a CTE where it is used, unless it must or should run once."""
        name = cte.label("ctename")
        number = next(self.cte_ids)
        shared = cte["cterefcount"] != "1"

        def reference(body: Rel, recursive: bool = False) -> Rel:
            columns = tuple(Column(column.ty) for column in body.columns)
            if recursive:
                return ir.CteScan(columns, number, Trait.NONE, recursive)
            traits = body.traits
            if shared and not body.repeatable and traits & Trait.LOCAL:
                traits |= Trait.LAKE  # so that DuckDB holds its rows, and no fetch computes them again
            return ir.CteScan(columns, number, traits, body_repeatable=body.repeatable)

        def first_use() -> Rel:
            if cte["cterecursive"]:
                operation = cte["ctequery"]["setOperations"]
                shape = ir.Values(self._columns(operation, "colTypes", "colTypmods", "colCollations"), ())
                scope.ctes[name] = lambda: reference(shape, recursive=True)
            body = self.query(cte["ctequery"], scope)
            if cte["cterecursive"] and isinstance(body, ir.Project):
                body = body.input
            must = cte["cterecursive"] or Trait.VOLATILE in body.traits
            if body.free - {-number} and must:
                raise Declined("SQL syntax", "a recursive or volatile CTE that uses outer columns")
            if not must and shared and body.free and (min(body.free) < 0 or not body.repeatable):
                raise Declined("SQL syntax", "a CTE that uses outer columns, and cannot be computed for each use")
            if not must and (body.free or (not shared and cte["ctematerialized"] != _MATERIALIZED)):
                return body
            self.ctes[number] = body
            scope.ctes[name] = lambda: reference(body)
            return reference(body)

        scope.ctes[name] = first_use


def _children(value: Tree | list[Any]) -> list[Any]:
    parts = value.values() if isinstance(value, Tree) else value
    return [part for part in parts if isinstance(part, Tree | list)]


def _with_unusual(table: Table, columns: dict[int, Column]) -> Table:
    """Let a local table's scan name its system columns, and its whole row."""
    names = {0: table.name, **_SYSTEM_COLUMNS}
    shadowed = 0 in columns and any(attribute.name == table.name for attribute in table.attributes.values())
    if table.attached or table.lent or shadowed:
        raise Declined("SQL syntax", f"a whole row or system column of {table.name}", "Name the columns one by one.")
    more = {number: Attribute(names[number], column.ty.type.name, False, None) for number, column in columns.items()}
    return replace(table, attributes=table.attributes | more, pages=0, plain=False, fetched_only=True)


def _references(value: Tree | list[Any], index: int, depth: int) -> list[Tree]:
    """Return the Vars that point at one entry of a query's range table."""
    if isinstance(value, Tree) and value.kind == "VAR":
        return [value] if (value.number("varno"), value.number("varlevelsup")) == (index, depth - 1) else []
    if isinstance(value, Tree) and value.kind == "QUERY":
        depth += 1
    return [var for part in _children(value) for var in _references(part, index, depth)]


def _by_number(columns: tuple[Column, ...]) -> Callable[[int], Expr]:
    return lambda number: columns[number - 1]


def _window(rel: Rel, targets: list[Expr]) -> tuple[Rel, list[Expr]]:
    """A window's key is computed before it and only once, which shows if it is volatile or returns a set."""
    overs = (node for target in targets for node in _own_nodes(target) if isinstance(node, ir.Over))
    keys = dict.fromkeys(key for over in overs for key in (*over.partition, *(sort.expr for sort in over.order)))
    early = [key for key in keys if Trait.VOLATILE in key.traits or ir.returns_set(key)]
    rel, columns = computed(rel, early)
    windows: dict[Expr, Column] = {}
    known = dict(zip(early, columns, strict=True))
    targets = [extract(replaced(target, known), {}, windows, is_window) for target in targets]
    return ir.extended(rel, (Binding(column, call) for call, column in windows.items())), targets


def _distinct_fields(rel: Rel, targets: list[Expr]) -> tuple[Rel, list[Expr]]:
    """Before a DISTINCT that has a row, find the distinct values of its fields, so that few rows are made."""
    parts = [t.args if isinstance(t, ir.Syntax) and t.form == "ROW" else (t,) for t in targets]
    fields = list(dict.fromkeys(field for part in parts for field in part))
    is_plain = all(_has_equality(f.ty) and not f.traits and not ir.returns_set(f) for f in fields)
    if not fields or not is_plain or parts == [(target,) for target in targets]:
        return rel, targets
    rel, columns = computed(rel, fields)
    known = dict(zip(fields, columns, strict=True))
    return ir.Aggregate(rel, tuple(columns), ()), [replaced(target, known) for target in targets]


def _own_nodes(node: Node) -> Iterator[Node]:
    """Yield the nodes outside its subqueries."""
    if not isinstance(node, Rel):
        yield node
        for part in node.parts:
            yield from _own_nodes(part)


def _comes_first(target: Expr, scope: Scope) -> bool:
    """Say whether PostgreSQL visibly evaluates it before DISTINCT ON and ORDER BY. See make_sort_input_target."""
    tree = scope.query
    if not tree["sortClause"]:
        return bool(tree["distinctClause"]) and (ir.returns_set(target) or Trait.VOLATILE in target.traits)
    keys = (scope.targets[entry.number("resno")] for entry in tree["targetList"] if entry["ressortgroupref"] != "0")
    return ir.returns_set(target) and any(map(ir.returns_set, keys))


def _has_twins(keys: list[Expr], rel: Rel) -> bool:
    """Say whether the keys use one column by two names. Before version 18, PostgreSQL may take them for one key."""
    bindings = (node for node in rel.walk() if isinstance(node, Binding) and not node.passes)
    renamed = {each.column.id: each.expr.id for each in bindings if isinstance(each.expr, Column)}

    def origin(column: int) -> int:
        return origin(renamed[column]) if column in renamed else column

    used = frozenset().union(*(key.free for key in keys))
    return len(set(map(origin, used))) < len(used)


def _has_children(node: Node) -> bool:
    return isinstance(node, ir.Scan) and node.table.inherited and not node.only


def _has_equality(ty: ir.Ty) -> bool:
    element = pg.element(ty.oid)
    return bool(ty.type.equality or ty.type.labels) or (element in pg.BUILTINS and element != pg.JSON)


def _as_text(column: Column) -> Expr:
    if column.ty.type.fails_recheck:
        raise Declined("Type", f"{column.ty.type.name}, whose stored values may fail a domain's checks")
    text = ir.Ty.of(pg.TEXT)
    return ir.Cast(text, column, "text") if column.ty.oid == pg.JSON else ir.Call(text, CANONICAL_TEXT, (column,))


def _is_scalar(call: Expr) -> bool:
    return call.ty.oid < pg.FIRST_USER_OID and not call.ty.type.pseudo


def _converted(column: Column, ty: ir.Ty) -> Expr:
    old, new = column.ty.oid, ty.oid
    if column.ty.type == ty.type:
        return column
    if old != new and (any({old, new} <= family for family in _FAMILIES) or (old, new) == (pg.BPCHAR, pg.TEXT)):
        return ir.Call(ty, builtin_routine(pg.BUILTINS[new].name, pg.BUILTINS[old].name), (column,))
    return ir.Syntax(ty, "CAST", (column,))


def _grouping_sets(node: Tree) -> list[tuple[str, ...]]:
    if node["kind"] in ("0", "1"):
        return [tuple(node.each("content"))]
    parts = [members for part in node["content"] for members in _grouping_sets(part)]
    if node["kind"] == "2":
        return [sum(parts[:size], ()) for size in range(len(parts), -1, -1)]
    if node["kind"] == "3":
        return [sum(chosen, ()) for size in range(len(parts), -1, -1) for chosen in combinations(parts, size)]
    return parts
