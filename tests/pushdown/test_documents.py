"""jsonb's operators on nested columns of the lake, on JSON in text, and on local columns."""

import json
import os
import time

import psycopg
import pyarrow as pa
import pytest
from support.documents import RandomPaths, nested_table
from support.lake import write
from support.oracle import Twins, explain

PRINTS_JSON = "concat('{'"
LOCAL = """CREATE TABLE lo AS SELECT id, j::jsonb, j::json AS js FROM (VALUES (0, '{"a": 1.0, "b": [1, "x"]}'),
    (1, '{"a":1,"b":[]}'), (2, '{"a":"1","b":[2.50]}'), (3, NULL), (4, '{"a":null}'), (5, '{"a":1e2}')) t(id, j);
CREATE TYPE place AS (city text, gone int, "Zip code" int);
ALTER TYPE place DROP ATTRIBUTE gone;
CREATE TABLE homes AS SELECT id, CASE WHEN id > 0 THEN ROW(j->>'a', id % 2)::place END p FROM lo"""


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
        "SELECT id, (jsonb_each_text(map)).* FROM lk",
        "SELECT id, r.* FROM lk, jsonb_to_record(big) r(a int8, b text, c numeric)",
        "SELECT id, e->>'b' FROM lk LEFT JOIN LATERAL jsonb_array_elements(pairs) e ON true",
        "SELECT id FROM lk WHERE EXISTS (SELECT FROM jsonb_array_elements(pairs) e WHERE e->>'b' = text->>'a')",
        "SELECT id, d->>'a', (d->>'a')::int, d->'b', d ? 'b', d->>'A' FROM mixed",
        "SELECT num_nulls(text, id, pair->'a'), num_nonnulls(pairs, map), count(pair) FROM lk GROUP BY 1, 2",
        """SELECT id, text->'a' IS DISTINCT FROM '"x"', '1' IS NOT DISTINCT FROM big->'a' FROM lk""",
        """SELECT id, coalesce(text, pair->'a', '{"b":1.0}')->>'b', (CASE WHEN id > 9 THEN map END) ? 'a' FROM lk""",
        """SELECT id, jsonb_path_exists(pairs, '$[*] ? (@.a >= 1 && @.b != "x")'), double @@ '$.a < 1.5' FROM lk""",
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
        "SELECT id, e->>'b', n FROM lk, jsonb_path_query(pairs, '$ ? (@.a > 0)') WITH ORDINALITY t(e, n)",
        "SELECT id, e->>'b' FROM lk, jsonb_path_query(pairs, '$[*]') e",
        "SELECT id, a FROM lo LEFT JOIN lk USING (id) LEFT JOIN jsonb_to_record(flag) r(a bool, z int) ON true",
        "SELECT f->>'b', count(*) FROM (SELECT jsonb_path_query_first(pairs, '$[*]') f FROM lk) s GROUP BY 1",
        "SELECT id, a, c FROM lk, jsonb_to_recordset(jsonb_path_query_array(pairs, '$ ? (exists(@.a))')) "
        "r(a numeric, b text, c bool)",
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


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT (p).city, (p)."Zip code" + 1, count(*) FROM lk JOIN homes USING (id) GROUP BY 1, 2',
        "SELECT (ROW(text->>'a', id % 3)::place).\"Zip code\", count(*) FROM lk GROUP BY 1",
        "SELECT n, (jsonb_each(d)).* FROM (SELECT text d, count(*) n FROM lk GROUP BY id, 1) s",
        """SELECT n, r.* FROM (SELECT jsonb_build_object('a', id % 3 + 0.26, 'b c', 'x') d, count(*) n FROM lk
            GROUP BY 1) s, jsonb_to_record(d) r(a numeric(3,1), "b c" char(2) COLLATE "C", z int[])""",
        """SELECT a, n, count(*) FROM lk JOIN ROWS FROM (jsonb_to_recordset('[{"a":1},{"a":2}]') AS (a int))
            WITH ORDINALITY r(a, n) ON a = id % 3 GROUP BY 1, 2""",
    ],
)
def test_records_are_taken_apart_above_table_scan(twins, sql):
    assert twins.check(sql).rows
    assert "table-scan" not in explain(twins.moored, sql, "ANALYZE")


def test_a_renamed_field_is_found_again(twins):
    twins.both("CREATE TYPE two AS (a int, b int); CREATE VIEW firsts AS SELECT (ROW(id % 2, 7)::two).a FROM lk")
    sql = "SELECT a, count(*) FROM firsts GROUP BY 1"
    twins.check(sql)
    twins.both("ALTER TYPE two RENAME ATTRIBUTE a TO c; ALTER TYPE two RENAME ATTRIBUTE b TO a")
    twins.check(sql)


def test_random_paths_agree(twins):
    columns = ("pairs", "grid", "words", "double", "decimal", "big", "flag", "map", "pair", "parsed")
    for seed in range(int(os.environ.get("PGMOOR_PATH_SEEDS", "1"))):
        paths = RandomPaths(seed)
        tests = (f"{each} @? '{paths.path('$')}', {each} @@ '{paths.predicate('$')}'" for each in columns)
        queries = (
            f"jsonb_path_query_{kind}({each}, '{paths.path('$')}')"
            for each, kind in zip(columns, paths.random.choices(("first", "array"), k=len(columns)), strict=True)
        )
        pushed(twins, f"SELECT id, {', '.join((*tests, *queries))} FROM (SELECT *, written::jsonb parsed FROM lk) s")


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
        # DuckDB must not conclude that the value is always NULL, and drop the doubt with it.
        "SELECT count(*) FROM lk WHERE pair->>'a' IS NOT NULL",
        "SELECT count(*) FROM lk WHERE words->>'a' <> '[]'",
        "SELECT count(*) FROM lk WHERE jsonb_array_length(pair->'a') IS NOT NULL",
        "SELECT id, map->>(text->>'b'), map->>NULL::text, map #> '{a,NULL}', map ?& '{}', map @> text FROM lk",
        "SELECT id, pairs @? 'strict $[0].a', pairs @? '$.a ? (@ > $.b)', pairs @@ '$.a', pairs @? '$.a > 1' FROM lk",
        "SELECT id, jsonb_path_exists(pairs, '$.a', '{}', NULL), pair IS DISTINCT FROM text FROM lk",
        "SELECT id, jsonb_path_exists(pairs, '$.a', '1') FROM lk",
        "SELECT id, a FROM lk, jsonb_to_recordset(pairs) r(a int8)",
        "SELECT id, b FROM lk, jsonb_to_record(text) r(a int, b text)",
        "SELECT id, b FROM lk, jsonb_to_record(pairs) r(b text)",
        "SELECT id, b FROM lk, jsonb_to_record(pair->'a') r(b text)",
        "SELECT id, written::jsonb @? '$.a' FROM lk",
        "SELECT id, a FROM lk, jsonb_to_recordset(jsonb_path_query_array(pairs, '$ ? (@.a > 0)')) r(a int8, b int)",
        "SELECT id, b FROM lk, jsonb_to_recordset(jsonb_path_query_array(pairs, '$ ? (@.a > 0)')) r(b char(3))",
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
