import psycopg
import pytest


def test_an_alias_is_seen_by_another_gateway_until_switched_off(start_moor):
    one = start_moor()
    two = start_moor(one.direct_url)
    with psycopg.connect(one.url, autocommit=True) as a, psycopg.connect(two.url, autocommit=True) as b:
        a.execute("CREATE TABLE x AS SELECT 1 AS n; CREATE TABLE y AS SELECT 2 AS n")
        assert a.execute("CREATE PUBLIC ALIAS t FOR x").fetchone()[0]
        assert b.execute("SELECT t.n FROM t", prepare=True).fetchall() == [(1,)]
        a.execute("CREATE ALIAS t FOR TABLE y")
        assert b.execute("SELECT t.n FROM t", prepare=True).fetchall() == [(2,)]
        with pytest.raises(psycopg.errors.DuplicateObject):
            b.execute("CREATE ALIAS t FOR x")
        b.execute("DROP ALIAS t")
        assert b.execute("SELECT * FROM sys.table_aliases").fetchall() == [("t", "public.x", None, True)]
        a.execute("ALTER SYSTEM SET `exec.enable_aliases` = false")
        with pytest.raises(psycopg.errors.UndefinedTable):
            b.execute("SELECT * FROM t")
