"""This module writes the statement that checks, before each run, the privileges that an analysis rests on.

The guard checks most of them too, but PostgreSQL looks at schemas only when it parses, at functions only when it calls
them, and a session can replace any statement that is prepared in it. So this one is parsed anew each time, and names
nothing that the session's search_path could redirect.
"""

from collections.abc import Iterator

from pgmoor.query import algebra as ir
from pgmoor.query.nodetree import Tree
from pgmoor.query.objects import Objects
from pgmoor.query.printer import Printer
from pgmoor.query.views.lending import Selection, reads_alike, selections
from pgmoor.sql.quoting import integer_array

_CONDITIONS = ("pgmoor.require_reader", "pgmoor.require_storage")  # of the views over hidden tables


def rights_sql(tree: Tree, objects: Objects, query: ir.Query) -> str:
    """Return a statement that fails, or gives a row without columns, unless the caller has every privilege."""
    functions = {routine.function for routine in (*objects.functions.values(), *objects.operators.values())}
    tests = [
        *(f"pg_catalog.has_function_privilege({_oid(each)}, 'EXECUTE')" for each in sorted(functions)),
        *(f"pg_catalog.has_schema_privilege({_oid(each)}, 'USAGE')" for each in objects.schemas),
        *(_may_select(oid) for oid, table in objects.tables.items() if table.readable),
        *(f"NOT pg_catalog.row_security_active({_oid(oid)})" for oid, table in objects.tables.items() if table.plain),
        *(test for selection in selections(tree) for test in _allowed(selection, objects)),
        *_conditions(query),
        *_unchanged_domains(objects),
    ]
    return f"SELECT WHERE ({' AND '.join(dict.fromkeys(tests)) or 'true'}) IS NOT TRUE"


def _oid(number: int | str) -> str:
    return f"'{int(number)}'::pg_catalog.oid"


def _may_select(table: int, role: str = "") -> str:
    return f"pg_catalog.has_table_privilege({role}{_oid(table)}, 'SELECT')"


def _allowed(selection: Selection, objects: Objects) -> Iterator[str]:
    table, lender, numbers = selection
    role = f"{_oid(lender)}, " if lender else ""
    known = objects.tables.get(table)  # the snapshot may predate it
    if not role and known and known.readable:
        return
    if role and known and not (known.readable or known.lent or known.hidden):  # the plan reads it as the caller
        yield reads_alike(_oid(table), _oid(lender), f"'{integer_array(numbers)}'::pg_catalog.int2[]")
    if not numbers:
        yield f"pg_catalog.has_any_column_privilege({role}{_oid(table)}, 'SELECT')"
    for number in numbers:
        column = f"pg_catalog.has_column_privilege({role}{_oid(table)}, '{number}'::pg_catalog.int2, 'SELECT')"
        yield column if number else _may_select(table, role)


def _unchanged_domains(objects: Objects) -> Iterator[str]:
    """PostgreSQL does not renew a tree when one of its columns' domains gains a constraint."""
    for domain, constraints in objects.domains.items():
        known = f"'{integer_array(constraints)}'::pg_catalog.oid[]"
        yield (
            f"NOT EXISTS (SELECT FROM pg_catalog.pg_constraint WHERE contypid OPERATOR(pg_catalog.=) {_oid(domain)} "
            f"AND oid OPERATOR(pg_catalog.<>) ALL ({known}))"
        )


def _conditions(query: ir.Query) -> Iterator[str]:
    """The fetch evaluates these too, but a probe comes before it, and EXPLAIN does without it."""
    for call in query.walk():
        if not isinstance(call, ir.Call) or call.routine.sql not in _CONDITIONS:
            continue
        if not any(isinstance(part, ir.Column | ir.Param | ir.Subquery) for part in call.walk()):
            yield Printer({}).expr(call)
