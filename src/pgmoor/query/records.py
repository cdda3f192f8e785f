"""These expressions take records apart."""

from dataclasses import dataclass

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Expr, Ty
from pgmoor.query.blockers import Declined
from pgmoor.sql.quoting import identifier

_DEFINITIONS = "a function in FROM with a column definition list"


@dataclass(frozen=True)
class Field(ir.Syntax):
    """A `Field` is `(record).label`."""

    label: str = ""


@dataclass(frozen=True)
class Defined(ir.Syntax):
    """A `Defined` is a function in FROM, with its column definition list."""

    fields: tuple[tuple[str, Ty], ...] = ()

    @property
    def definitions_sql(self) -> str:
        return ", ".join(f"{identifier(label)} {_declared(ty)}" for label, ty in self.fields)


def field_of(record: Expr, number: int, ty: Ty) -> Field:
    labels = record.ty.type.fields
    if record.ty.type.pseudo and isinstance(record, ir.Call):
        labels = record.routine.outputs
    if not labels or not (label := labels.get(str(number))):
        raise Declined("SQL syntax", "a field of a domain, or of a record that has no declared type")
    return Field(ty, "a field of a composite value", (record,), label=label)


def defined(call: Expr, labels: list[str], types: list[Ty]) -> Defined:
    for ty in types:
        if ty.typmod >= 0 and pg.element(ty.type.oid) not in (pg.NUMERIC, *pg.STRINGS, *pg.CLOCKS):
            raise Declined("SQL syntax", f"{_DEFINITIONS} that gives {ty.type.name} a size")
    return Defined(call.ty, _DEFINITIONS, (call,), fields=tuple(zip(labels, types, strict=True)))


def _declared(ty: Ty) -> str:
    return ty.type.sql if ty.typmod < 0 else pg.type_sql(ty.oid, ty.typmod)
