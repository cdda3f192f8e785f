"""The leaves of a DuckDB query are scans of attached and cached tables, and rows that PostgreSQL supplies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pgmoor import pgtypes as pg
from pgmoor.lake.declared.misfits import Misfit
from pgmoor.lake.scanner import Wanted
from pgmoor.lake.snapshot import Bound
from pgmoor.query import algebra as ir
from pgmoor.query.blockers import Declined
from pgmoor.query.objects import Table, Type
from pgmoor.query.remote import ColumnRef
from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.bounds import bounds
from pgmoor.translate.documents.nodes import Held, MemberScan
from pgmoor.translate.documents.values import held_value, settling
from pgmoor.translate.expressions import ExpressionTranslator
from pgmoor.translate.values import Context, Form, Value, stored

_PLAIN_STYLE = "SET DateStyle = ISO and extra_float_digits = 1."
# Built-in types that hold no float and no timestamptz.
_ANY_STYLE = (
    *("bit", "bool", "bpchar", "bytea", "char", "cidr", "date", "inet", "int2", "int4", "int8", "interval", "json"),
    *("jsonb", "jsonpath", "macaddr", "macaddr8", "money", "name", "numeric", "oid", "pg_lsn", "text", "time"),
    *("timestamp", "timetz", "tsquery", "tsvector", "uuid", "varbit", "varchar", "xml"),
    *(bound + kind for bound in ("date", "int4", "int8", "num", "ts") for kind in ("range", "multirange")),
)


@dataclass(frozen=True)
class LakeRead:
    name: str
    table: Table
    source: int
    columns: dict[str, ColumnRef]  # by the name that the query uses
    bounds: tuple[Bound, ...]
    wanted: tuple[Wanted, ...]  # of a document, perhaps only its members
    split: bool = False

    @property
    def files_alias(self) -> str:
        return f"{self.name}_files"


@dataclass(frozen=True)
class Transfer:
    """A `Transfer` says how one column leaves PostgreSQL."""

    name: str
    sql: str  # PostgreSQL's, over the columns of the relation
    oid: int
    typmod: int = -1


@dataclass(frozen=True)
class LocalRead:
    name: str
    rel: ir.Rel
    columns: tuple[Transfer, ...]


@dataclass(frozen=True)
class CachedRead:
    name: str
    scan: ir.Scan
    columns: tuple[Transfer, ...]  # one for each of the scan's


def _reference(scan: ir.Scan, column: ir.Column) -> ColumnRef:
    attribute = scan.table.attributes[scan.numbers[column.id]]
    ref = ColumnRef.parse(attribute.remote or "")
    oid = column.ty.type.oid if column.ty.type.labels is None else pg.ANYENUM
    if ref is None or (ref.oid, ref.typmod) != (oid, column.ty.typmod):
        raise Declined("Type", f"column {attribute.name}, which was altered after attaching")
    return ref


def lake_read(name: str, scan: ir.Scan, conditions: Sequence[ir.Expr], expressions: ExpressionTranslator) -> LakeRead:
    members = scan.members if isinstance(scan, MemberScan) else {}
    refs = {column: _reference(scan, column) for column in (members[c][0] if c in members else c for c in scan.columns)}
    limits = tuple(bounds(conditions, {column.id: ref.id for column, ref in refs.items()}, expressions))
    wanted = []
    for column in scan.columns:
        document, member = members.get(column, (column, None))
        ref = refs[document]
        whole = Wanted(column.name, ref.id, ref.oid, ref.typmod)
        wanted.append(replace(whole, member=member, settle=settling(expressions.context, member)) if member else whole)
    by_name = {column.name: ref for column, ref in refs.items()}
    return LakeRead(name, scan.table, _source(scan.table), by_name, limits, tuple(wanted), scan.split)


def _source(table: Table) -> int:
    for attribute in table.attributes.values():
        if ref := ColumnRef.parse(attribute.remote or ""):
            return ref.source
    raise Declined("SQL syntax", "an attached table without columns")


def lake_value(column: ir.Column) -> Value:
    ty = column.ty
    if isinstance(column, Held):
        return held_value(column.name, ty)
    if ty.type.labels is not None:
        return Value(column.name, ty, Form.PRINTED)
    return stored(column.name, ty) if pg.engine_type(ty.oid, ty.typmod) else Value(column.name, ty, Form.RAW)


def checked_value(scan: ir.Scan, column: ir.Column) -> Value:
    """A scan gives any text for an enum, since only the caller's transaction knows its labels."""
    value = lake_value(column)
    labels = column.ty.type.labels
    if labels is None:
        return value
    misfit = Misfit(scan.table.attributes[scan.numbers[column.id]].name, column.ty.type.name, value.sql)
    unknown = f"{value.sql} NOT IN ({', '.join(map(duck_literal, labels.values()))})"
    return value.derive(f"CASE WHEN {unknown} THEN {misfit.invalid()} ELSE {value.sql} END")


def _reads_back(kind: Type) -> bool:
    """Say whether its text gives the same value in every style. A zone's abbreviation or a rounded float does not."""
    if kind.element:
        return _reads_back(kind.element)
    if kind.base in pg.BUILTINS:
        return pg.BUILTINS[kind.base].name in _ANY_STYLE
    return kind.labels is not None or (kind.oid < pg.FIRST_USER_OID and kind.name in _ANY_STYLE)


def local_value(context: Context, column: ir.Column) -> tuple[Transfer, Value]:
    ty = column.ty
    name = column.name
    if ty.type.pseudo:
        raise Declined("Type", ty.type.name)
    if ty.oid == pg.BPCHAR and ty.typmod >= 0 and context.environment.unicode:
        return Transfer(name, f"{name}::pg_catalog.text", pg.TEXT), stored(name, ty)
    # A numeric may be NaN, and an array may have several dimensions, whatever the declaration says.
    doubtful = ty.oid == pg.NUMERIC or ty.oid in pg.ELEMENTS
    native = pg.engine_type(ty.oid, ty.typmod) and pg.element(ty.oid) != pg.BPCHAR
    if native and not (doubtful and context.environment.careful):
        context.gambles |= doubtful
        return Transfer(name, f"{name}::{pg.type_sql(ty.oid)}", ty.oid, ty.typmod), stored(name, ty)
    if not (context.environment.iso and context.environment.exact_floats) and not _reads_back(ty.type):
        raise Declined("Type", f"{ty.type.name} in this session's output style", _PLAIN_STYLE)
    text = f"CASE WHEN pg_catalog.num_nulls({name}) = 0 THEN pg_catalog.format('%s', {name}) END"
    return Transfer(name, text, pg.TEXT), Value(name, ty, Form.PRINTED)
