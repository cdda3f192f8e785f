import pytest

from pgmoor.storage import cache


@pytest.fixture(autouse=True)
def disk_cache(tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("cache"), cache.configuration()
    cache.configure(folder, 64 << 20)
    yield folder
    cache.configure(*before)


@pytest.fixture
def bucket(s3):
    with s3.isolated() as own:
        yield own
