import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pgmoor import pgtypes
from pgmoor.engine.jobs import Explanation, InputColumn, Job, LocalInput


def leaves(operator):
    return [leaf for child in operator.children for leaf in leaves(child)] or [operator]


@pytest.fixture
def scans(tmp_path):
    """Two tables with the same columns, of 10 and 1000 rows."""
    for count in (10, 1000):
        pq.write_table(pa.table({"id": range(count), "a b": range(count)}), tmp_path / f"{count}.parquet")
    return (
        f"read_parquet(['{tmp_path}/10.parquet']) AS l1",
        f"read_parquet(['{tmp_path}/1000.parquet']) AS \"l2\"(x, y)",
    )


def test_empty_inputs_do_not_collapse_the_plan(finish, scans):
    local = LocalInput("i 1", (InputColumn("k", pgtypes.INT8),), ())
    query = f'SELECT k FROM {scans[0]} JOIN "i 1" ON k = id WHERE k > 3'
    chunks, summary = finish(Job(query, (), Explanation(), inputs=(local,), tables={"l1": "sale", "i 1": "shop"}))
    found = {(leaf.name, next(iter(leaf.details.items()))) for leaf in leaves(summary.plan)}
    assert found == {("READ_PARQUET", ("Table", "sale")), ("POSTGRES_SCAN", ("Table", "shop"))}
    assert not chunks


@pytest.mark.parametrize("output", [Explanation(), Explanation(analyze=True)])
@pytest.mark.parametrize(
    "query",
    [
        'SELECT l1."a b", l2.file_row_number FROM {0} JOIN {1} ON id = x',
        "SELECT id FROM {0}, {1}",
        "SELECT 1 FROM {1}, {0}",
    ],
)
def test_leaves_name_their_tables(finish, scans, tmp_path, query, output):
    plan = finish(Job(query.format(*scans), (), output, tables={"l1": "small", "l2": "large"}))[1].plan
    assert {leaf.details["Table"]: leaf.estimated_rows for leaf in leaves(plan)} == {"small": 10, "large": 1000}
    for noise in (str(tmp_path), "pgmoor_scan", "EXPLAIN_ANALYZE", "RESULT_COLLECTOR"):
        assert noise not in repr(plan)


def test_a_profile_counts_rows(finish, scans):
    summary = finish(Job(f"SELECT x FROM {scans[1]} WHERE y < 7", (), Explanation(analyze=True), tables={"l2": "t"}))[1]
    assert (summary.rows, summary.plan.actual_rows) == (7, 7)
    assert summary.plan.seconds > 0
