from contextlib import ExitStack
from decimal import Decimal

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.servers import fresh_name


@pytest.fixture
def sales(tmp_path):
    columns = {
        "Id": pa.array([1, 2, 3], pa.int32()),
        "note": ["a", "B", None],
        "price": pa.array([Decimal("0.05"), Decimal("12.30"), None], pa.decimal128(6, 2)),
        "place": [{"x": 1, "y": "p"}, None, {"x": None, "y": "q"}],
        "tags": [["u", None], [], None],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "sales.parquet")
    return path


@pytest.fixture
def create(db, sales):
    def run(columns="", name="ft", options=f"location '{sales}', format 'parquet'"):
        return db.execute(f"CREATE FOREIGN TABLE {name} ({columns}) SERVER aurora_analytics_server OPTIONS ({options})")

    return run


@pytest.fixture
def login(moor, db, schema):
    """Connects as a new role with these memberships."""
    with ExitStack() as stack:

        def connect(memberships=""):
            role = fresh_name("role")
            db.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw' {memberships}; GRANT ALL ON SCHEMA {schema} TO {role}")
            url = moor.url_for(role, "pw")
            return stack.enter_context(psycopg.connect(url, autocommit=True, options=f"-c search_path={schema}"))

        yield connect
