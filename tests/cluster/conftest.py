"""These tests skip unless loopback is the only network. test_namespace.py runs them where it is."""

import psycopg
import pytest
from support.servers import Moor

from benchmarks.nodes import is_isolated, running_nodes


@pytest.fixture(scope="session")
def nodes():
    if not is_isolated():
        pytest.skip("runs inside test_namespace.py")
    with running_nodes() as made:
        for _ in range(3):
            made.add()
        yield made


@pytest.fixture(scope="session")
def moor(nodes, cluster, tmp_path_factory):
    """It splits every query, and partitions every join of attached tables."""
    with psycopg.connect(url := cluster.create_database(), autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET pgmoor.distribute = shuffle")
    flags = ["--ray", nodes.address, "--ray-disk", "shared", "--log-level", "debug"]
    server = Moor(tmp_path_factory.mktemp("moor"), url, *flags)
    yield server
    server.stop()
    log = server.log.read_text()  # a fault of the cluster's ends in the right answer too, so only the log shows it
    assert "Traceback" not in log and "could not run this statement" not in log, log
