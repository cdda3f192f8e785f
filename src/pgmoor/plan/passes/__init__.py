"""A pass rewrites a query's algebra. Each keeps its meaning, and none depends on the data."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from pgmoor.plan.passes.averages import expand_averages
from pgmoor.plan.passes.constants import extract_constants
from pgmoor.plan.passes.filters import push_filters_down
from pgmoor.plan.passes.first_rows import from_first_rows
from pgmoor.plan.passes.hoisting import hoist_local_expressions
from pgmoor.plan.passes.joins import gather_local_joins
from pgmoor.plan.passes.key_ranges import carry_key_ranges
from pgmoor.plan.passes.limits import push_limits_down
from pgmoor.plan.passes.preaggregation import aggregate_early
from pgmoor.plan.passes.pruning import prune_columns
from pgmoor.plan.passes.quotients import delay_quotients
from pgmoor.plan.passes.ranges import compare_bounds
from pgmoor.plan.passes.time_ranges import imply_time_ranges
from pgmoor.plan.passes.times import spell_out_times
from pgmoor.query.algebra import Query, Rel, Subquery, one_operator
from pgmoor.query.blockers import Declined
from pgmoor.translate.steps.limits import FIRST_ROWS

_PASSES: tuple[Callable[[Rel], Rel], ...] = (
    spell_out_times,
    push_filters_down,  # early, so that what a local table can filter by itself is not hoisted
    compare_bounds,  # after that, so that a local table keeps the operators that its indexes serve
    imply_time_ranges,
    hoist_local_expressions,
    expand_averages,
    delay_quotients,
    push_limits_down,
    prune_columns,  # after everything that adds columns
)


def apply(query: Query, *passes: Callable[[Rel], Rel]) -> Query:
    for rewrite in passes:
        query = Query(rewrite(query.rel), {number: rewrite(body) for number, body in query.ctes.items()})
    return query


def alternatives(query: Query) -> Iterator[Query]:
    """Yield forms of a normalized query that leave more to PostgreSQL. Only the data can tell which is best."""
    joined = apply(query, gather_local_joins)
    forms = [query, joined, apply(query, aggregate_early), apply(joined, aggregate_early)]
    forms += [replace(base, rel=from_first_rows(base.rel, rows)) for base in (query, joined) for rows in FIRST_ROWS]
    distinct = {form.rel: form for form in forms if form.rel is not query.rel}
    return (apply(form, prune_columns) for form in distinct.values())


def normalize(query: Query) -> Query:
    query = carry_key_ranges(apply(query, *_PASSES))
    for node in query.walk():
        if isinstance(node, Subquery) and node.tests and not one_operator(node.tests):  # SQL can name only one
            raise Declined("SQL syntax", "a row compared with a subquery by operators of several schemas")
    # Constants come last, so that one in an unused column is never evaluated.
    return extract_constants(query)
