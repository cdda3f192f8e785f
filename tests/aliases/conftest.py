from contextlib import ExitStack

import psycopg
import pytest


@pytest.fixture(autouse=True)
def no_aliases_left(request):
    """Aliases belong to the whole database, which the tests share."""
    moor = request.getfixturevalue("moor") if "moor" in request.fixturenames else None
    yield
    if moor:
        with psycopg.connect(moor.direct_url) as admin:
            admin.execute("TRUNCATE pgmoor.table_aliases, pgmoor.storage_aliases, pgmoor.options")


@pytest.fixture
def login(moor, db, schema):
    """Connects as a new ordinary role."""
    with ExitStack() as connections:

        def connect(suffix):
            role = f"{schema}_{suffix}"
            db.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'p'; GRANT USAGE ON SCHEMA {schema} TO {role}")
            return connections.enter_context(psycopg.connect(moor.url_for(role, "p"), autocommit=True))

        yield connect
