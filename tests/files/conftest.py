import pytest
from support.formats.text import table


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return table(tmp_path / name, **options)

    return read
