"""Cursors that run on under later statements, and procedures that end a pipeline's transaction."""

import os
import random

import psycopg
import pytest
from support.drivers import converse, exchanges, in_schema, run
from support.lake import write

from pgmoor.wire import frontend

# Each row counts the table's rows, by a scan that begins only when that row is fetched.
SCANS = " UNION ALL ".join(["SELECT count(tableoid) FROM lake"] * 3)
FUNCTIONS = """
CREATE FUNCTION counted() RETURNS bigint LANGUAGE plpgsql STABLE AS 'BEGIN RETURN (SELECT count(*) FROM lake); END';
CREATE FUNCTION fetched(c refcursor) RETURNS bigint LANGUAGE plpgsql
AS 'DECLARE n bigint; BEGIN FETCH c INTO n; RETURN n; END'"""


@pytest.fixture
def grow(db, tmp_path):
    """Attaches `lake`. Each call adds a row to it, and returns the count."""

    def add():
        rows = len(os.listdir(tmp_path)) + 1
        write(tmp_path / f"{rows}.parquet", {"n": [rows]})
        return rows

    add()
    db.execute(f"ATTACH TABLE lake '{tmp_path}/'")
    db.execute(FUNCTIONS)
    return add


@pytest.mark.parametrize("seed", range(3))
def test_every_cursor_ends_on_the_snapshot_that_it_began_with(db, grow, seed):
    rng = random.Random(seed)
    left = {}
    db.execute("BEGIN")
    for name in "abc":
        left[name] = [(grow(),)] * 3
        db.execute(f"DECLARE {name} NO SCROLL CURSOR WITH HOLD FOR {SCANS}", binary=rng.random() < 0.5)
        grow()
        other = rng.choice(list(left))
        if len(left[other]) > 1:
            fetch = rng.choice((f"FETCH {other}", f"SELECT fetched('{other}')"))
            assert db.execute(fetch).fetchall() == [left[other].pop()], fetch
    db.execute("COMMIT")
    assert {name: db.execute(f"FETCH ALL {name}").fetchall() for name in left} == left


def test_a_function_fetches_from_a_cursor_on_the_cursors_snapshot(db, grow):
    db.execute(f"BEGIN; DECLARE c CURSOR FOR {SCANS}")
    grow()
    assert db.execute("SELECT fetched('c'), counted()").fetchall() == [(1, 2)]


def test_a_held_cursor_keeps_its_snapshot_until_a_pipeline_ends(moor, schema, grow):
    def steps():
        yield run(f"DECLARE c CURSOR WITH HOLD FOR {SCANS}") + frontend.FLUSH, b"C"
        grow()
        yield run("SELECT counted()") + frontend.SYNC + run("FETCH ALL c") + frontend.SYNC, b"ZZ"

    replies = converse(in_schema(moor.url, schema), steps())
    assert [body[-1:] for kind, body in replies if kind == b"D"] == [b"2", b"1", b"1", b"1"]


@pytest.mark.parametrize("changes", [False, True])
def test_held_cursors_that_read_through_functions_never_mix_snapshots(db, grow, changes):
    db.execute("BEGIN")
    for name in "ab":
        db.execute(f"DECLARE {name} CURSOR WITH HOLD FOR SELECT counted() FROM generate_series(1, 2)")
        assert db.execute(f"FETCH {name}").fetchall() == [(1 + (changes and name == "b"),)]
        if changes or name == "b":
            grow()
    if changes:
        with pytest.raises(psycopg.errors.SerializationFailure, match="WITH HOLD"):
            db.execute("COMMIT")
    else:
        db.execute("COMMIT")
        assert [db.execute(f"FETCH {name}").fetchall() for name in "ab"] == [[(1,)], [(1,)]]


PROCEDURES = """
CREATE TABLE notes (n int);
CREATE PROCEDURE commits() LANGUAGE plpgsql AS 'BEGIN INSERT INTO notes VALUES (2); COMMIT; END';
CREATE PROCEDURE undoes() LANGUAGE plpgsql AS 'BEGIN ROLLBACK; INSERT INTO notes VALUES (3); END';
CREATE PROCEDURE fails() LANGUAGE plpgsql AS 'BEGIN PERFORM 1 / 0; END'"""


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("last", ["CALL commits()", "/* x */ call undoes()", "CALL fails()", "DO 'BEGIN COMMIT; END'"])
def test_a_procedure_may_end_a_pipelines_transaction_after_a_lake_read(moor, schema, db, grow, last, named):
    db.execute(PROCEDURES)
    db.execute("CREATE TABLE plain AS SELECT 1::int8 AS n")

    def replies(url, table):
        prepare = frontend.Parse(b"p", last.encode()).encode() + frontend.SYNC
        call = frontend.Bind(b"", b"p").encode() + frontend.Execute(b"").encode() if named else run(last)
        pipeline = run("INSERT INTO notes VALUES (1)") + run(f"SELECT count(*) FROM {table}") + call + frontend.SYNC
        notes = run("DELETE FROM notes RETURNING n") + frontend.SYNC
        return exchanges((prepare, b"Z"), (pipeline, b"Z"), (notes, b"Z"))(in_schema(url, schema))

    assert replies(moor.url, "lake") == replies(moor.direct_url, "plain")


def test_a_procedures_commit_ends_a_repeatable_snapshot(moor, schema, cluster, grow):
    if cluster.major >= 18:
        pytest.skip("a procedure cannot commit in the middle of a pipeline")

    def steps():
        yield run("SET default_transaction_isolation = 'repeatable read'") + frontend.SYNC, b"Z"
        yield run("SELECT count(*) FROM lake") + frontend.FLUSH, b"C"
        grow()
        yield run("DO 'BEGIN COMMIT; END'") + run("SELECT count(*) FROM lake") + frontend.SYNC, b"Z"

    replies = converse(in_schema(moor.url, schema), steps())
    assert [body[-1:] for kind, body in replies if kind == b"D"] == [b"1", b"2"]
