"""Keys passed between PostgreSQL and the lake. PGMOOR_FUZZ=first:last runs those seeds of the generated joins."""

import os
import random
import re
import threading
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.oracle import Twins, explain
from support.servers import fresh_name

FIRST, LAST = map(int, os.environ.get("PGMOOR_FUZZ", "1:1").split(":"))

# The same key in several types. Every table has NULLs and duplicates, and keys that the others lack.
KEYS = """k::{integer} k, (k % 7)::int2 j, (ARRAY['', 'a"b', 'c\\d', 'é,', ' NULL', '{{''}}'])[k % 6 + 1] || k t,
    (k / 4.0)::numeric({numeric}) n, date '2000-01-01' + k d, timestamptz '2000-01-01' + k * interval '1.5 s' z,
    md5(k::text)::uuid u"""
SCRIPT = f"""
CREATE TABLE sale AS SELECT i id, i % 10 v, {KEYS.format(integer="int8", numeric="9,2")}
    FROM generate_series(1, 10000) i, LATERAL (SELECT NULLIF(i * 7 % 2503, 14) k) k;
CREATE TABLE rate AS SELECT i id, i % 10 v, {KEYS.format(integer="int4", numeric="9,2")}
    FROM generate_series(1, 40) i, LATERAL (SELECT NULLIF(i * i % 97, 4) k) k;
CREATE TABLE ord WITH (autovacuum_enabled = off) AS SELECT i id, i % 10 v, {KEYS.format(integer="int4", numeric="12,4")}
    FROM generate_series(1, 2400) i, LATERAL (SELECT NULLIF(i % 2300, 21) k) k;
CREATE TABLE cust WITH (autovacuum_enabled = off) AS SELECT i id, i % 10 v, {KEYS.format(integer="int2", numeric="9,2")}
    FROM generate_series(1, 600) i, LATERAL (SELECT NULLIF(i * 3 % 590, 9) k) k;
ALTER TABLE ord ALTER t TYPE varchar(20);
ALTER TABLE cust ALTER t TYPE text COLLATE "C", ADD padded char(12);
UPDATE cust SET padded = t;
CREATE INDEX ON sale (k); CREATE INDEX ON ord (k, j); CREATE INDEX ON ord (id); CREATE INDEX ON cust (k);
CREATE INDEX ON cust (id);
ANALYZE sale, rate, ord, cust;
"""
# Makes the small local tables look large enough to be worth the trouble.
INFLATE = "UPDATE pg_class SET reltuples = reltuples * 1000 WHERE oid IN ('ord'::regclass, 'cust'::regclass)"


def write_by_key(table, folder):
    """As five files, each with its own range of keys."""
    table = table.sort_by("k")
    folder.mkdir()
    for start in range(0, 10000, 2000):
        pq.write_table(table.slice(start, 2000), folder / f"{start}.parquet")


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    with Twins(moor, folder, SCRIPT, ["rate"]) as made:
        made.moored.execute(f"COPY sale TO '{folder}/whole.parquet' (FORMAT parquet)")
        write_by_key(pq.read_table(folder / "whole.parquet"), folder / "sale")
        made.direct.execute(f"DROP TABLE sale; {INFLATE}")
        made.moored.execute(f"ATTACH TABLE sale '{folder}/sale/'")
        made.both("SET default_transaction_isolation = serializable; SET jit = off")  # which reads no copies
        made.both("SET max_parallel_workers_per_gather = 0")
        yield made


def notes(twins, sql, options="ANALYZE"):
    found = re.findall(r"^ *((?:Key|Files )[\w ]+): (.*)", explain(twins.moored, sql, options), re.MULTILINE)
    return dict(found)


def filters(twins, sql):
    found = notes(twins, sql)
    return ", ".join(found.get(f"Key Filters in {side}", "") for side in ("PostgreSQL", "the Lake"))


