"""A local file is replaced after a query has pinned it, and before DuckDB opens it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.lake import write
from support.servers import wait_until

WAITING = "SELECT FROM pg_locks WHERE relation = 'one'::regclass AND NOT granted"


def racing(db, direct, sql, change):
    """The query waits for a lock on a local table while the file changes."""
    direct.execute("CREATE TABLE one AS SELECT 1 AS x")
    with ThreadPoolExecutor() as threads:
        with direct.transaction():
            direct.execute("LOCK one")
            running = threads.submit(lambda: db.execute(sql).fetchone()[0])
            wait_until(lambda: direct.execute(WAITING).rowcount)
            change()
        return running.result()


@pytest.mark.parametrize("cap", ["full", "scan"])
@pytest.mark.parametrize(
    ("sql", "columns", "expected"),
    [
        (
            "SELECT count(*) FROM (SELECT FROM f WHERE qty = 1 UNION ALL SELECT FROM f WHERE qty = 2) u, one",
            {"qty": [2] * 12, "price": [100] * 12},
            12,
        ),
        ("SELECT sum(qty * x) FROM f, one", {"price": [100] * 11, "qty": [1] * 11}, 11),
    ],
    ids=["new values", "columns in another order"],
)
def test_the_query_starts_again_on_the_new_file(db, direct, tmp_path, sql, columns, expected, cap):
    path = write(tmp_path / "f.parquet", {"qty": [1] * 10, "price": [100] * 10})
    db.execute(f"ATTACH TABLE f '{path}'; SET pgmoor.pushdown = {cap}")
    assert racing(db, direct, sql, lambda: write(tmp_path / "new", columns).rename(path)) == expected


def test_a_text_file_may_grow(db, direct, tmp_path):
    (path := tmp_path / "f.csv").write_text("qty,price\n1,5\n")
    db.execute(f"ATTACH TABLE f '{path}'")

    def append():
        with path.open("a") as file:
            file.write("2,5\n")

    assert racing(db, direct, "SELECT sum(qty * x) FROM f, one", append) in (1, 3)
