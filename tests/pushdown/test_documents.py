"""jsonb's operators on nested columns of the lake, on JSON in text, and on local columns."""

import json
import time

import psycopg
import pyarrow as pa
import pytest
from support.documents import nested_table
from support.lake import write
from support.oracle import Twins, explain

PRINTS_JSON = "concat('{'"
LOCAL = """CREATE TABLE lo AS SELECT id, j::jsonb, j::json AS js FROM (VALUES (0, '{"a": 1.0, "b": [1, "x"]}'),
    (1, '{"a":1,"b":[]}'), (2, '{"a":"1","b":[2.50]}'), (3, NULL), (4, '{"a":null}'), (5, '{"a":1e2}')) t(id, j)"""


def attach(twins, name, location):
    """The ordinary twin gets each document as the whole column gives it."""
    twins.moored.execute(f"ATTACH TABLE {name} '{location}'")
    twins.direct.execute(f"CREATE TABLE {twins.schemas[0]}.{name} AS TABLE {name}")


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    made = Twins(moor, folder, LOCAL, [])
    attach(made, "lk", write(folder / "lk.parquet", nested_table(60), row_group_size=25))
    write(folder / "mixed/1.parquet", {"id": [1, 2], "d": [{"a": 1, "b": "x"}, None]})
    write(folder / "mixed/2.parquet", {"id": [3, 4], "d": [{"b": "y", "A": 1.5}, {"b": None, "A": None}]})
    write(folder / "mixed/3.parquet", {"id": [5], "d": pa.array([[("a", "7")]], pa.map_(pa.string(), pa.string()))})
    write(folder / "mixed/4.parquet", {"id": [6]})
    attach(made, "mixed", f"{folder}/mixed/")
    records = ['{"id":1,"d":{"a":1.50,"b":"x"}}', '{"id":2,"d":{"a":-0}}', '{"id":3,"d":{"a":2,"a":3}}', '{"id":4}']
    (folder / "logs.jsonl").write_text("\n".join(records))
    attach(made, "logs", folder / "logs.jsonl")
    yield made
    made.drop()


def pushed(twins, sql, params=None):
    """Check the answer, and return the plan of a run that needed PostgreSQL for no expression."""
    assert twins.check(sql, params).rows
    plan = explain(twins.moored, sql, "(ANALYZE, VERBOSE)", params)
    assert "Pushdown: full" in plan, plan
    assert "Looked Up" not in plan, plan
    return plan


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, text->>'a', double#>>'{a}', decimal->>'a', instant->>'a', pair['a']['b'], map->>'a' FROM lk",
        "SELECT id, jsonb_extract_path_text(pair, 'a', 'b'), pairs->-1->>'a', grid[0][1], flag->'c' FROM lk",
        "SELECT id, (double->>'a')::float8, (decimal->>'a')::numeric, (flag->>'a')::bool, (big->>'a')::int8 FROM lk",
        "SELECT id, text IS NULL, text->'a' IS NULL, jsonb_typeof(double->'a'), jsonb_array_length(pairs) FROM lk",
        "SELECT id, map ? 'a', map ?| '{b,0}', map ?& ARRAY['a', NULL, 'bb'], words->'a' ? 'x', NOT big ? 'c' FROM lk",
        """SELECT id, text->'a' = '"x"', double->'a' <> '1.50', big->'a' = 'null', 'true' = flag->'a' FROM lk""",
        """SELECT id, pair @> '{"a":{"a":1.0}}', '{}' <@ map, pairs @> '[{"b":"x"}]', words @> '{"a":["a"]}' FROM lk""",
        """SELECT id FROM lk WHERE text @> '{"a":"x","b":"x"}' OR NOT big @> '{"a":1}'""",
        "SELECT text->'a', count(*), count(DISTINCT double->'a') FROM lk GROUP BY 1",
        "SELECT id, p->>'a', d ? 'a' FROM lo LEFT JOIN (SELECT id n, pair->'a' p, text d FROM lk) s ON n = id * 13",
        "SELECT a.id, b.big->>'a' FROM lk a JOIN lk b ON a.text->>'a' = b.map->>'a' AND b.id < 9",
        "SELECT text->>'a' FROM (SELECT * FROM lk ORDER BY id DESC LIMIT 5) s",
        "SELECT id, (e->>'a')::int8, e->>'b' FROM lk, jsonb_array_elements(pairs) e WHERE e ? 'a'",
        "SELECT count(*) FROM lk CROSS JOIN LATERAL jsonb_array_elements(pairs) e",
        "SELECT id, lo.js->>'a' FROM lk JOIN lo USING (id), jsonb_array_elements(pairs) e WHERE e->>'b' IS NULL",
        "SELECT id, jsonb_object_keys(map), jsonb_array_elements_text(pairs->9) FROM lk",
        "SELECT id, k FROM lk, jsonb_object_keys(map) k",
        "SELECT id, key, value FROM lk, jsonb_each_text(map)",
        "SELECT id, key, value->>'b' FROM lk, jsonb_each(numbered) WHERE value ? 'a'",
        "SELECT key, count(*) FROM lk LEFT JOIN jsonb_each_text(map) ON true GROUP BY 1",
        "SELECT count(*) FROM lk, jsonb_each(map)",
        "SELECT id, e->>'b' FROM lk LEFT JOIN LATERAL jsonb_array_elements(pairs) e ON true",
        "SELECT id FROM lk WHERE EXISTS (SELECT FROM jsonb_array_elements(pairs) e WHERE e->>'b' = text->>'a')",
        "SELECT id, d->>'a', (d->>'a')::int, d->'b', d ? 'b', d->>'A' FROM mixed",
    ],
)
def test_only_leaves_are_read(twins, sql):
    plan = pushed(twins, sql)
    assert PRINTS_JSON not in plan or "jsonb_array_elements" in sql


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, written::jsonb->'a', written::jsonb->>'b', written::json->>'0', written::jsonb ? 'a' FROM lk",
        "SELECT id, written::jsonb FROM lk",
        "SELECT id, (written || ' ')::jsonb #> '{a,a}' FROM lk",
        "SELECT id, d->>'a', (d->'a')::numeric, (d->>'a')::float8 FROM logs",
        "SELECT id, e FROM lk JOIN lo USING (id), jsonb_array_elements_text(j->'b') e",
        "SELECT lk.id, lo.id FROM lk JOIN lo ON lo.j->'a' = lk.double->'a'",
        "WITH w AS MATERIALIZED (SELECT id, pair FROM lk) SELECT id, pair->'a'->>'a' FROM w",
        "SELECT id, d->>'b' FROM (SELECT id, pair d FROM lk UNION ALL SELECT id, d FROM logs) u",
        "SELECT id, pair, pair->>'b' FROM lk",
        "SELECT id, n, e->>'b' FROM lk, jsonb_array_elements(pairs) WITH ORDINALITY t(e, n)",
        "SELECT id, e.value FROM lk JOIN lo USING (id), jsonb_each(j) e",
        "SELECT id, x, y FROM lk, jsonb_array_elements(pairs) x, jsonb_object_keys(map) y",
    ],
)
def test_json_text_is_read_in_duckdb(twins, sql):
    pushed(twins, sql)


