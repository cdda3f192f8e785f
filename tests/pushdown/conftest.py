from pathlib import Path

import pytest
from support.oracle import Twins

CASES = Path(__file__).parent / "cases"


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    """`lk` attached and `lo` local, both full of edge values."""
    with Twins(moor, tmp_path_factory.mktemp("twins"), (CASES / "rows.sql").read_text(), ["lk"]) as made:
        yield made


@pytest.fixture(autouse=True)
def no_internal_errors(moor):
    """A bug in planning falls back to the right answer, so only the log shows it."""
    before = moor.log.stat().st_size
    yield
    assert b"Traceback" not in (logged := moor.log.read_bytes()[before:]), logged.decode()
