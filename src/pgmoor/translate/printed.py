"""Some types travel as text that is the same in every session. It can be made cheaply, and kept in a copy."""

from dataclasses import replace

from pgmoor import pgtypes as pg
from pgmoor.query import algebra as ir
from pgmoor.translate.inputs import Transfer

_OUTPUT_FUNCTIONS = {pg.NUMERIC: "numeric_out", pg.JSON: "json_out", pg.JSONB: "jsonb_out"}


def _output_function(ty: ir.Ty) -> str | None:
    return "enum_out" if ty.type.labels is not None else _OUTPUT_FUNCTIONS.get(ty.oid)


def prints_alike(ty: ir.Ty) -> bool:
    return _output_function(ty) is not None


def lasting_transfer(column: ir.Column, transfer: Transfer) -> Transfer:
    """Call the type's output function by name, which takes half as long as having format() find it."""
    function = _output_function(column.ty)
    if not function or transfer.oid != pg.TEXT:
        return transfer
    return replace(transfer, sql=f"pg_catalog.textin(pg_catalog.{function}({column.name}))")
