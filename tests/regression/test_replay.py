"""The replay excuses what PostgreSQL leaves open, and nothing else."""

import pytest
from support.oracle import Answer, answer

from regression.replay import explained, scripts, verdicts
from regression.replay.player import Outcome

ROWS = "FROM (VALUES (1, 1), (2, 1), (3, 2), (4, 2), (5, 3)) t (id, k)"


@pytest.mark.parametrize(
    ("sql", "values", "verdict"),
    [
        (f"SELECT id {ROWS}", "5 4 3 2 1", verdicts.ORDER),
        (f"SELECT id {ROWS}", "1 2 3 4 4", None),
        (f"SELECT id {ROWS} ORDER BY k", "2 1 4 3 5", verdicts.TIES),
        (f"SELECT id {ROWS} ORDER BY (k)", "1 3 2 4 5", None),
        (f"SELECT id {ROWS} ORDER BY k LIMIT 3", "1 2 4", verdicts.TIES),
        (f"SELECT id {ROWS} ORDER BY k LIMIT 3", "1 3 4", None),
        (f"SELECT id {ROWS} ORDER BY k OFFSET 1 LIMIT 2", "1 4", verdicts.TIES),
        (f"SELECT id {ROWS} ORDER BY k OFFSET 2 LIMIT 1", "1", None),
        (f"SELECT id {ROWS} LIMIT 2", "5 3", verdicts.LIMIT),
        (f"SELECT id {ROWS} LIMIT 2", "5 5", None),
        (f"SELECT id {ROWS} LIMIT 2", "5", None),
        (f"SELECT sum(id::float8) {ROWS}", "15.000000000000002", verdicts.FLOATS),
        (f"SELECT sum(id::float8) {ROWS}", "15.0001", None),
        (f"SELECT sum(id::float8) {ROWS}", "15.0", None),
        (f"SELECT sum(id::numeric) {ROWS}", "15.000000000000002", None),
        (f"SELECT max(id::float8) {ROWS}", "5.000000000000001", None),
    ],
)
def test_verdicts(pg, sql, values, verdict):
    expected = answer(pg, sql)
    got = expected._replace(rows=[(value.encode(),) for value in values.split()])
    assert verdicts.verdict(pg, sql, expected, got, []) == verdict


def test_another_plan_excuses_no_error_of_pgmoors_own(pg):
    sql = f"SELECT string_agg(id::text, '') {ROWS}"
    expected = answer(pg, sql)
    backwards, shuffled = (expected._replace(rows=[(text,)]) for text in (b"54321", b"21543"))
    assert verdicts.verdict(pg, sql, expected, backwards, [backwards]) == verdicts.OTHER_PLAN
    assert verdicts.verdict(pg, sql, expected, shuffled, [backwards]) == verdicts.UNSETTLED
    assert verdicts.verdict(pg, sql, expected, shuffled, [expected]) is None
    assert verdicts.verdict(pg, sql, expected, Answer(sqlstate="XX000"), [backwards]) is None


def test_an_explanation_holds_only_for_its_outcome():
    entries = [{"test": "int4", "postgresql": "22012", "pgmoor": "rows", "queries": ["SELECT 1"], "reason": "why"}]
    outcome = Outcome("int4", 1, "SELECT\n  1", [], "full", None, Answer(sqlstate="22012"), Answer())
    assert explained.reason(outcome, entries) == "why"
    assert not explained.reason(outcome._replace(got=Answer(sqlstate="XX000")), entries)
    assert not explained.reason(outcome._replace(sql="SELECT 2"), entries)


def test_scripts_are_split_as_psql_splits_them(tmp_path):
    (tmp_path / "sql").mkdir()
    (tmp_path / "sql/t.sql").write_text(
        "-- a;\nSELECT ';',\n$a$;$a$;\nCOPY t FROM stdin;\n1;\n\\.\nSELECT 1 \\gset\nTABLE t;"
    )
    assert list(scripts.statements(tmp_path, "t")) == [
        (2, "SELECT ';',\n$a$;$a$", None),
        (4, "COPY t FROM stdin", "1;\n"),
        (8, "TABLE t", None),
    ]
