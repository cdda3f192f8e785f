"""Encodings, and the settings that change how values are read and printed."""

from urllib.parse import urlsplit

import psycopg
import pytest
from support.drivers import connect, outcome
from support.oracle import answer, level
from support.programs import output
from support.servers import fresh_name

from pgmoor.values.encodings import SINGLE_BYTE

QUERIES = (
    "SELECT *, sold - '2024-03-01' AS age, ratio::float4, ARRAY[day] FROM sale WHERE id % 7 <> 6 ORDER BY id",
    "SELECT shop, avg(amount), max(sold), max(sold) - min(sold), max(ratio) FROM sale GROUP BY 1 ORDER BY 1",
    "SELECT max(day::text), max(ratio::text), max(sold::text) FROM (SELECT DISTINCT day, ratio, sold FROM sale) s",
    "SELECT count(*) FROM sale WHERE day < '03/04/2024' AND sold > timestamptz '2024-03-20' - interval '-1 2:00'",
    "SELECT city AS \"où\", count(*) FROM sale JOIN shop ON shop.id = shop WHERE note = 'café' GROUP BY 1 ORDER BY 1",
    # The lake's text goes to PostgreSQL, though the client could not be sent it.
    "SELECT md5(string_agg(note, '' ORDER BY note)), count(note) FROM (SELECT DISTINCT note FROM sale) s",
)
SETTINGS = (
    "DateStyle = 'German'",
    "DateStyle = 'SQL, DMY'",
    "DateStyle = 'ISO, DMY'",
    "IntervalStyle = iso_8601",
    "IntervalStyle = sql_standard",
    "extra_float_digits = -5",
    "bytea_output = escape",
    "client_encoding = WIN1252",
)


def copied(connection, sql):
    try:
        with connection.cursor().copy(sql) as copy:
            return list(map(bytes, copy))  # message by message
    except psycopg.Error as error:
        return error.sqlstate


def everything(setting, queries):
    def scenario(url):
        found = []
        with connect(url, prepare_threshold=None) as connection:
            connection.execute(f"SET {setting}")
            for sql in queries:
                found += [answer(connection, sql), answer(connection, sql, binary=True)]
                found += [copied(connection, f"COPY ({sql}) TO STDOUT {how}") for how in ("CSV HEADER", "BINARY")]
        return found

    return scenario


@pytest.mark.parametrize("setting", SETTINGS)
def test_rows_and_copy_are_printed_as_the_session_asks(pair, setting):
    found = pair.pushed(everything(setting, QUERIES))
    assert all(each.rows for each in found[::4])


@pytest.mark.parametrize("setting", ["client_encoding = LATIN1", "DateStyle = German", "extra_float_digits = -5"])
def test_writes_keep_every_value(pair, setting):
    def scenario(url):
        with connect(url) as connection:
            connection.execute(f"SET {setting}")
            connection.execute("CREATE TEMP TABLE kept AS SELECT * FROM sale WHERE id > %s ORDER BY id", [9])
            connection.execute("INSERT INTO kept SELECT * FROM sale WHERE note <> %s", ["café"])
            connection.execute("RESET ALL")
            return answer(connection, "TABLE kept ORDER BY id")

    assert len(pair.pushed(scenario).rows) > 300


@pytest.mark.parametrize("binary", [False, True])
def test_parameters_are_read_in_the_clients_encoding(pair, binary):
    def scenario(url):
        with connect(url, client_encoding="LATIN9") as connection:
            sql = f"SELECT note || '€', count(*) FROM sale WHERE note = %{'b' if binary else 't'} GROUP BY 1"
            return connection.execute(sql, ["café"]).fetchall()

    assert pair.pushed(scenario) == [("café€", 42)]


def test_characters_that_the_client_lacks(pair):
    view = "CREATE TEMP VIEW far AS SELECT id, note AS 注, note || '京' AS more FROM sale WHERE note <> '東京'"
    queries = (
        "SELECT DISTINCT note FROM sale",
        "SELECT count(*), md5(max(more)) FROM far",
        "SELECT count(*) FROM sale WHERE note = U&'\\6771\\4EAC' OR md5(note) = chr(26481)",
        "SELECT count(*) FROM sale",
    )

    def scenario(url):
        with connect(url) as connection:
            connection.execute(view)
            connection.execute("SET client_encoding = LATIN1")
            found = [outcome(connection, sql) for sql in queries]
            with connection.transaction():
                found += [outcome(connection, sql) for sql in queries[1:]]
            with connection.pipeline():
                cursors = [connection.execute(sql) for sql in ("SELECT 1", *queries[1:])]
            return found, [cursor.fetchall() for cursor in cursors]

    assert pair.same(scenario)[0][0] == ("22P05", "IDLE")


@pytest.mark.parametrize("encoding", ["SJIS", "EUC_JP", "GB18030", "BIG5"])
def test_multibyte_encodings_are_left_to_postgres(pair, encoding):
    sql = "SELECT note, count(*) AS 表 FROM sale WHERE note = '東京' GROUP BY 1"
    assert pair.same(everything(f"client_encoding = {encoding}", [sql]))[0].rows
    with connect(pair.moor.url, client_encoding=encoding) as connection:
        assert level(connection, sql) == "table-scan"


@pytest.mark.parametrize("encoding", ["EUC_TW", "KOI8U"])
def test_encodings_that_python_calls_otherwise_or_lacks(pair, cluster, encoding):
    def scenario(url):
        return output(cluster.bin / "psql", "-Xc", "SELECT max(id) FROM sale", url, env={"PGCLIENTENCODING": encoding})

    assert b"300" in pair.same(scenario)


def test_null_survives_array_nulls_off(pair):
    sql = "SELECT md5(note), avg(id) FROM sale GROUP BY note ORDER BY 1"
    for encoding in ("UTF8", "LATIN1"):
        pair.same(everything(f"array_nulls = off; SET client_encoding = {encoding}", [sql]))


def test_python_and_postgres_agree_on_every_byte(pg):
    pg.execute(
        "CREATE FUNCTION pg_temp.decoded(n int, encoding name) RETURNS text LANGUAGE plpgsql AS $$ BEGIN"
        " RETURN convert_from(set_byte('0', 0, n), encoding);"
        " EXCEPTION WHEN untranslatable_character THEN RETURN ''; END $$"
    )
    for encoding, codec in SINGLE_BYTE.items():
        found = pg.execute("SELECT pg_temp.decoded(n, %s) FROM generate_series(1, 255) n", [encoding]).fetchall()
        assert found == [(bytes([n]).decode(codec, "ignore"),) for n in range(1, 256)], encoding


def test_a_latin1_database_is_told_why_it_cannot_read(pair, cluster, start_moor):
    name = fresh_name("latin")
    with connect(cluster.url) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")
    with connect(start_moor(urlsplit(cluster.url)._replace(path=name).geturl()).url) as connection:
        assert connection.execute("SELECT 'é'").fetchone() == ("é",)
        with pytest.raises(psycopg.Error, match="database whose encoding is LATIN1"):
            connection.execute(f"ATTACH TABLE sale '{pair.parquet}'")
            connection.execute("SELECT count(*) FROM sale WHERE note = 'café'")


def test_names_are_recognised_in_the_clients_encoding(pair):
    with connect(pair.moor.url) as admin, connect(pair.moor.url, client_encoding="LATIN1") as connection:
        admin.execute("CREATE ALIAS vérité FOR sale")
        try:
            assert connection.execute("SELECT count(*) FROM vérité").fetchone() == (300,)
        finally:
            admin.execute("DROP ALIAS vérité")
