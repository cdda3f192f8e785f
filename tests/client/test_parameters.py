import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgmoor.client.parameters import bind
from pgmoor.errors import SqlError
from pgmoor.sql.quoting import pg_literal
from pgmoor.sql.statements import split


@pytest.mark.parametrize(
    ("script", "parameters", "expected"),
    [
        ("SELECT $2, $1, $2", [1, 2], [("SELECT $2, $1, $2", [1, 2])]),
        ("SELECT %s; SELECT %s::int", (1, 2), [("SELECT $1", [1]), ("SELECT $1::int", [2])]),
        ("SELECT $2; SELECT $1", (1, 2), [("SELECT $1", [2]), ("SELECT $1", [1])]),
        ("SELECT %(b)s, %(a)s, %(b)s", {"a": 1, "b": 2, "c": 3}, [("SELECT $2, $1, $2", [1, 2])]),
        ("SELECT 7 %% %s, 7 %size, '%s' /* %s */, '1%%'", [2], [("SELECT 7 % $1, 7 %size, '%s' /* %s */, '1%'", [2])]),
        ("SELECT $1 %s, '%%'", [2], [("SELECT $1 %s, '%%'", [2])]),
        ("SELECT $$ $1 $$ LIMIT%s", [2], [("SELECT $$ $1 $$ LIMIT $1", [2])]),
        ("PREPARE p AS SELECT $1, '%%'", None, [("PREPARE p AS SELECT $1, '%%'", [])]),
    ],
)
def test_placeholders(script, parameters, expected):
    assert bind(split(script), parameters) == expected


@pytest.mark.parametrize(
    ("script", "parameters", "message"),
    [
        ("SELECT %s, %s", [1], "no value was given for parameter 2"),
        ("SELECT $1", [1, 2], "parameter 2 has no placeholder"),
        ("SELECT %(a)s", [1], r"no value was given for %\(a\)s"),
        ("SELECT %s", {"a": 1}, "no value was given for parameter 1"),
        ("SELECT %s", "a", "not str"),
    ],
)
def test_mistakes(script, parameters, message):
    with pytest.raises(SqlError, match=message):
        bind(split(script), parameters)


@given(st.text("%s$1();'\\-/*"))
def test_nothing_in_a_string_is_a_placeholder(text):
    query = f"SELECT {pg_literal(text)}, $1"
    assert bind(split(query), [0]) == [(query, [0])]
