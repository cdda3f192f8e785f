"""Deletes, against a model of the specification's rules."""

import random

import psycopg
import pyarrow as pa
import pytest
from support.formats.iceberg import Writer, arrow_field, field
from support.oracle import explain, level

FIELDS = [field(1, "id", "long"), field(2, "name", "string"), field(3, "part", "long")]
SCHEMA = pa.schema(
    [arrow_field(1, "id", pa.int64()), arrow_field(2, "name", pa.string()), arrow_field(3, "part", pa.int64())]
)


def table(rows, columns=(0, 1, 2)):
    return pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in rows], SCHEMA).select(columns)


def write_history(folder, seed):
    """Gives the rows after each commit."""
    rng, writer = (
        random.Random(seed),
        Writer(folder, FIELDS, [(3, "identity")], ("deflate", "snappy", "zstandard")[seed % 3]),
    )
    files, vectored, states = {}, set(), []  # by path: the partition, and the rows with None for the deleted

    def rows(count, part):
        return [(rng.choice([None, *range(6)]), rng.choice([None, "", "a", "b"]), part) for _ in range(count)]

    for _ in range(8):
        entries, part = [], rng.randrange(2)
        if rng.random() < 0.6:  # before this commit's data, which it must spare
            columns, gone, everywhere = rng.choice([(0,), (1,), (0, 1)]), rows(2, part), rng.random() < 0.3
            ids = [column + 1 for column in columns]
            entries.append(
                writer.file(table(gone, columns), content=2, equality_ids=ids, partition=[part][everywhere:])
            )
            for own, held in files.values():
                for at, row in enumerate(held):
                    if (
                        row
                        and (everywhere or own == part)
                        and any(all(row[c] == key[c] for c in columns) for key in gone)
                    ):
                        held[at] = None
        new = rows(10, part)
        entries.append(writer.file(table(new, rng.choice([(0, 1, 2), (1, 0)])), partition=[part]))
        files[entries[-1]["file_path"]] = part, new
        path = rng.choice([*files])
        own, held = files[path]
        positions = rng.sample(range(10), 2)
        for at in positions:
            held[at] = None
        if path in vectored or rng.random() < 0.4:
            vectored.add(path)
            entries.append(writer.vector(path, [at for at, row in enumerate(held) if not row], partition=[own]))
        else:
            entries.append(writer.positions([("elsewhere", 0), *((path, at) for at in positions)], partition=[own]))
        writer.commit(*entries)
        states.append([row for _, held in files.values() for row in held if row])
    return states


def same(cursor, rows):
    assert sorted(cursor.fetchall(), key=repr) == sorted(rows, key=repr)


@pytest.mark.parametrize("seed", range(3))
def test_random_deletes_of_every_kind(db, direct, tmp_path, seed):
    states = write_history(tmp_path, seed)
    db.execute(f"ATTACH TABLE t '{tmp_path}'")
    for connection in (db, direct):
        same(connection.execute("SELECT * FROM t"), states[-1])
        same(connection.execute("SELECT count(*) FROM t"), [(len(states[-1]),)])
        same(connection.execute("SELECT name FROM t WHERE part = 1"), [(r[1],) for r in states[-1] if r[2] == 1])
    same(db.execute("SELECT * FROM t AT (SNAPSHOT => 4)"), states[3])
    assert level(db, "SELECT count(*) FROM t a JOIN t b USING (id)", analyze=True) == "full"
    assert str(tmp_path) not in explain(db, "SELECT count(*) FROM t", "VERBOSE")


def test_a_copy_in_a_bucket(db, s3, tmp_path, schema):
    states = write_history(tmp_path, 7)
    with s3.isolated() as own:
        db.execute(f"ATTACH TABLE t '{own.upload(tmp_path, schema)}' CONNECTION = ({own.connection})")
        same(db.execute("SELECT count(*) FROM t"), [(len(states[-1]),)])
        same(db.execute("SELECT * FROM t"), states[-1])
        own.reset()
        same(db.execute("SELECT * FROM t"), states[-1])
        assert {request.key.rpartition("/")[2] for request in own.requests} == {
            "version-hint.text",
            "",
        }  # and a listing
        db.execute("DROP TABLE t")


def test_an_equality_delete_outlasts_its_column(db, tmp_path):
    writer = Writer(tmp_path, FIELDS)
    writer.commit(writer.file(table([(1, "a", 0), (2, "b", 0)])))
    writer.commit(writer.file(table([(1, "a", 0)], [1]), content=2, equality_ids=[2]))
    writer.evolve([FIELDS[0], field(4, "name", "string")])
    db.execute(f"ATTACH TABLE t '{tmp_path}'")
    same(db.execute("SELECT * FROM t"), [(2, None)])


def test_a_damaged_vector_is_reported(db, tmp_path):
    writer = Writer(tmp_path, FIELDS)
    writer.commit(data := writer.file(table([(1, "a", 0), (2, "b", 0)])), writer.vector(data["file_path"], [0]))
    [path] = tmp_path.rglob("*.puffin")
    path.write_bytes(path.read_bytes()[:-6] + b"\1" + path.read_bytes()[-5:])
    db.execute(f"ATTACH TABLE t '{tmp_path}'")
    with pytest.raises(psycopg.errors.DataCorrupted, match="checksum"):
        db.execute("SELECT * FROM t")
