import os
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import psycopg
import pytest
from support.levels import RecordedLevels, observing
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


@pytest.fixture(scope="module")
def recorded_levels(request, cluster):
    recording = bool(os.environ.get("PGMOOR_RECORD_LEVELS"))
    levels = RecordedLevels(CASES / "levels" / f"{request.path.stem}.txt", cluster.major, recording)
    yield levels
    if recording:
        levels.save()


@pytest.fixture(scope="module")
def admin_of():
    """Gives a superuser's connection to a server's database."""
    with ExitStack() as stack:
        yield cache(lambda moor: stack.enter_context(psycopg.connect(moor.direct_url, autocommit=True)))


@pytest.fixture(autouse=True)
def no_drop_in_level(request, monkeypatch, recorded_levels, admin_of):
    """Falling back to a lower level gives the right answer too, so each statement that Twins checks has a record."""
    required = "PGMOOR_FUZZ" not in os.environ  # which brings in other seeds' statements

    def watching(twins, sql):
        return observing(
            admin_of(twins.moor), partial(recorded_levels.check, request.node.name, sql, required=required)
        )

    monkeypatch.setattr(Twins, "watching", watching)
