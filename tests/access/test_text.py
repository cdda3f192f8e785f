"""Users' text, and names read from a lake, stay text in DuckDB."""

import csv
import json
from urllib.parse import quote

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.lake import write
from support.oracle import answer, level
from support.servers import fresh_name

from pgmoor.engine.jobs import Job
from pgmoor.engine.worker.database import DuckDatabase
from pgmoor.sql.quoting import identifier, pg_literal

PIECES = [
    *("'", "''", '"', "\\", "$$", "$1", "?", "--", "/*", "*/", ";", ")", "{", "}", "{0}", "{value}", "%s", ",", "é"),
    *("' || error('x') || '", '", error(1) as "', "read_text(", " c1 ", "\u2019", "\u00a0", "\n", "a"),
]
hostile = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map(lambda parts: "k" + "".join(parts) + "z")
names = hostile.filter(lambda text: len(text.encode()) < 60)


@settings(max_examples=15)
@given(text=hostile)
def test_constants(twins, text):
    literal = pg_literal(text)
    sql = f"SELECT card || {literal}, replace(card, 'u', {literal}) FROM sale WHERE id = 1 AND card <> {literal}"
    assert twins.check(sql).rows
    assert level(twins.moored, sql, analyze=True) == "full"
    twins.check(
        f"SELECT card LIKE {literal}, card = ANY (ARRAY[{literal}, 'hush1']), card ~ {literal}, btrim(card, {literal}),"
        f" split_part(card, {literal}, 1), translate(card, 'hus', {literal}), to_jsonb(card) ->> {literal}"
        " FROM sale WHERE id = 1"
    )
    twins.check("SELECT string_agg(card, $1 ORDER BY id) FROM sale WHERE id < 3", [text])


@settings(max_examples=15)
@given(name=names, text=hostile)
def test_names_in_a_lake(twins, tmp_path_factory, name, text):
    folder, db = tmp_path_factory.mktemp("names"), twins.moored
    file = text.replace("/", "").replace("\n", "").replace("\\", "")
    write(folder / f"part={quote(text, safe='')}" / f"{file}.parquet", {name: [text], "nested": [{name: text}]})
    table = identifier(fresh_name("t") + name[:20])
    db.execute(f"ATTACH TABLE {table} {pg_literal(str(folder))}")
    sql = f"SELECT {identifier(name)}, part, nested ->> {pg_literal(name)} FROM {table}"
    assert answer(db, sql).rows == [(text.encode(),) * 3]
    assert level(db, f"SELECT {identifier(name)}, part, nested IS NULL FROM {table}", analyze=True) != "table-scan"
    db.execute(f"DROP TABLE {table}")


@settings(max_examples=4)
@given(name=names.filter(lambda name: "\n" not in name), text=hostile)
def test_names_in_text_files(twins, tmp_path_factory, name, text):
    folder, db = tmp_path_factory.mktemp("names"), twins.moored
    (folder / "a.json").write_text(json.dumps({name: text}))
    with open(folder / "a.csv", "w", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([[name, "n"], [text, 1]])
    for file in ("a.json", "a.csv"):
        db.execute(f"ATTACH TABLE named '{folder / file}'")
        rows = answer(db, "TABLE named").rows
        db.execute("DROP TABLE named")
        assert [row[0] for row in rows] == [text.encode()]


def test_duckdbs_functions_are_not_postgresqls(twins, tmp_path):
    for call in (f"read_text('{tmp_path}/a')", f"glob('{tmp_path}/*')", "duckdb_settings()"):
        assert twins.check(f"SELECT * FROM sale, {call}").sqlstate == "42883"


@pytest.mark.parametrize(
    "sql", ["LOAD '{}/a.duckdb_extension'", "SET autoload_known_extensions = true", "SET lock_configuration = false"]
)
def test_a_workers_configuration_is_locked(tmp_path, sql):
    with pytest.raises(duckdb.Error, match=r"locked|disabled"):
        DuckDatabase(tmp_path, 128 << 20).run(Job("SELECT 1", (), setup=(sql.format(tmp_path),)), print)
