"""DuckDB's optimizers are allow-listed, as its functions are. One that a new version brings is off until it is vetted.

To vet one, read it for what it assumes, and give tests/engine/test_optimizers.py a query on which it fires.
These are off on purpose:

    top_n_window_elimination    its arg_min takes a NULL key for a value when it combines two threads' states
    common_subplan              it gives both sides of a self-join one identity, and so mixes up their columns
    partial_aggregate_pushdown  it groups whole tables below joins that would drop most of their rows

translate/statistics.py keeps statistics_propagation from the shapes on which it is wrong.
"""

import duckdb

_BY_SUBJECT = {
    "expressions": "expression_rewriter common_subexpressions in_clause",
    "filters": "filter_pullup filter_pushdown cte_filter_pusher join_filter_pushdown reorder_filter",
    "inferences": "empty_result_pullup statistics_propagation",
    "joins": "join_order build_side_probe_side outer_join_simplification join_elimination",
    "subqueries": "deliminator cte_inlining",
    "aggregates": "aggregate_function_rewriter common_aggregate distinct_aggregate_rewrite",
    "groups and windows": "duplicate_groups grouping_sets self_join_aggregate window_self_join",
    "limits": "limit_pushdown top_n row_group_pruner late_materialization",
    "columns": "unused_columns column_lifetime projection_pullup projection_placement compressed_materialization",
}
VETTED = frozenset(name for names in _BY_SUBJECT.values() for name in names.split())


def unvetted(connection: duckdb.DuckDBPyConnection) -> str:
    """Return the value for the setting disabled_optimizers."""
    names = connection.execute("SELECT name FROM duckdb_optimizers()").fetchall()
    return ",".join(name for (name,) in names if name not in VETTED)
