import pytest
from support.oracle import LEVELS


@pytest.fixture
def rows(db):
    """A query's rows, which must be the same with and without pushdown."""

    def run(sql, params=None):
        found = []
        for level in (LEVELS[0], LEVELS[-1]):
            db.execute(f"SET pgmoor.pushdown = {level}")
            found.append(sorted(db.execute(sql, params).fetchall(), key=repr))
        assert found[0] == found[1]
        return found[0]

    return run
