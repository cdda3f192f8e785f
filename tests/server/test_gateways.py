"""Several gateways in front of one database."""

import psycopg
import pytest
from support.oracle import level
from support.servers import wait_until

PORTS = """SELECT string_to_array(option_value, ',') FROM pg_foreign_server, pg_options_to_table(srvoptions)
WHERE option_name = 'port'"""


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_table_scans_survive_the_loss_of_a_gateway(start_moor, sales, ending):
    first = start_moor()
    second = start_moor(first.direct_url)
    urls = first.url, second.url, first.direct_url
    one, two, direct = (psycopg.connect(url, autocommit=True, prepare_threshold=None) for url in urls)
    with one, two, direct:
        two.execute(f"ATTACH TABLE sales '{sales}'")
        wait_until(lambda: level(one, "TABLE sales") == "full")
        one.execute("SET pgmoor.pushdown = scan")
        for connection in (one, two, direct):
            assert connection.execute("SELECT count(note) FROM sales").fetchone() == (2,)
        _, older = direct.execute(PORTS).fetchone()[0]
        getattr(second.process, ending)()  # the newest, whose endpoint has served every scan so far
        second.process.wait()
        for connection in (one, direct):
            assert connection.execute("SELECT count(note) FROM sales").fetchone() == (2,)
        wait_until(lambda: direct.execute(PORTS).fetchone() == ([older],))
