"""With array_nulls off, postgres_fdw cannot read a NULL in an array."""

import psycopg
import pytest
from support.lake import write

WORDS = [["NULL", "a,NULL,b", 'x",NULL,"'], ["a", None], None]


@pytest.mark.parametrize("extended", [False, True])
def test_a_null_is_never_read_as_a_string(db, tmp_path, extended):
    path = write(tmp_path / "t.parquet", {"id": [0, 1, 2], "note": ["{NULL}"] * 3, "words": WORDS})
    db.execute(f"ATTACH TABLE t '{path}'")
    db.execute("SET pgmoor.pushdown = scan; SET array_nulls = off")
    rows = db.execute("SELECT note, words FROM t WHERE id <> 1 ORDER BY id", binary=extended).fetchall()
    assert rows == [("{NULL}", WORDS[0]), ("{NULL}", None)]
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="array_nulls"):
        db.execute("SELECT words FROM t", binary=extended)
    db.execute("RESET array_nulls")
    assert [words for (words,) in db.execute("SELECT words FROM t ORDER BY id", binary=extended)] == WORDS
