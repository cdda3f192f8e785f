"""Arrays and strings that are too long to spell out in DuckDB's SQL give PostgreSQL's answer at every level."""

import random
from datetime import date, timedelta
from uuid import UUID

import pytest
from psycopg import RawCursor
from support.oracle import Twins

LEVELS = ("full", "scan")
AWKWARD = ["", "NULL", "it's", 'a "b"', "c,d", "e\\f", "\x1f", " é", "{g}"]
SCRIPT = """
CREATE TABLE lk AS SELECT nullif(i, 5) AS id, i::int8 * 3 - 50 AS big, date '2020-01-01' + i AS day,
    lpad(to_hex(i), 32, '0')::uuid AS key,
    coalesce((ARRAY['', 'NULL', 'it''s', 'a "b"', 'c,d', 'e\\f', chr(31), ' é', '{g}'])[i], 'n' || i) AS name
FROM generate_series(1, 40) i;
CREATE TABLE lo AS SELECT generate_series(1, 40) AS id"""
ARRAYS = {
    "id": ("int8", lambda n: n),
    "big": ("int4", lambda n: n),
    "day": ("date", lambda n: date(2020, 1, 1) + timedelta(n)),
    "key": ("uuid", lambda n: UUID(int=abs(n))),
    "name": ("text", lambda n: AWKWARD[n] if 0 <= n < len(AWKWARD) else f"n{n}"),
}


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    with Twins(moor, tmp_path_factory.mktemp("long"), SCRIPT, ["lk"], row_group_size=10) as made:
        yield made
        made.drop()


def explained(twins, sql, value):
    return "\n".join(line for (line,) in RawCursor(twins.moored).execute(f"EXPLAIN (VERBOSE) {sql}", [value]))


@pytest.mark.parametrize("column", ARRAYS)
def test_membership_in_a_long_array(twins, column):
    chance = random.Random(column)
    element, value = ARRAYS[column]
    items = [value(n) for n in (*chance.sample(range(-50, 50), 70), *range(1000, 5000))]
    sql = f"SELECT id, {column} = ANY($1::{element}[]), {column} <> ALL($1::{element}[]) FROM lk"
    for array in (items, [None, *items]):
        assert not twins.check(sql, [array]).sqlstate
    sql = f"SELECT count(*), min(id) FROM lk WHERE {column} = ANY($1::{element}[])"
    assert twins.check(sql, [items], levels=LEVELS).rows
    shown = explained(twins, sql, items)
    assert "Pushdown: full" in shown and "string_split" in shown


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM lk WHERE id = ANY($1::int4[])",
        "SELECT lo.id, lk.id FROM lo LEFT JOIN lk ON lk.id = lo.id AND lo.id + lk.id = ANY($1::int4[])",
        "SELECT id FROM lo WHERE EXISTS (SELECT FROM lk WHERE lk.id + lo.id = ANY($1::int4[]) AND lk.id = 1)",
        "SELECT id, CASE WHEN id <> 3 THEN 60 / (id - 3) = ANY($1::int4[]) END FROM lk",
        "SELECT id % 2, count(*) FILTER (WHERE id = ANY($1::int4[])) FROM lk GROUP BY 1",
    ],
)
def test_a_long_array_in_any_place(twins, sql):
    assert not twins.check(sql, [[2, 4, 30, *range(100, 25_000)]]).sqlstate


def test_files_are_skipped_by_the_ends_of_a_long_array(twins):
    def shown(first):
        return explained(twins, "SELECT count(*) FROM lk WHERE id = ANY($1::int4[])", [*range(first, first + 25_000)])

    assert "read_parquet" in shown(40) and "read_parquet" not in shown(41)


def test_long_literals(twins):
    array = ",".join(map(str, range(20, 5000)))
    assert twins.check(f"SELECT count(*) FROM lk WHERE id = ANY('{{{array}}}')", levels=LEVELS).rows
    text = "it's " * 220_000
    assert twins.check("SELECT count(*) FROM lk WHERE name < $1", [text], levels=LEVELS).rows


def test_postgresql_keeps_a_query_whose_local_part_has_very_long_constants(twins):
    sql = "SELECT count(*) FROM lk JOIN lo USING (id) WHERE lo.id::text || '' < $1"
    assert twins.check(sql, ["3" * (2 << 20)]).rows
    assert "1 MB of constants" in explained(twins, sql, "3" * (2 << 20))
