import io
import json
import signal
import subprocess
import sys
from decimal import Decimal

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.running import PGMOOR, pgmoor
from support.servers import wait_until

from pgmoor.cli.arguments import parser
from pgmoor.cli.formats import as_csv
from pgmoor.server.settings import OPTIONS


@pytest.fixture
def sql(plain_url):
    return lambda *arguments, **options: pgmoor("sql", "--url", plain_url, *arguments, **options)


def test_table(sql):
    done = sql("CREATE TEMP TABLE t (); SELECT * FROM (VALUES (1.50, '日本'), (NULL, E'a\\nb\\x1b')) v(amount, w)")
    assert done.stdout.splitlines() == [
        "CREATE TABLE",
        " amount | w",
        "--------+-------",
        "   1.50 | 日本",
        "        | a",
        "        | b\\x1B",
        "(2 rows)",
    ]


def test_csv_is_what_copy_writes(plain_url):
    field = st.none() | st.text('a,"\n\r\\. é', max_size=3)
    with psycopg.connect(plain_url) as connection:

        @given(st.lists(st.tuples(field, field).filter(lambda row: "\\." not in row), min_size=1))
        def check(rows):
            query = "COPY (SELECT * FROM unnest(%s::text[], %s::text[]) v(a, b)) TO STDOUT (FORMAT csv, HEADER)"
            with connection.cursor().copy(query, [list(column) for column in zip(*rows, strict=True)]) as copy:
                assert "".join(as_csv(["a", "b"], [25, 25], [rows, []])) == b"".join(copy).decode()

        check()


def test_json_keeps_digits_and_is_valid(sql):
    query = """SELECT 0.12345678901234567890 AS "100%", 'NaN'::float8 f, true b, '{"a": [1]}'::json j, NULL z"""
    rows = json.loads(sql("--format", "json", query).stdout, parse_float=Decimal)
    assert rows == [{"100%": Decimal("0.12345678901234567890"), "f": "NaN", "b": True, "j": {"a": [1]}, "z": None}]
    assert json.loads(sql("--format", "json", "SELECT 1 WHERE false").stdout) == []


def test_results_of_many_chunks(sql):
    query = "SELECT generate_series(1, 25000) AS n"
    assert json.loads(sql("--format", "json", query).stdout) == [{"n": n} for n in range(1, 25001)]
    assert sql("--format", "csv", query).stdout.split() == ["n", *map(str, range(1, 25001))]


def test_an_endless_result_streams_until_the_reader_leaves(plain_url):
    command = [*PGMOOR, "sql", "--url", plain_url, "--format", "csv", "SELECT generate_series(1, 1e15) AS n"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(4) == b"n\n1\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 128 + signal.SIGPIPE)


def test_a_script_shows_notices_and_stops_at_its_first_error(sql, tmp_path):
    script = "DO $$ BEGIN RAISE NOTICE 'a; b'; END $$;\nSELECT 1 AS n;\nSELECT  lenght('x');\nSELECT 2"
    (tmp_path / "s.sql").write_text(script)
    for done in sql("--format=csv", "-f", tmp_path / "s.sql", status=1), sql("--format=csv", input=script, status=1):
        assert done.stdout == "n\n1\n"
        assert done.stderr.startswith(
            "NOTICE:  a; b\nERROR:  function lenght(unknown) does not exist (SQLSTATE 42883)\n"
            "LINE 3: SELECT  lenght('x');\n                ^\nHINT:  "
        )


def test_copy_in_and_out(sql):
    done = sql("CREATE TEMP TABLE t (n int); COPY t FROM STDIN; COPY t TO STDOUT", input="1\n2\n")
    assert done.stdout == "CREATE TABLE\nCOPY 2\n1\n2\n"


def test_unreadable_scripts(sql, tmp_path):
    assert "No such file" in sql("-f", tmp_path / "absent", status=1).stderr
    (tmp_path / "latin").write_bytes(b"SELECT '\xe9'")
    assert "not UTF-8" in sql("-f", tmp_path / "latin", status=1).stderr


def test_ctrl_c_cancels_on_the_server(plain_url, pg):
    def running():
        return pg.execute("SELECT FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(61)'").rowcount

    with subprocess.Popen([*PGMOOR, "sql", "--url", plain_url, "SELECT pg_sleep(61)"]) as process:
        wait_until(running)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 128 + signal.SIGINT
    wait_until(lambda: not running())


def test_sql_imports_nothing_heavy(plain_url):
    script = "import sys, pgmoor.cli; pgmoor.cli.main(sys.argv[1:]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, "sql", "--url", plain_url, "SELECT 1"], text=True)
    assert {"pyarrow", "numpy", "duckdb", "prompt_toolkit"}.isdisjoint(loaded.split())


def test_sizes_and_ports(monkeypatch):
    assert (OPTIONS["memory_limit"].parse("512MB"), OPTIONS["memory_limit"].parse("1.5 GiB")) == (512 << 20, 3 << 29)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    for flag in "--memory-limit=4", "--memory-limit=0GB", "--port=70000", "--scan-port=-1":
        with pytest.raises(SystemExit):
            parser().parse_args(["serve", flag])
        assert flag.partition("=")[0] in sys.stderr.getvalue().splitlines()[-1]