FEW = "s.id BETWEEN 1 AND 60"
FIRING = [
    *((f"SELECT s.id, o.* FROM sale s JOIN ord o USING ({c}) WHERE {FEW}", f"ord ({c}) from sale") for c in "ktndzu"),
    (f"SELECT s.*, o.id FROM sale s JOIN ord o USING (k, j) WHERE {FEW}", "ord (k, j) from sale (k, j)"),
    (f"SELECT s.id, o.t FROM sale s LEFT JOIN ord o ON o.k = s.k AND o.v < 5 WHERE {FEW}", "ord (k) from sale"),
    (f"SELECT s.id, c.t FROM sale s JOIN ord o USING (k) JOIN cust c ON c.k = o.id WHERE {FEW}", "cust (k) from ord"),
    (f"SELECT * FROM ord WHERE k IN (SELECT k FROM sale s WHERE {FEW})", "ord (k) from sale"),
    (f"SELECT * FROM ord o WHERE EXISTS (SELECT FROM sale s WHERE s.k = o.k AND {FEW})", "ord (k) from sale"),
    (f"SELECT id FROM sale s WHERE {FEW} AND NOT EXISTS (SELECT FROM ord WHERE k = s.k)", "ord (k) from sale"),
    (f"SELECT id, (SELECT max(t) FROM ord WHERE k = s.k) FROM sale s WHERE {FEW}", "ord (k) from sale"),
    (f"SELECT * FROM sale s JOIN (SELECT k, sum(n) FROM ord GROUP BY k) o USING (k) WHERE {FEW}", "ord (k) from sale"),
    ("SELECT o.* FROM sale s JOIN ord o USING (k) WHERE s.id = 3 AND s.v = 4", "ord (k) from sale"),
    ("SELECT r.id, c.id FROM rate r JOIN cust c USING (t)", "cust (t) from rate"),
    ("SELECT * FROM (SELECT k, v FROM sale ORDER BY id LIMIT 5) s LEFT JOIN ord USING (k)", "ord (k) from sale"),
    (
        "SELECT * FROM (SELECT k, sum(id) FROM sale GROUP BY k ORDER BY k DESC LIMIT 4) s LEFT JOIN ord USING (k)",
        "ord (k) from sale",
    ),
    ("SELECT * FROM ord WHERE k IN (SELECT k FROM sale GROUP BY k HAVING max(id) > 9990)", "ord (k) from sale"),
    (
        "SELECT sum(s.v), max(o.t) FROM sale s JOIN ord o USING (k) JOIN cust c ON c.k = s.k WHERE c.id < 5",
        "ord (k) from cust",
    ),
    (
        "SELECT c.id, (SELECT sum(v) FROM sale WHERE k = c.k) FROM cust c WHERE c.id = 5 AND c.v = 5 AND c.j = 1",
        "sale (k) from cust",
    ),
]


@pytest.mark.parametrize(("sql", "expected"), FIRING)
def test_keys_are_passed(twins, sql, expected):
    twins.check(sql, levels=("full", "partial"))
    assert expected in filters(twins, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT o.id, r.id FROM ord o LEFT JOIN rate r USING (k)",
        "SELECT o.id, r.id FROM ord o FULL JOIN rate r USING (k)",
        "SELECT id FROM ord o WHERE NOT EXISTS (SELECT FROM rate WHERE k = o.k)",
        "SELECT id FROM rate WHERE k NOT IN (SELECT k FROM ord)",
        "SELECT id, k IN (SELECT k FROM ord WHERE v = 1) FROM rate",
        "SELECT id FROM ord WHERE k IN (SELECT k FROM rate) OR v = 1",
        "SELECT id FROM ord o WHERE EXISTS (SELECT count(*) FROM rate WHERE k = o.k)",
        "SELECT o.id FROM ord o JOIN rate r ON o.k IS NOT DISTINCT FROM r.k",
        "SELECT o.id FROM (SELECT * FROM ord ORDER BY id LIMIT 30) o JOIN rate USING (k)",
        "SELECT o.r FROM (SELECT k, rank() OVER (ORDER BY id) r FROM ord) o JOIN rate USING (k)",
        "SELECT o.* FROM (SELECT k, v, count(*) FROM ord GROUP BY ROLLUP (v, k)) o JOIN rate USING (k)",
        "SELECT o.id FROM (SELECT id, k + 1 k FROM ord) o JOIN rate USING (k)",
        "SELECT c.id FROM cust c JOIN rate r ON c.padded = r.t::char(12)",
        "SELECT o.id FROM ord o JOIN rate r ON o.d = r.z",
    ],
)
def test_keys_are_not_passed_where_other_rows_matter(twins, sql):
    twins.check(sql)
    assert "Key Filters in PostgreSQL" not in notes(twins, sql)


