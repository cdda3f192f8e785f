"""This module keeps DuckDB's optimizers from moving a query's own expressions onto rows that a view hides."""

from pgmoor.query.blockers import Declined
from pgmoor.query.views.barriers import Barrier
from pgmoor.translate.values import Context


def fenced(barrier: Barrier, select: str, context: Context, looks_up: bool) -> str:
    """Return the query of the barrier's rows. `looks_up` says that `select` has a look-up in it."""
    if barrier.conceals and looks_up:
        raise Declined("SQL syntax", "a security_barrier view that DuckDB cannot run whole")
    # An error may quote a hidden row. While the rows are held back, it can be left for PostgreSQL to word.
    context.risks |= barrier.conceals
    # No filter or join crosses a sample. OFFSET 0 would do too, but it runs all that is below it in one thread.
    return f"FROM ({select}) USING SAMPLE 100 PERCENT (system)"
