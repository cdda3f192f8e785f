"""A member is what the whole document has there, however a table format has renamed, added or encoded it."""

import json

import pyarrow as pa
import pytest
from support import ROOT
from support.formats import delta, iceberg
from support.oracle import answer, explain

_KEYS = "SELECT DISTINCT jsonb_object_keys({0}) FROM whole WHERE jsonb_typeof({0}) = 'object' ORDER BY 1 LIMIT 4"


def check_members(db, location):
    db.execute(f"ATTACH TABLE t '{location}'")
    db.execute("CREATE TABLE whole AS TABLE t")
    columns = db.execute("SELECT attname FROM pg_attribute WHERE attrelid = 'whole'::regclass AND atttypid = 3802")
    reads = []
    for (name,) in columns.fetchall():
        for key in [0, *(f"'{key}'" for (key,) in db.execute(_KEYS.format(f'"{name}"')) if "'" not in key)]:
            reads += [f'"{name}" -> {key}', f'jsonb_typeof("{name}" -> {key})']
    assert reads
    sql = f"SELECT {', '.join(reads)} FROM "
    assert sorted(answer(db, sql + "t").rows, key=repr) == sorted(answer(db, sql + "whole").rows, key=repr) != []
    plan = explain(db, sql + "t", "ANALYZE")
    assert "Pushdown: full" in plan
    assert "Looked Up" not in plan


def test_iceberg_members_follow_their_ids(db, tmp_path):
    def column(*members):
        return [iceberg.field(1, "s", {"type": "struct", "fields": list(members)})]

    writer = iceberg.Writer(tmp_path, column(iceberg.field(2, "a", "int"), iceberg.field(3, "b", "string")))
    kind = pa.struct([iceberg.arrow_field(2, "a", pa.int32()), iceberg.arrow_field(3, "b", pa.string())])
    values = pa.array([{"a": 1, "b": "x"}, {"a": None, "b": None}, None], kind)
    writer.commit(writer.file(pa.table([values], schema=pa.schema([iceberg.arrow_field(1, "s", kind)]))))
    added = iceberg.field(4, "c", "int", **{"initial-default": 7})
    writer.evolve(column(iceberg.field(3, "a", "string"), iceberg.field(2, "b", "long"), added))
    check_members(db, tmp_path)
    assert db.execute("SELECT s->>'a', (s->>'c')::int FROM t WHERE (s->>'b')::int = 1").fetchall() == [("x", 7)]


def test_delta_members_follow_their_mapping(db, tmp_path):
    members = delta.field("a", "string", "p3", 3), delta.field("b", "long", "p2", 2), delta.field("c", "long", "p4", 4)
    log = delta.Log(tmp_path)
    schema = delta.metadata(delta.field("s", delta.struct_of(*members), "p1", 1), mode="name")
    moved = log.add("moved.parquet", {"p1": [{"p2": 1, "p3": "x"}, None]})
    shorter = log.add("shorter.parquet", {"p1": [{"p3": "y"}]})
    log.commit(delta.protocol("columnMapping"), schema, moved, shorter)
    check_members(db, tmp_path)


@pytest.mark.parametrize("name", ["all_types", "variants"])
def test_fuse_members(db, name):
    folder = ROOT / "tests/fuse/fixtures" / name
    check_members(db, f"{folder}/bucket/{json.loads((folder / 'expected.json').read_text())['table_path']}/")
