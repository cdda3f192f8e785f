"""Queries on which DuckDB and PostgreSQL are known to disagree."""

from pathlib import Path

import pytest
from support.oracle import LEVELS, answer, unordered


def cases(name):
    lines = (Path(__file__).parent / "cases" / name).read_text().splitlines()
    return [pytest.param(sql, id=kind) for sql, _, kind in (line.rpartition(" -- ") for line in lines)]


def named(twins, result):
    """current_schema is the one thing in which the twins differ."""
    ordinary, attached = (name.encode() for name in twins.schemas)
    return result._replace(rows=[tuple(ordinary if v == attached else v for v in row) for row in result.rows])


@pytest.mark.parametrize("sql", cases("same_answer.sql"))
def test_same_answer(twins, sql):
    if "current_schema" in sql:
        with twins.watching(sql):
            assert named(twins, answer(twins.moored, sql)) == answer(twins.plain, sql)
        return
    expected = twins.check(sql, levels=LEVELS)
    assert expected.sqlstate is None
    assert unordered(answer(twins.direct, sql)) == unordered(expected)
    twins.check(sql, binary=True)


@pytest.mark.parametrize("sql", cases("same_error.sql"))
def test_same_error(twins, sql):
    expected = twins.check(sql, levels=LEVELS)
    assert expected.sqlstate
    assert answer(twins.direct, sql) == expected
