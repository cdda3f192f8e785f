from support.drivers import connect

TOTALS = "SELECT shop, count(*) FROM sale GROUP BY 1"


def test_statements_around_a_query_are_counted(pair):
    with connect(pair.moor.url) as connection, connection.transaction(force_rollback=True):
        connection.execute("SELECT pgmoor.stat_statements_reset()")
        connection.execute(f"CREATE TEMP TABLE kept AS {TOTALS}")
        connection.execute("CREATE TEMP TABLE scanned AS TABLE sale")
        for _ in range(2):
            connection.execute(f"INSERT INTO kept {TOTALS}")
        assert len(connection.execute(f"INSERT INTO kept {TOTALS} RETURNING %s", [1]).fetchall()) == 3
        connection.execute(f"DECLARE c CURSOR FOR {TOTALS}")
        with connection.cursor().copy(f"COPY ({TOTALS}) TO STDOUT") as copy:
            assert len(list(copy)) == 3
        found = connection.execute("SELECT query, level, calls, rows FROM pgmoor.stat_statements").fetchall()
        assert not connection.execute("TABLE pgmoor.live_queries").fetchall()
    totals = TOTALS.replace("1", "?")
    assert set(found) == {
        (f"CREATE TEMP TABLE kept AS {totals}", "full", 1, None),
        ("CREATE TEMP TABLE scanned AS TABLE sale", "table-scan", 1, None),
        (f"INSERT INTO kept {totals}", "full", 2, 6),
        (f"INSERT INTO kept {totals} RETURNING $1", "full", 1, None),
        (f"DECLARE c CURSOR FOR {totals}", "full", 1, None),
        (f"COPY ( {totals} ) TO STDOUT", "full", 1, 3),
    }
