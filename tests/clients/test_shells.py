"""psql and pgcli."""

import re
import signal
import subprocess

from support.drivers import connect, with_psql
from support.programs import VENV, installed, output
from support.servers import wait_until

SCRIPT = r"""
\set least 7
\set note café
SELECT city, sum(amount), avg(amount) FROM sale JOIN shop ON shop.id = shop
WHERE sale.id > :least AND note = :'note' GROUP BY 1 ORDER BY 1;
SELECT * FROM sale \gdesc
SELECT max(day) AS latest FROM sale \gset
\copy (SELECT * FROM sale WHERE id > 290 ORDER BY id) TO STDOUT CSV HEADER
PREPARE one (int) AS SELECT * FROM sale WHERE id = $1;
EXECUTE one (:least);
\set FETCH_COUNT 4
SELECT * FROM sale WHERE day > :'latest'::date - 10 ORDER BY id;
SELECT nothing FROM sale;
"""
ENDLESS = "SELECT count(*) FROM sale a, sale b, sale c, sale d, sale e WHERE a.id + b.id + c.id + d.id > e.id"


def test_psql_queries(pair, cluster):
    printed, errors, _ = pair.pushed(with_psql(cluster, SCRIPT))
    assert "Zürich" in printed and errors.count("ERROR") == 1


def test_psql_describes(pair, cluster):
    def columns(url):
        described = output(cluster.bin / "psql", "-XAt", "-c", r"\d sale", url).decode()
        return [line.split("|")[:5] for line in described.splitlines()]

    assert pair.same(columns)[2][:2] == ["amount", "numeric(10,2)"]
    assert b"public|sale|foreign table" in output(cluster.bin / "psql", "-XAt", "-c", r"\d+", pair.moor.url)


def test_psql_copies_to_a_file_and_back(pair, cluster, tmp_path):
    script = rf"""
\copy (TABLE sale) TO '{tmp_path}/sale.bin' BINARY
CREATE TEMP TABLE back (LIKE sale);
\copy back FROM '{tmp_path}/sale.bin' BINARY
SELECT count(*) FROM (TABLE back INTERSECT TABLE sale) same;
"""
    printed, errors, _ = pair.same(with_psql(cluster, script))
    assert re.findall(r"\d+", printed)[:3] == ["300"] * 3 and not errors


def test_psql_ctrl_c(pair, cluster):
    with (
        connect(pair.moor.direct_url) as watcher,
        subprocess.Popen([cluster.bin / "psql", "-Xc", ENDLESS, pair.moor.url], stderr=subprocess.PIPE) as psql,
    ):

        def running():
            return watcher.execute("SELECT level FROM pgmoor.live_queries").fetchall()

        try:
            assert wait_until(running) == [("full",)]
            psql.send_signal(signal.SIGINT)
            assert b"canceling statement due to user request" in psql.communicate(timeout=10)[1]
        finally:
            psql.kill()
        wait_until(lambda: not running())


def test_pgcli(pair, tmp_path):
    pgcli = installed(VENV / "tools/bin/pgcli")
    (tmp_path / "config").write_text(
        "[main]\nkeyring = False\ntiming = False\nless_chatty = True\nenable_pager = False\n"
        "[named queries]\ntotals = 'SELECT shop, avg(amount) FROM sale WHERE id > $1 GROUP BY 1 ORDER BY 1'\n"
    )

    def scenario(url):
        home = {"HOME": tmp_path, "XDG_CONFIG_HOME": tmp_path}
        commands = ["-c", r"\n totals 7", "-c", "SELECT * FROM sale WHERE id < 9 ORDER BY id"]
        return output(pgcli, "--pgclirc", tmp_path / "config", *commands, url, env=home).decode()

    assert "café" in pair.pushed(scenario)
