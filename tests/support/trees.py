"""A query's tree and catalog entries, straight from PostgreSQL."""

import psycopg

from pgmoor.plan.analysis import PRINT_TREES, find_tree
from pgmoor.query.build import guard_sql
from pgmoor.query.objects import LOOKUP_SQL, lookup_parameters


def analyse(connection, sql):
    """The guard's tree, the answer to its lookup, and its text."""
    notices = []

    def collect(notice):
        notices.append((notice.source_function, notice.message_detail))

    connection.add_notice_handler(collect)
    try:
        with connection.transaction(force_rollback=True):
            connection.execute("; ".join(f"SET LOCAL {name} = {value}" for name, value in PRINT_TREES.items()))
            connection.execute(guard_sql(sql), prepare=False)
    finally:
        connection.remove_notice_handler(collect)
    tree = find_tree(notices)
    (found,) = psycopg.RawCursor(connection).execute(LOOKUP_SQL, lookup_parameters(tree, 0)).fetchone()
    return tree, found, guard_sql(sql).encode()