def moved(twins, sql):
    """The rows of each local input, by its tables."""
    found = re.findall(r"POSTGRES_SCAN .*rows=(\d+)\)\n +Table: (.*)", explain(twins.moored, sql, "ANALYZE"))
    return {tables: int(rows) for rows, tables in found}


@pytest.mark.parametrize(
    ("sql", "groups"),
    [
        ("SELECT r.j, count(*), count(o.k), sum(o.n), avg(o.k), sum(o.j), min(o.d), max(o.t) FROM {} GROUP BY 1", 10),
        ("SELECT o.j + r.j, sum(o.id::int8), count(*) FROM {} GROUP BY 1", None),
        ("SELECT o.j + r.j, min(o.n), count(*) FROM {} GROUP BY 1", 71),
        ("SELECT count(*), sum(o.k), sum(o.n) FROM {} WHERE r.t LIKE '%nothing'", None),
        ("SELECT sum(r.k), count(*) FROM {}", 2400),
        ("SELECT count(DISTINCT o.k) FROM {}", 2400),
    ],
)
def test_postgresql_aggregates_first_where_it_may(twins, sql, groups):
    sql = sql.format("ord o JOIN rate r ON o.v <= r.v")
    twins.check(sql)
    assert not groups or moved(twins, sql) == {"ord": groups}


def test_postgresql_joins_local_tables_if_few_rows_come_of_it(twins):
    sql = "SELECT o.t, c.t, s.id FROM ord o JOIN cust c ON c.k = o.id AND c.v > o.v + 3 JOIN sale s ON s.k = o.k"
    assert twins.check(sql).rows
    assert list(moved(twins, sql)) == ["ord, cust"]
    assert set(moved(twins, "SELECT o.t, c.t FROM ord o JOIN cust c USING (v) JOIN rate r ON r.k > o.k")) == {
        "ord",
        "cust",
    }


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT o.k, o.id FROM ord o LEFT JOIN sale s USING (k) ORDER BY o.k DESC, o.id LIMIT 9", 9),
        ("SELECT k FROM ord UNION ALL SELECT k FROM rate ORDER BY k LIMIT 7", 7),
        ("SELECT k FROM ord UNION ALL SELECT k FROM rate ORDER BY k FETCH FIRST 2 ROWS WITH TIES", 3),
        ("SELECT k FROM ord UNION ALL SELECT k FROM rate ORDER BY k LIMIT 7 OFFSET 9", 2400),
        ("SELECT o.id FROM ord o LEFT JOIN rate r USING (k) WHERE r.id IS NULL ORDER BY o.id LIMIT 900000", 2400),
    ],
)
def test_postgresql_takes_the_top_rows_where_it_may(twins, sql, rows):
    twins.check(sql, levels=("full", "partial", "scan"))
    assert 0 < moved(twins, sql)["ord"] <= rows
    assert ("(rows=2400000)" in explain(twins.moored, sql)) == (rows == 2400)


def test_a_limit_with_ties_is_settled_once(twins):
    sql = "SELECT count(o.id) FROM (SELECT k FROM sale WHERE k BETWEEN 30 AND 2000 ORDER BY v LIMIT 50) s {}"
    for top in (sql, sql.replace("ORDER BY v", "GROUP BY k ORDER BY count(*) > 0")):
        query = top.format("LEFT JOIN (SELECT * FROM ord WHERE id < 2300) o USING (k)")
        assert twins.check(query).rows == [(b"50",)]
        assert "ord (k) from sale" in filters(twins, query)


