"""Fixtures for every package. PGMOOR_POSTGRES_BIN picks the PostgreSQL that they run."""

import os
import resource
from contextlib import ExitStack, suppress

import psycopg
import pytest
from hypothesis import HealthCheck, settings
from support.commands import Harness
from support.lake import write
from support.rest import running_rest
from support.s3 import Server, running_s3
from support.servers import Cluster, Moor, fresh_name

from pgmoor.server.postgres import private_postgres

MEMORY_LIMIT = 8 << 30  # for each process, servers included: a runaway test fails before the machine does

settings.register_profile(
    "quick", derandomize=True, max_examples=50, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_configure():
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, hard))


@pytest.fixture(scope="session", autouse=True)
def no_cloud_identity():
    """Whatever the machine has, servers under test find no identity, and ask only a mock for one."""
    with Server(lambda *_: (404, [], b"")) as metadata, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
            patch.delenv(name)
        host = metadata.endpoint.removeprefix("http://")
        for name, value in {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_ENDPOINT_URL": metadata.endpoint,
            "AZURE_MSI_ENDPOINT": metadata.endpoint,
            "GCE_METADATA_HOST": host,
            "GCE_METADATA_IP": host,
            "PGMOOR_ALLOW_ENDPOINT": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def rest(tmp_path_factory):
    with running_rest(tmp_path_factory.mktemp("rest")) as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    options = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "128MB", "max_connections": "200"}
    with private_postgres(tmp_path_factory.mktemp("cluster") / "postgres", options) as postgres:
        yield Cluster(postgres)


@pytest.fixture(scope="session")
def plain_url(cluster):
    """A database that pgmoor never touches."""
    return cluster.create_database()


@pytest.fixture
def pg(plain_url):
    with psycopg.connect(plain_url, autocommit=True) as connection:
        yield connection


@pytest.fixture(scope="session")
def moor(cluster, tmp_path_factory):
    server = Moor(tmp_path_factory.mktemp("moor"), cluster.create_database())
    yield server
    server.stop()


@pytest.fixture(scope="session")
def libc_url(cluster):
    """A database in libc's en_US.UTF-8, which is what most installations have."""
    try:
        return cluster.create_database(libc_locale="en_US.UTF-8")
    except psycopg.errors.WrongObjectType:
        pytest.skip("this machine lacks the locale en_US.UTF-8, which .ci/run installs")


@pytest.fixture(scope="session")
def libc_moor(libc_url, tmp_path_factory):
    """Like `moor`, in front of that database."""
    server = Moor(tmp_path_factory.mktemp("moor"), libc_url)
    yield server
    server.stop()


@pytest.fixture
def start_moor(cluster, tmp_path_factory):
    """Starts servers for this test alone, each on a fresh database unless given one."""
    with ExitStack() as servers:

        def start(database_url=None, *flags):
            server = Moor(tmp_path_factory.mktemp("moor"), database_url or cluster.create_database(), *flags)
            servers.callback(server.stop)
            return server

        yield start


@pytest.fixture
def schema(moor):
    """The name of a fresh schema in `moor`'s database."""
    name = fresh_name("schema")
    with psycopg.connect(moor.direct_url, autocommit=True) as admin:
        admin.execute(f"CREATE SCHEMA {name}")
    yield name
    # The server polls the tables that were read lately, so those of finished tests would slow the later ones.
    with psycopg.connect(moor.direct_url, autocommit=True) as admin, suppress(psycopg.errors.LockNotAvailable):
        admin.execute(f"SET lock_timeout = 500; DROP SCHEMA IF EXISTS {name} CASCADE")


def _connect(url, schema):
    return psycopg.connect(url, autocommit=True, options=f"-c search_path={schema},public")


@pytest.fixture
def db(moor, schema):
    """Through the gateway."""
    with _connect(moor.url, schema) as connection:
        yield connection


@pytest.fixture
def direct(moor, schema):
    """To the same database and schema as `db`, around the gateway."""
    with _connect(moor.direct_url, schema) as connection:
        yield connection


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


@pytest.fixture
def harness(cluster):
    with Harness(cluster.create_database()) as opened:
        yield opened


@pytest.fixture
def sales(tmp_path):
    return write(tmp_path / "sales.parquet", {"Id": [1, 2], "note": ["a", "b"]})
