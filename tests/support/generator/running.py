"""Rounds outside the test suite, on servers of their own."""

import logging
import os
import resource
import tempfile
from contextlib import contextmanager
from pathlib import Path

from pgmoor.server.postgres import private_postgres
from support.generator.rounds import Round
from support.servers import Cluster, Moor

_MEMORY_LIMIT = 8 << 30  # for each process
_QUERIES = {"tiny": 250, "medium": 250, "large": 50}


@contextmanager
def servers(libc_locale=None):
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # it warns of time zones that are only an offset
    with tempfile.TemporaryDirectory(prefix="pgmoor-generator-") as name:
        folder = Path(name)
        folder.chmod(0o755)  # under root, PostgreSQL runs as another user
        with private_postgres(folder / "postgres", {"fsync": "off", "full_page_writes": "off"}) as postgres:
            moor = Moor(folder, Cluster(postgres).create_database(libc_locale))
            try:
                yield moor, folder
            finally:
                moor.stop()


def play(moor, folder, seed, tally, size=None, numbers=None):
    """Gives this seed's differences. A round that breaks off counts as one, so that later seeds still run."""
    known = len(tally.differences)
    with tempfile.TemporaryDirectory(dir=folder) as files:
        try:
            with Round(moor, Path(files), seed, tally, size) as playing:
                playing.play(numbers or range(_QUERIES[playing.size]))
        except Exception as error:
            tally.differences.append(f"-- seed {seed} broke off: {error!r}")
    return tally.differences[known:]