def test_explain_counts_keys_and_rows(twins):
    sql = f"SELECT o.t FROM sale s JOIN ord o USING (k) WHERE {FEW}"
    assert notes(twins, sql)["Keys Sent to PostgreSQL"] == "59"  # one is NULL
    assert notes(twins, sql, "")["Keys Expected for PostgreSQL"] == "60"
    plan = explain(twins.moored, "SELECT o.t FROM ord o FULL JOIN rate USING (k)")
    assert re.search(r"POSTGRES_SCAN  \(rows=2400000\)\n +Table: ord", plan), plan


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT s.id FROM unread s JOIN (SELECT k FROM ord ORDER BY id LIMIT 3) o USING (k)",
        "SELECT s.id FROM unread s JOIN ord o USING (k) WHERE o.k = 2000",
    ],
)
def test_local_keys_prune_files(twins, sql, tmp_path):
    """On the first read of new files, since a later one may find their columns cached."""
    ids, keys = zip(*twins.plain.execute("SELECT id, k FROM sale"), strict=True)
    write_by_key(pa.table({"id": pa.array(ids, pa.int32()), "k": keys}), tmp_path / "unread")
    twins.both("DROP TABLE IF EXISTS unread")
    twins.plain.execute("CREATE TABLE unread AS SELECT id, k FROM sale")
    twins.moored.execute(f"ATTACH TABLE unread '{tmp_path}/unread/'")
    assert notes(twins, sql)["Files Read"] == "1"
    assert twins.check(sql).rows


def test_a_wrong_estimate_is_given_up_and_remembered(twins, tmp_path):
    pq.write_table(pa.table({"k": np.arange(1, 150001) % 2000, "t": ["x"] * 150000}), tmp_path / "a.parquet")
    twins.moored.execute(f"ATTACH TABLE skewed '{tmp_path}/a.parquet'")
    twins.plain.execute("CREATE TABLE skewed AS SELECT i % 2000 k, 'x' t FROM generate_series(1, 150000) i")
    sql = "SELECT count(*), max(o.t) FROM skewed s JOIN ord o USING (k) WHERE s.t = 'x'"
    assert "Keys Expected for PostgreSQL" in notes(twins, sql, "")
    twins.check(sql)
    assert "Keys Expected for PostgreSQL" not in notes(twins, sql, "")


def test_own_writes_settings_and_row_security_hold(twins, cluster):
    role = fresh_name("reader")
    twins.plain.execute(f"CREATE ROLE {role}")
    with twins.plain.transaction(force_rollback=True), twins.moored.transaction(force_rollback=True):
        twins.both("UPDATE ord SET v = -1 WHERE k = 7; DELETE FROM ord WHERE k = 28")
        twins.both("SET LOCAL DateStyle = 'SQL, DMY'; SET LOCAL TimeZone = 'Asia/Kolkata'")
        if cluster.major < 19:  # which refuses to turn it off
            twins.both("SET LOCAL standard_conforming_strings = off; SET LOCAL escape_string_warning = off")
        twins.both("ALTER TABLE ord ENABLE ROW LEVEL SECURITY; CREATE POLICY odd ON ord USING (k % 2 = 1)")
        for connection, schema in zip((twins.plain, twins.moored), twins.schemas, strict=True):
            connection.execute(f"GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON ord, sale TO {role}")
        twins.both(f"SET LOCAL ROLE {role}")
        for key in "ktdz":
            assert twins.check(f"SELECT o.id, o.v FROM sale s JOIN ord o USING ({key}) WHERE {FEW}").rows


def test_keys_and_rows_come_from_one_snapshot(twins):
    """A writer keeps repointing the orders at other customers. Each has exactly one in any snapshot."""
    sql = f"SELECT count(*), count(c.id) FROM sale s JOIN ord o USING (k) LEFT JOIN cust c ON c.id = o.v WHERE {FEW}"
    twins.moored.execute("SET default_transaction_isolation = 'read committed'")
    stop = threading.Event()

    def write():
        while not stop.wait(0.002):
            twins.direct.execute("UPDATE ord SET v = v % 500 + 10 WHERE k = 7")

    twins.direct.execute("UPDATE ord SET v = v + 1")
    writer = threading.Thread(target=write)
    writer.start()
    try:
        assert "cust (id) from ord (v)" in filters(twins, sql)
        counts = {twins.moored.execute(sql).fetchone() for _ in range(15)}
    finally:
        stop.set()
        writer.join()
        twins.direct.execute("UPDATE ord SET v = id % 10")
        twins.moored.execute("SET default_transaction_isolation = serializable")
    ((orders, customers),) = counts
    assert orders == customers > 0


