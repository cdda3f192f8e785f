"""One primary with attached tables, from which the tests make their standbys."""

from contextlib import ExitStack

import psycopg
import pytest
from support.lake import write
from support.replicas import Node
from support.servers import Moor, fresh_name, with_login

ROWS = 3000
# `sale_twin` has the rows of the attached `sale`. pgmoor's role is no superuser.
SETUP = f"""
CREATE ROLE moor LOGIN CREATEROLE PASSWORD 'pw'; GRANT CREATE ON DATABASE postgres TO moor;
CREATE EXTENSION postgres_fdw; GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO moor;
GRANT pg_read_all_data TO moor; GRANT ALL ON SCHEMA public TO moor WITH GRANT OPTION;
CREATE TABLE sale_twin AS SELECT n::int8 AS id, n::int8 % 50 AS shop, 'n' || n % 7 AS note
  FROM generate_series(0, {ROWS - 1}) n;
CREATE TABLE shop (id int8 PRIMARY KEY, city text, stock int8, padding char(900) DEFAULT '');
INSERT INTO shop SELECT n, 'city ' || n % 5, 100 FROM generate_series(0, 1499) n;
CREATE FUNCTION shout(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN $1 || '!'; END $$;
"""


@pytest.fixture(scope="package")
def primary(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("primary") / "postgres")
    with ExitStack() as stack:
        stack.callback(node.stop)
        node.sql(SETUP)
        node.moor = Moor(tmp_path_factory.mktemp("moor"), with_login(node.url, "moor", "pw"))
        stack.callback(node.moor.stop)
        numbers = range(ROWS)
        columns = {"id": numbers, "shop": [n % 50 for n in numbers], "note": [f"n{n % 7}" for n in numbers]}
        path = write(tmp_path_factory.mktemp("lake") / "sale.parquet", columns)
        with psycopg.connect(node.moor.url_for("postgres", (node.folder / "password").read_text())) as db:
            db.execute(f"ATTACH TABLE sale '{path}'")
        yield node


@pytest.fixture
def replicate(tmp_path):
    with ExitStack() as stack:

        def start(source, **address):
            node = Node(tmp_path / fresh_name("node"), source, **address)
            stack.callback(node.stop)
            return node

        yield start


@pytest.fixture
def connect(primary):
    """Connects to a gateway or a server as the superuser."""
    with ExitStack() as stack:

        def open_one(server):
            url = with_login(server.url, "postgres", (primary.folder / "password").read_text())
            return stack.enter_context(psycopg.connect(url.partition("?")[0], autocommit=True, prepare_threshold=None))

        yield open_one
