"""Ties the slots that may have read local tables to the snapshot of the fetch.

Under READ COMMITTED each statement has its own snapshot, and the slots' statement comes first. So the fetch evaluates
those slots again, and fails if one has changed. Comparing the snapshots instead would fail on any commit at all.
"""

from collections.abc import Sequence
from typing import Any

from pgmoor.engine.jobs import LocalInput
from pgmoor.query import algebra as ir
from pgmoor.query.nodes import Trait
from pgmoor.query.printer import Printer
from pgmoor.sql.quoting import pg_literal

# This is no boolean, so casting it raises an error. A function that raises one would rule out a parallel fetch.
_CHANGED = "a stable function has changed its value"


def recheck(slots: Sequence[ir.Expr], values: Sequence[str | None]) -> LocalInput:
    """Make an input of the fetch that has no rows, and raises an error unless the slots still have these values."""

    def with_parameters(node: Any) -> Any:
        return ir.Slot(node.ty, slots.index(node)) if isinstance(node, ir.Param) else node.map(with_parameters)

    printer = Printer({}, values)
    tests = []
    for slot, value in zip(slots, values, strict=True):
        if Trait.LOCAL in slot.traits:
            text = f"pgmoor.canonical_text({printer.expr(with_parameters(slot))})"
            same = "IS NULL" if value is None else f'COLLATE pg_catalog."C" OPERATOR(pg_catalog.=) {pg_literal(value)}'
            tests.append(f"{text} {same}")
    verdict = f"CASE WHEN {' AND '.join(tests)} THEN 'false' ELSE '{_CHANGED}' END"
    return LocalInput("recheck", (), (f"SELECT WHERE CAST({verdict} AS pg_catalog.bool)",))
