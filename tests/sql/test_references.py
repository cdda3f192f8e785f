import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgmoor.sql.edits import Edit, apply, origin
from pgmoor.sql.lexer import tokenize
from pgmoor.sql.references import table_functions, table_references


def names(sql, find=table_references):
    return " ".join(".".join(part.value for part in each.parts) for each in find(list(tokenize(sql))))


CASES = {
    'SELECT a, b FROM t x, s."U" AS y, dfs.`a/b` ORDER BY a, b': "t s.U dfs.a/b",
    "SELECT FROM a JOIN b USING (x, y), c LEFT JOIN d ON CASE WHEN p THEN q END = ARRAY[r, s], e": "a b c d e",
    "SELECT FROM ((a JOIN b ON true) JOIN (SELECT x, y FROM c) z ON true), ONLY (d), LATERAL f(g, h), i": "a b c d i",
    "SELECT extract(day FROM x), y IS DISTINCT FROM z, t.from, 1 AS join, 'FROM q' FROM t -- FROM r": "t",
    "SELECT rows FROM t, ROWS FROM (f(1), g(2)) WITH ORDINALITY, u": "t u",
    "SELECT FROM (VALUES (1), (2)) v, a UNION ALL TABLE b": "a b",
    "SELECT FROM a, b WHERE x IN (TABLE c) FOR UPDATE OF a, b": "a b c",
    "SELECT FROM a JOIN b ON set = 1, c WINDOW w AS (), v AS ()": "a b c",
    "WITH a AS (TABLE a), b (x, y) AS NOT MATERIALIZED (SELECT FROM a, c), c AS (TABLE b) TABLE c": "a c",
    "WITH RECURSIVE a AS (TABLE b) CYCLE x, y SET z USING p, b AS (SELECT FROM a, t) SELECT FROM a, s.b": "t s.b",
    "WITH a AS (SELECT 1) (SELECT FROM a)": "",
    "SELECT FROM (WITH a AS (SELECT 1) TABLE a) x, a": "a",
    "WITH a AS (DELETE FROM b RETURNING x, y) DELETE FROM a USING a, c JOIN d USING (x)": "b a c d",
    "INSERT INTO a (x, y) SELECT FROM b ON CONFLICT (x) DO UPDATE SET x = 1, y = 2": "a b",
    "INSERT INTO a WITH b AS (TABLE c) TABLE b": "a c",
    "UPDATE ONLY a AS x SET p = 1, q = (SELECT FROM b) FROM c, d RETURNING p, q": "a b c d",
    "MERGE INTO a USING b ON true WHEN MATCHED THEN UPDATE SET x = 1, y = 2": "a b",
    "EXPLAIN (ANALYZE, VERBOSE) UPDATE a SET x = 1": "a",
    "CREATE VIEW v (x, y) WITH (security_barrier) AS WITH a AS (TABLE b) SELECT FROM a, c": "b c",
    "CREATE TABLE n AS TABLE a": "a",
    "DECLARE c CURSOR WITH HOLD FOR SELECT FROM a": "a",
    "PREPARE p (int) AS DELETE FROM a": "a",
    "COPY a (x, y) FROM STDIN": "a",
    "COPY (SELECT FROM a) TO STDOUT": "a",
    "COPY (DELETE FROM a RETURNING x) TO STDOUT": "a",
    "TRUNCATE TABLE a, ONLY b": "a b",
    "REVOKE SELECT, UPDATE ON a FROM b": "",
    "FETCH 1 FROM c": "",
    "CREATE TRIGGER g AFTER UPDATE ON a EXECUTE FUNCTION f()": "",
}


@pytest.mark.parametrize("sql", CASES)
def test_tables(sql):
    assert names(sql) == CASES[sql]


def test_functions():
    assert names("SELECT f(1) FROM g(h(2)), t JOIN LATERAL s.i() ON j(3)", table_functions) == "g s.i"


@given(st.lists(st.sampled_from(sorted({word for sql in CASES for word in sql.replace("(", "( ").split()}))))
def test_any_tokens_give_names_in_order(words):
    tokens = list(tokenize(" ".join(words)))
    indexes = [index for each in table_references(tokens) for index in range(each.first, each.last + 1, 2)]
    assert indexes == sorted(set(indexes)) and all(tokens[index].is_name for index in indexes)


@given(st.lists(st.integers(0, 26), unique=True).map(sorted), st.integers(0, 5))
def test_positions_map_back(cuts, width):
    text = "abcdefghijklmnopqrstuvwxyz"
    edits = [Edit(start, end, "#" * width) for start, end in zip(cuts[::2], cuts[1::2], strict=False)]
    for position, character in enumerate(apply(text, edits), 1):
        offset = origin(position, edits) - 1
        assert offset in [edit.start for edit in edits] if character == "#" else text[offset] == character
