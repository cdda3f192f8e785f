from contextlib import ExitStack

import psycopg
import pytest
from support.commands import Harness
from support.databend import Source
from support.lake import write
from support.servers import fresh_name


@pytest.fixture
def harness(cluster):
    with Harness(cluster.create_database()) as opened:
        yield opened


@pytest.fixture
def sales(tmp_path):
    return write(tmp_path / "sales.parquet", {"Id": [1, 2], "note": ["a", "b"]})


@pytest.fixture
def source(s3):
    s3.reset()
    return lambda name: Source(s3, name)


@pytest.fixture
def login(moor, db, schema):
    """Connects as a new role with these memberships, which may create tables in `schema`."""
    with ExitStack() as stack:

        def connect(*memberships):
            role = fresh_name("role")
            db.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'; GRANT ALL ON SCHEMA {schema} TO {role}")
            for membership in memberships:
                db.execute(f"GRANT {membership} TO {role}")
            url = moor.url_for(role, "pw")
            return stack.enter_context(psycopg.connect(url, autocommit=True, options=f"-c search_path={schema}"))

        yield connect
