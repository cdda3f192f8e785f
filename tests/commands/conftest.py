import pytest
from support.formats.databend import Source


@pytest.fixture
def source(s3):
    s3.reset()
    return lambda name: Source(s3, name)
