import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgmoor.commands import dispatch
from pgmoor.commands.attach import Attach
from pgmoor.commands.readonly import Write
from pgmoor.errors import SqlError
from pgmoor.sql.statements import split


def parse(text):
    return dispatch.parse(split(text)[0], {"t": frozenset({1})})


def test_attach():
    assert parse("""attach table S.`T` (A, "B") $$/x$$""") == Attach(("s", "T"), ("a", "B"), "/x")
    assert parse(f"ATTACH TABLE {'n' * 70} '/x'").name == ("n" * 63,)


@pytest.mark.parametrize(
    ("text", "position"),
    [("ATTACH t '/x'", 8), ("ATTACH TABLE t", 15), ("ATTACH TABLE t () '/x'", 17), ("ATTACH TABLE t '/x' y", 21)],
)
def test_syntax_errors_point_at_the_token(text, position):
    with pytest.raises(SqlError) as caught:
        parse(text)
    assert (caught.value.sqlstate, caught.value.position) == ("42601", position)


@pytest.mark.parametrize(
    "text",
    [
        "INSERT INTO t (a) VALUES (1)",
        "UPDATE ONLY (t) SET a = 1",
        "DELETE FROM ONLY T",
        "MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE",
        "TRUNCATE TABLE u *, ONLY t CASCADE",
        "COPY t (a, b) FROM STDIN",
        "WITH w AS (DELETE FROM t RETURNING *) TABLE w",
        "WITH w AS (SELECT 1) UPDATE t SET a = 1",
    ],
)
def test_writes(text):
    assert parse(text) == Write((("t",),))


@pytest.mark.parametrize(
    "text",
    [
        "INSERT INTO u SELECT * FROM t",
        "DELETE FROM u USING t",
        "COPY t TO STDOUT",
        "COPY (TABLE t) TO STDOUT",
        "WITH w AS (TABLE u) SELECT 1 AS update, t FROM t FOR UPDATE",
        "GRANT UPDATE ON t TO someone",
        "ALTER TABLE u ATTACH PARTITION t DEFAULT",
        "DROP TABLE u",
        "DROP TABLE t t",
        "DROP VIEW t",
    ],
)
def test_statements_that_are_postgresqls(text):
    assert parse(text) is None


WORDS = ["drop", "table", "copy", "with", "update", "truncate", "only", "from", "t", "(", ")", ",", ".", "'x'"]


@given(st.lists(st.sampled_from(WORDS), min_size=1))
def test_only_attach_can_be_a_syntax_error(words):
    assert parse(" ".join(words)) is None or "t" in words
