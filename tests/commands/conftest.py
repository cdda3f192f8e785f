import pytest
from support.commands import Harness
from support.lake import write


@pytest.fixture
def harness(cluster):
    with Harness(cluster.create_database()) as opened:
        yield opened


@pytest.fixture
def sales(tmp_path):
    return write(tmp_path / "sales.parquet", {"Id": [1, 2], "note": ["a", "b"]})
