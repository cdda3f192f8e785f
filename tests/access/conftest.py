from contextlib import ExitStack

import psycopg
import pytest
from support.oracle import Twins, explain
from support.servers import fresh_name, wait_until

SCRIPT = """
CREATE TABLE sale AS SELECT n AS id, n % 40 AS shop, n % 7 AS amount, 'hush' || n AS card
FROM generate_series(1, 1200) n;
CREATE TABLE member AS SELECT n AS shop FROM generate_series(1, 3) n;
CREATE TABLE shop WITH (autovacuum_enabled = off) AS
SELECT n AS id, n % 3 AS region, 'rent' || n AS rent FROM generate_series(0, 59) n;
CREATE TABLE doc AS SELECT n AS id, n % 40 AS shop, n % 2 AS level FROM generate_series(1, 60000) n;
CREATE INDEX ON doc (id);
ANALYZE shop, doc;
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 * 2; END';
CREATE FUNCTION mask(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN left($1, 1); END';
CREATE FUNCTION tell(anyelement) RETURNS bool COST 0.001 LANGUAGE plpgsql
AS 'BEGIN RAISE NOTICE ''saw %'', $1; RETURN true; END';
CREATE FUNCTION total() RETURNS bigint STABLE SECURITY DEFINER SET search_path FROM CURRENT LANGUAGE sql
AS 'SELECT sum(amount) FROM sale';
"""
HOT = "SELECT region, sum(amount) FROM sale s JOIN shop p ON p.id = s.shop GROUP BY 1"


class Stage:
    """A new role, its group and another role, logged in to both twins. SQL calls them {me}, {group} and {other}."""

    def __init__(self, moor, twins, stack):
        self.twins = twins
        self.names = {kind: fresh_name(kind) for kind in ("me", "group", "other")}
        twins.plain.execute(
            "CREATE ROLE {me} LOGIN PASSWORD 'pw'; CREATE ROLE {group} ROLE {me}; CREATE ROLE {other}".format(
                **self.names
            )
        )
        self.both("GRANT USAGE ON SCHEMA {schema} TO {group}, {other}")
        self.notices = {}

        def connect(url, schema):
            login = {"user": self.names["me"], "password": "pw", "options": f"-c search_path={schema}"}
            connection = stack.enter_context(psycopg.connect(url, autocommit=True, **login))
            heard = self.notices[connection] = []
            connection.add_notice_handler(lambda notice: heard.append((notice.message_primary, notice.message_detail)))
            return connection

        self.plain, self.moored = map(connect, (moor.direct_url, moor.url), twins.schemas)

    def sql(self, text, schema=None):
        return text.format(schema=schema or self.twins.schemas[1], **self.names)

    def both(self, text):
        for admin, schema in zip((self.twins.plain, self.twins.moored), self.twins.schemas, strict=True):
            admin.execute(self.sql(text, schema))


@pytest.fixture(scope="package")
def twins(moor, tmp_path_factory):
    with Twins(moor, tmp_path_factory.mktemp("access"), SCRIPT, ["sale", "member"]) as made:
        yield made
        made.direct.execute(f"DROP SCHEMA {', '.join(made.schemas)} CASCADE")


@pytest.fixture
def heat(twins):
    """Has the administrator's queries copy the columns of sale and shop."""

    def is_hot():
        if explain(twins.moored, HOT).count("Source: cached columns") == 2:
            return True
        explain(twins.moored, HOT)
        twins.direct.execute("SELECT pg_sleep(0.45)")

    return lambda: wait_until(is_hot)


@pytest.fixture
def stage(moor, twins):
    with ExitStack() as stack:
        made = Stage(moor, twins, stack)
        yield made
    made.both(
        "DROP VIEW IF EXISTS v, w CASCADE; DROP POLICY IF EXISTS p ON doc; DROP POLICY IF EXISTS p ON shop;"
        "ALTER TABLE doc DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY, OWNER TO CURRENT_USER;"
        "ALTER TABLE shop DISABLE ROW LEVEL SECURITY; GRANT EXECUTE ON FUNCTION twice, total, abs(int) TO PUBLIC"
    )
    twins.plain.execute(made.sql("DROP OWNED BY {me}, {group}, {other} CASCADE; DROP ROLE {me}, {group}, {other}"))
