"""A whole row is made from its columns, as late as possible. Counting it or testing it for NULL never makes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pgmoor.query import algebra as ir
from pgmoor.query.algebra import BOOLEAN, Binding, Column, Expr, Rel, Ty
from pgmoor.query.blockers import Declined
from pgmoor.query.expressions import ExpressionBuilder, Scope
from pgmoor.query.nodetree import Tree
from pgmoor.sql.quoting import identifier

_TRUE = ir.Const(BOOLEAN, "t")
_NULL_SIDES = {"1": ("rarg",), "2": ("larg", "rarg"), "3": ("larg",)}  # by jointype


@dataclass(frozen=True)
class _Field(Column):
    label: str = ""

    @property
    def name(self) -> str:
        return identifier(self.label)


@dataclass(frozen=True)
class _InputRow(ir.Syntax):
    """This is the record of a step's input, which PostgreSQL's SQL always calls t."""

    fields: tuple[Column, ...] = ()


@dataclass(frozen=True)
class WholeRow:
    ty: Ty
    labels: Sequence[str]
    fields: tuple[Expr, ...]
    present: Column | None  # NULL where an outer join has made up the row, which is then NULL itself

    @cached_property
    def value(self) -> Expr:
        row = self._record() if self.ty.type.pseudo else ir.Syntax(self.ty, "ROW", self.fields)
        return ir.Syntax(self.ty, "CASE", (self.present, row, ir.Const(self.ty, None))) if self.present else row

    def _record(self) -> Expr:
        """Only a subquery can give names to the fields of a record."""
        named = tuple(_Field(field.ty, label=label) for field, label in zip(self.fields, self.labels, strict=True))
        rows = ir.Project(ir.Values((), ((),)), tuple(map(Binding, named, self.fields)))
        record = _InputRow(self.ty, "COALESCE(t.*)", (), fields=named)
        return ir.Subquery(self.ty, "scalar", ir.Project(rows, (Binding.of(record),)))


def labels_in(node: Tree) -> list[str]:
    """Read a node's column names. In a list, each is printed between double quotes."""
    return [Tree(name=printed[1:-1]).label("name") for printed in node.each("colnames")]


def marked(rel: Rel, query: Tree, index: int) -> tuple[Rel, Column | None]:
    """Give an entry's rows a column that is true, if an outer join may make up others."""
    if not _may_be_made_up(query["jointree"], index):
        return rel, None
    present = Binding.of(_TRUE)
    return ir.extended(rel, [present]), present.column


def _may_be_made_up(node: Tree, index: int, outer: bool = False) -> bool:
    if node.kind == "RANGETBLREF":
        return outer and node.number("rtindex") == index
    if node.kind == "FROMEXPR":
        return any(_may_be_made_up(side, index, outer) for side in node.each("fromlist"))
    null_sides = _NULL_SIDES.get(node["jointype"], ())
    return any(_may_be_made_up(node[side], index, outer or side in null_sides) for side in ("larg", "rarg"))


class RowExpressions(ExpressionBuilder):
    """This builder also reads whole rows, and the system columns of local tables."""

    @cached_property
    def rows(self) -> dict[int, WholeRow]:
        """Map the id of a range table's entry to its whole row."""
        return {}

    @cached_property
    def columns(self) -> dict[tuple[int, int], Column]:
        """Map the id of a local table's entry, and a number below 1, to a column that its scan gives."""
        return {}

    def _whole_row(self, node: Tree, scope: Scope) -> WholeRow | None:
        if node.kind != "VAR" or node.number("varattno") != 0:
            return None
        return self.rows.get(_entry_id(node, scope))

    def _var(self, node: Tree, scope: Scope) -> Expr:
        if (number := node.number("varattno")) > 0:
            return super()._var(node, scope)
        if row := self._whole_row(node, scope):
            return row.value
        if column := self.columns.get((_entry_id(node, scope), number)):
            return column
        construct = "a system column of an attached table" if number else "this whole-row reference"
        raise Declined("SQL syntax", construct, "Name the columns one by one.")

    def _rowexpr(self, node: Tree, scope: Scope) -> Expr:
        """The rows that SEARCH and CYCLE make have named fields."""
        ty, labels = self.ty(node["row_typeid"]), labels_in(node)
        if not ty.type.pseudo or all(label == f"f{n}" for n, label in enumerate(labels, 1)):
            return super()._rowexpr(node, scope)
        return WholeRow(ty, labels, self.each(node["args"], scope), None).value

    def _nulltest(self, node: Tree, scope: Scope) -> Expr:
        row = self._whole_row(node["arg"], scope) if node["argisrow"] else None
        if not row or not row.fields or _is_in_grouping_sets(node["arg"], scope):
            return super()._nulltest(node, scope)
        form = "IS NULL" if node["nulltesttype"] == "0" else "IS NOT NULL"
        return ir.combine("AND", (ir.Syntax(BOOLEAN, form, (field,)) for field in row.fields))

    def _aggref(self, node: Tree, scope: Scope) -> Expr:
        return self._counting(super()._aggref(node, scope), [entry["expr"] for entry in node.each("args")], scope)

    def _windowfunc(self, node: Tree, scope: Scope) -> Expr:
        call = super()._windowfunc(node, scope)
        return call if scope.query["groupingSets"] else self._counting(call, node.each("args"), scope)

    def _counting(self, expr: Expr, args: list[Tree], scope: Scope) -> Expr:
        assert isinstance(expr, ir.AggCall)
        if expr.call.routine.signature != "count(any)" or expr.order or not (row := self._whole_row(args[0], scope)):
            return expr
        if not expr.distinct:
            return replace(expr, call=replace(expr.call, args=(row.present or _TRUE,)))
        wanted = [condition for condition in (expr.filter, row.present) if condition]
        call = replace(expr.call, args=(ir.Syntax(row.ty, "ROW", row.fields),))
        return replace(expr, call=call, filter=ir.combine("AND", wanted) if wanted else None)


def _is_in_grouping_sets(var: Tree, scope: Scope) -> bool:
    """There a row can be NULL while its columns are not."""
    return bool(scope.up(var.number("varlevelsup")).query["groupingSets"])


def _entry_id(var: Tree, scope: Scope) -> int:
    return id(scope.up(var.number("varlevelsup")).query["rtable"][var.number("varno") - 1])