def test_counts_and_extremes_read_no_rows(twins):
    sql = "SELECT count(*), min(d), max(id), max(v) FROM sale"
    twins.check(sql)
    assert "READ_PARQUET" not in explain(twins.moored, sql.replace("sale", "rate"), "ANALYZE")


def test_parameters_change_the_keys(twins):
    for last in (3, 40, 0):
        twins.check("SELECT o.id FROM sale s JOIN ord o USING (k) WHERE s.id <= $1", [last])


def generated(rng):
    def table():
        name = rng.choice(["sale", "rate", "ord", "ord", "cust"])
        few = f"id BETWEEN {(low := rng.randrange(30))} AND {low + rng.randrange(40)}"
        where = few if name == "sale" else rng.choice(["true", "true", few, "v = 3", "k IS NULL OR k < 40"])
        rows = f"SELECT k, j, t, v, id FROM {name} WHERE {where}"
        return rng.choice(
            [
                *[rows] * 5,
                f"{rows} ORDER BY id DESC LIMIT 25",
                f"{rows} ORDER BY v FETCH FIRST 3 ROWS WITH TIES",
                f"SELECT k, j, t, max(v) v, min(id) id FROM ({rows}) r GROUP BY k, j, t HAVING max(v) > 2",
                f"SELECT k, j, min(t) t, max(v) v, min(id) id FROM ({rows}) r GROUP BY k, j ORDER BY 5 LIMIT 9",
                f"SELECT k, j, t, v, row_number() OVER (ORDER BY id) id FROM ({rows}) r",
                f"{rows} UNION ALL SELECT id, j, t, v, k FROM cust",
            ]
        ).replace(", t,", ', t COLLATE "C" t,', 1)

    def match(new, old):
        pairs = rng.choice(["k=k", "k=k", "k=id", "id=k", "k=k j=j", "t=t", "k=k v=j"]).split()
        return " AND ".join(f"{new}.{a} = {old}.{b}" for a, b in (pair.split("=") for pair in pairs))

    names, sql, conditions = ["a"], f"({table()}) a", ["true"]
    for new in "bcd"[: rng.randint(1, 3)]:
        old, rows = rng.choice(names), f"({table()}) {new}"
        if kind := rng.choice(["INNER"] * 4 + ["LEFT", "RIGHT", "FULL", "", "", ""]):
            sql += f" {kind} JOIN {rows} ON {match(new, old)}"
            names.append(new)
        else:
            inner = f"FROM {rows} WHERE {match(new, old)}"
            tests = [f"EXISTS (SELECT {inner})", f"{old}.k IN (SELECT k FROM {rows})", f"(SELECT count(*) {inner}) = 0"]
            conditions.append(rng.choice(["", "", "NOT "]) + rng.choice(tests))
    conditions += rng.choice([[], [], [], [f"{rng.choice(names)}.k {rng.choice(['= 49', '< 60', 'IN (7, 9, 36)'])}"]])
    outputs = ", ".join(f"{name}.id" for name in names)
    one, other, rest = rng.choice(names), rng.choice(names), f"FROM {sql} WHERE {' AND '.join(conditions)}"
    return rng.choice(
        [
            *[f"SELECT {outputs} {rest}"] * 3,
            f"SELECT {one}.j, count(*), sum({other}.k), count({other}.t), max({other}.id) {rest} GROUP BY 1",
            f"SELECT {one}.k FROM {sql} ORDER BY 1 DESC LIMIT 12",
        ]
    )


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_generated_joins(twins, seed):
    rng, fired = random.Random(seed), Counter()
    for _ in range(40):
        while not re.search("sale|rate", sql := generated(rng)):
            pass
        assert not twins.check(sql).sqlstate, sql
        fired.update(list(notes(twins, sql, "")))
    assert fired["Keys Expected for PostgreSQL"] >= 5
    assert fired["Key Filters in PostgreSQL"] >= 8
