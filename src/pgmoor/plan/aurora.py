"""Aurora's rules for local columns apply under pgmoor.enable_implicit_casts = off."""

from collections.abc import Iterator

from pgmoor import pgtypes as pg
from pgmoor.plan.passes import apply
from pgmoor.plan.passes.pruning import prune_columns
from pgmoor.query import algebra as ir
from pgmoor.query.blockers import Blocker
from pgmoor.query.nodes import Node
from pgmoor.query.objects import Attribute

_TIMES = (pg.TIME, pg.TIMETZ, pg.TIMESTAMP, pg.TIMESTAMPTZ, pg.INTERVAL)
_CURES = {pg.BPCHAR: "text", pg.VARCHAR: "text", pg.BIT: "varbit", pg.VARBIT: "varbit", pg.JSONB: "json"}
_CURES |= {oid: pg.BUILTINS[oid].name for oid in _TIMES}
_NO_CURE = "No cast cures this. SET pgmoor.enable_implicit_casts = on lets such a column be carried."


def blockers(query: ir.Query) -> list[Blocker]:
    query = apply(query, prune_columns)
    rels = [*query.ctes.values(), query.rel]
    origins: dict[int, Attribute] = {}
    for node in (node for rel in rels for node in rel.walk()):
        if isinstance(node, ir.Scan) and not node.table.attached:
            origins |= {column.id: node.table.attributes[node.numbers[column.id]] for column in node.columns}
    renames = [n for rel in rels for n in rel.walk() if isinstance(n, ir.Binding) and isinstance(n.expr, ir.Column)]
    for binding in sorted(renames, key=lambda binding: binding.column.id):
        if origin := origins.get(min(binding.expr.mentions)):
            origins[binding.column.id] = origin
    uses = [use for node in (*query.rel.columns, *rels) for use in _uses(node)]
    found = (blocker for column, ty in uses if column.id in origins for blocker in _check(origins[column.id], ty))
    return list(dict.fromkeys(found))


def _uses(node: Node) -> Iterator[tuple[ir.Column, ir.Ty]]:
    """Yield each column that the query does more with than pass on, and its type after the casts around it."""
    if isinstance(node, ir.Expr) and isinstance(column := _uncast(node), ir.Column):
        yield column, node.ty
        return
    for part in node.parts:
        passed = isinstance(part, ir.Binding) and isinstance(part.expr, ir.Column)
        defined = isinstance(part, ir.Column) and isinstance(node, ir.BaseRel) and part.id in node.ids
        if isinstance(part, ir.Rel) and isinstance(node, ir.SetOp | ir.Subquery):
            yield from ((column, column.ty) for column in part.columns)
        if not passed and not defined:
            yield from _uses(part)


def _uncast(expr: ir.Expr) -> ir.Expr:
    if isinstance(expr, ir.Cast) and expr.explicit_cast:
        return _uncast(expr.arg)
    return _uncast(expr.args[0]) if isinstance(expr, ir.Call) and expr.explicit_cast else expr


def _check(column: Attribute, ty: ir.Ty) -> Iterator[Blocker]:
    supported = _is_supported(ty)
    cast = f"::{_CURES[ty.oid]}" if not supported and ty.oid in _CURES else ""
    collation = ty.collation
    foreign = collation and (collation.oid == pg.DEFAULT_COLLATION or collation.provider == "c")
    collate = ' COLLATE "C"' if collation and foreign and collation.name not in ("C", "POSIX") else ""
    hint = f"Write {column.name}{cast}{collate} wherever the column appears."
    if collation and collate:
        yield Blocker("Collation", collation.name, hint)
    if not supported:
        description = f"{column.display} (column {column.name})" if ty.oid == pg.NUMERIC else column.display
        yield Blocker("Type", description, hint if cast else _NO_CURE)


def _is_supported(ty: ir.Ty) -> bool:
    if ty.oid in _TIMES:
        return ty.typmod < 0 or ty.typmod & 0xFFFF >= 6
    if ty.oid in (pg.VARCHAR, pg.VARBIT):
        return ty.typmod < 0
    return ty.oid != pg.BPCHAR and ty.oid not in pg.ELEMENTS and pg.engine_type(ty.oid, ty.typmod) is not None
