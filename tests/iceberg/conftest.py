import pytest


@pytest.fixture
def catalog(tmp_path):
    """PyIceberg's, in SQLite, with the namespace `sales`."""
    from pyiceberg.catalog.sql import SqlCatalog

    with SqlCatalog("test", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=f"file://{tmp_path}") as catalog:
        catalog.create_namespace("sales")
        yield catalog
