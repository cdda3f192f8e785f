"""Commands and the catalog with no gateway: a psycopg connection stands in for the user's."""

import asyncio
from contextlib import AsyncExitStack

import psycopg

from pgmoor.catalog import endpoints
from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.pool import sql_errors
from pgmoor.commands import dispatch
from pgmoor.commands.base import CommandContext
from pgmoor.sql.statements import split
from support.servers import fresh_name, with_login


class User:
    def __init__(self, harness, url):
        self.harness = harness
        self.connection = psycopg.connect(url, autocommit=True, cursor_factory=psycopg.RawCursor)
        self.name = self.connection.info.user
        self.pid = self.connection.info.backend_pid
        self.notices = []
        self.notice = self.notices.append

    async def fetch(self, sql, *params):
        with sql_errors():
            result = self.connection.execute(sql, params).pgresult
        values = ([result.get_value(row, column) for column in range(result.nfields)] for row in range(result.ntuples))
        return [tuple(None if value is None else value.decode() for value in row) for row in values]

    def sql(self, text, *params):
        cursor = self.connection.execute(text, params)
        return cursor.fetchall() if cursor.description else None

    def command(self, text):
        """The command's tag; None if the statement would be forwarded."""
        command = dispatch.parse(split(text)[0], self.harness.catalog.names)
        with self.connection.transaction():
            outcome = command and self.harness.wait(command.run(CommandContext(self, self.harness.catalog)))
        return outcome and outcome.tag

    def columns(self, table):
        return self.sql(
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
            " WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            table,
        )

    def has(self, table):
        return self.sql("SELECT to_regclass($1) IS NOT NULL", table)[0][0]


class Harness:
    """An open catalog. Its background work runs only during `wait`."""

    def __init__(self, url, catalog_url=None):
        self.url = url
        self._catalog_url = catalog_url or url
        self._runner = asyncio.Runner()
        self._stack = AsyncExitStack()
        self.wait = self._runner.run

    def __enter__(self):
        try:
            self.catalog = self.wait(self._stack.enter_async_context(Catalog.open(self._catalog_url)))
        except BaseException:
            self._runner.close()
            raise
        self.admin = self.connect(self.url)
        return self

    def __exit__(self, *_):
        self.wait(self._stack.aclose())
        self._runner.close()

    def connect(self, url):
        user = User(self, url)
        self._stack.callback(user.connection.close)
        return user

    def point_at(self, port):
        async def update():
            async with self.catalog.service.connection() as connection:
                await endpoints.update(connection, endpoints.Endpoint("127.0.0.1", str(port), False), first=True)

        self.wait(update())

    def user(self, *memberships):
        """A new role that may create tables in the schema public."""
        role = fresh_name("Some User")
        self.admin.sql(f"""CREATE ROLE "{role}" LOGIN PASSWORD 'secret'; GRANT CREATE ON SCHEMA public TO "{role}" """)
        for membership in memberships:
            self.admin.sql(f'GRANT {membership} TO "{role}"')
        return self.connect(with_login(self.url, role, "secret"))

    def sync(self, name, user=None):
        pid = (user or self.admin).pid
        self.catalog.use_pins(pid, None)
        self.wait(self.catalog.sync(self.catalog.names[name], self.catalog.pins(pid)))
