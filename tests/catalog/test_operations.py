"""With pgmoor's rights a caller gets only approved operations, on pgmoor's own objects."""

import asyncio
import subprocess

import psycopg
import pytest
from psycopg import errors
from support.commands import Harness
from support.servers import fresh_name, with_login

from pgmoor.catalog import foreign_tables, operations
from pgmoor.catalog.foreign_tables import TableName
from pgmoor.catalog.install import install
from pgmoor.commands.base import CommandContext
from pgmoor.commands.session import perform
from pgmoor.errors import SqlError
from pgmoor.query.remote import ColumnRef

PERFORM = "SELECT pgmoor.perform($1)"
OFF, ON = (operations.encode([operations.operation("alias", "enable", enabled=each)]) for each in (False, True))


@pytest.fixture(scope="module")
def harness(cluster):
    with Harness(cluster.create_database()) as opened:
        yield opened


def is_refused(user, request):
    with pytest.raises(errors.InsufficientPrivilege), user.connection.transaction():
        user.sql(PERFORM, request)
    return True


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_an_approval_serves_one_request_in_one_transaction_for_a_moment(harness, level):
    user, other = harness.user(), harness.user()

    async def check():
        with user.connection.transaction(force_rollback=True):
            user.sql(f"SET TRANSACTION ISOLATION LEVEL {level}")
            [(stamp,)] = user.sql("SELECT pgmoor.transaction_stamp()")
            assert is_refused(user, OFF) and is_refused(user, OFF)
            async with operations.approved(harness.catalog.service, stamp, OFF):
                user.sql(PERFORM, OFF)
                assert user.sql("SELECT val FROM sys.options") == [("false",)]
                assert is_refused(user, ON) and is_refused(other, OFF)
            assert is_refused(user, OFF)
        async with operations.approved(harness.catalog.service, stamp, OFF):
            assert is_refused(user, OFF)

    harness.wait(check())


def test_no_other_role_can_approve_or_apply(harness):
    user = harness.user("pg_read_all_data", "pg_write_all_data", "pgmoor_admin")
    for statement in ("INSERT INTO pgmoor.approvals VALUES ('x')", f"CALL pgmoor.apply('{OFF}')"):
        with pytest.raises(errors.InsufficientPrivilege):
            user.sql(statement)
    with pytest.raises(errors.NotNullViolation):
        user.sql(PERFORM, None)


def test_a_dump_holds_no_approval(cluster, harness, sales):
    harness.admin.command(f"ATTACH TABLE {fresh_name('t')} '{sales}'")
    command = [cluster.bin / "pg_dump", "--inserts", "-t", "pgmoor.approvals", "-t", "pgmoor.installation", harness.url]
    rows = [line for line in subprocess.check_output(command, text=True).splitlines() if line.startswith("INSERT")]
    assert rows == ["INSERT INTO pgmoor.installation VALUES (3);"]


def test_an_approved_operation_reaches_only_links_and_takes_no_sql(harness):
    def refusal(step):
        with pytest.raises(SqlError) as caught, harness.admin.connection.transaction():
            harness.wait(perform(CommandContext(harness.admin, harness.catalog), step))
        return caught.value.sqlstate

    harness.admin.sql("CREATE TABLE own (); CREATE DOMAIN checked AS int")
    for table in (TableName("public", "own"), TableName("pgmoor", "answers")):
        for verb in ("grant", "drop", "lock", "rename"):
            assert refusal(foreign_tables.change(table, verb, role="public", new_name="taken")) == "42809"
    [(domain,)] = harness.admin.sql("SELECT 'checked'::regtype::oid")
    table = TableName("public", 'x"; DROP TABLE own; --')
    assert refusal(foreign_tables.create(table, 1, {"a": ColumnRef(1, "a", domain, -1, 0)})) == "0A000"
    assert refusal(foreign_tables.change(table, "DROP TABLE own")) == "20000"

    with harness.admin.connection.transaction(force_rollback=True):
        step = foreign_tables.create(table, 1, {table.name: ColumnRef(1, "a'", 23, -1, 0)})
        harness.wait(perform(CommandContext(harness.admin, harness.catalog), step))
        assert harness.admin.columns(table.sql) == [(table.name, "integer")]
        assert harness.admin.has("own")


def test_default_privileges_give_no_way_to_hang_code_on_pgmoors_tables(cluster):
    url, role = cluster.create_database(), fresh_name("application")
    trigger = "CREATE TRIGGER t BEFORE UPDATE ON pgmoor.sources EXECUTE FUNCTION suppress_redundant_updates_trigger()"
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'")
        for kind in ("TABLES", "SCHEMAS", "SEQUENCES"):
            admin.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {role}")
        asyncio.run(install(url))
        with psycopg.connect(with_login(url, role, "pw"), autocommit=True) as user:
            for statement in (trigger, "TRUNCATE pgmoor.secrets", "CREATE DOMAIN pgmoor.mine AS int"):
                with pytest.raises(errors.InsufficientPrivilege):
                    user.execute(statement)
            admin.execute(f"GRANT TRIGGER ON pgmoor.sources TO {role}")  # as a restore would
            user.execute(trigger)
        asyncio.run(install(url))
        assert admin.execute("SELECT FROM pg_trigger").fetchall() == []