def test_text_files_are_skipped_by_their_bounds(twins, tmp_path):
    for day in (1, 2, 3):
        records = (
            f'{{"n":{day * 10 + n},"at":"2025-01-0{day}T0{n}:30:00+02:00","day":"2025-01-0{day}"}}' for n in (1, 5)
        )
        (tmp_path / f"{day}.jsonl").write_text("\n".join([*records, '{"n":null}']))
    attach(twins, "days", f"{tmp_path}/")
    for condition, pruned in (
        ("at <= '2025-01-01 23:30Z'", 1),
        ("n = 25", 2),
        ("day > '2025-01-02'", 2),
        ("n IS NULL", 0),
    ):
        assert f"Files Pruned: {pruned}" in pushed(twins, f"SELECT * FROM days WHERE {condition}")


def test_a_row_behind_a_barrier_loses_no_gamble(twins):
    twins.both("CREATE VIEW small WITH (security_barrier) AS SELECT id, big, pairs FROM lk WHERE id % 9 < 4")
    plan = pushed(twins, "SELECT id, (big->>'a')::int, big ? 'a' FROM small")
    assert PRINTS_JSON not in plan
    assert "struct_pack(doubt" in plan
    pushed(twins, "SELECT id, e->>'b' FROM small, jsonb_array_elements(pairs) e")
    twins.check("SELECT id, (big->>'a')::int2 FROM small")


def test_keys_may_be_parameters(twins):
    for key, value in (("a", '{"a":"x"}'), ("b", '{"a":""}')):
        assert PRINTS_JSON not in pushed(twins, "SELECT id, text->>$1 FROM lk WHERE text @> $2", [key, value])


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, pair->>'a', written::jsonb->>'a', written::json->>'a' FROM lk",
        "SELECT id, (big->>'a')::int FROM lk",
        "SELECT id, CASE WHEN text->>'a' ~ '^ ?[0-9]+$' THEN (text->>'a')::int END FROM lk",
        "SELECT id, (double->'a')::int8 FROM lk WHERE double->>'a' IN ('1', '1.5')",
        "SELECT id, (flag->'a')::bool FROM lk",
        "SELECT id, jsonb_array_length(words->'a') FROM lk",
        "SELECT id, e FROM lk, jsonb_array_elements(words->'a') e",
        "SELECT id, e FROM lk, jsonb_array_elements(words->'a') e WHERE jsonb_typeof(words->'a') = 'array'",
        "SELECT id, (written || ',')::jsonb ->> 'a' FROM lk",
        "SELECT pair->'a', count(*) FROM lk GROUP BY 1",
        "SELECT id, map->>(text->>'b'), map->>NULL::text, map #> '{a,NULL}', map ?& '{}', map @> text FROM lk",
    ],
)
def test_postgresql_settles_what_is_in_doubt(twins, sql):
    twins.check(sql)


def test_members_are_copied_with_their_doubts(twins, tmp_path):
    documents = [{"n": 2**40 if n == 5 else n, "tags": [{"k": str(n % 3)}]} for n in range(1200)]
    written = ["{" if n == 5 else json.dumps(document) for n, document in enumerate(documents)]
    attach(twins, "hot", write(tmp_path / "hot.parquet", {"id": range(1200), "d": documents, "t": written}))
    sql = """SELECT e->>'k', sum((d->>'n')::int), max((t::jsonb->>'n')::int)
        FROM hot, jsonb_array_elements(d->'tags') e WHERE id > {} GROUP BY 1"""
    deadline = time.monotonic() + 60
    while "cached columns" not in explain(twins.moored, sql.format(5), "ANALYZE"):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    assert "cached columns" in pushed(twins, sql.format(5))
    with pytest.raises(psycopg.DataError):
        twins.moored.execute(sql.format(4))
