"""This module holds `pgmoor.connect` and what it returns."""

import threading
from contextlib import closing
from typing import Self

from pgmoor.client import loading
from pgmoor.client.parameters import Parameters, bind
from pgmoor.client.result import Result
from pgmoor.client.session import Target, WireSession
from pgmoor.server.home import default_home
from pgmoor.sql.statements import split


class Database:
    """A `Database` is one session, in autocommit: send BEGIN for a transaction. Threads that share it take turns."""

    def __init__(self, target: Target) -> None:
        self._turn = threading.Lock()
        self._session = WireSession(target, "-c pgmoor.result_format=narrow_arrow")
        loading.register(self._session.connection)
        # Text is parsed in these styles. Naming only the style keeps the database's order of day and month.
        for name, style in ("DateStyle", "ISO"), ("IntervalStyle", "postgres"):
            if self._session.setting(name).partition(",")[0] != style:
                self.sql(f"SET {name} = {style}")

    @property
    def url(self) -> str:
        """Other drivers can use this URL while this connection is open. It holds the password."""
        return self._session.url

    def sql(self, query: str, params: Parameters | None = None) -> Result:
        """Run a statement, or a script one statement at a time, and return the last one's result.

        Placeholders are `$1` or `%s` with a sequence, or `%(name)s` with a mapping.
        """
        with self._turn:
            last = None
            for text, values in bind(split(query, self._session.standard_strings), params):
                with closing(self._session.execute(text, values)) as results:
                    (last,) = results
            return Result(last, self._session.connection)

    def close(self) -> None:
        """Roll back an open transaction, and stop a home folder's server if it was started for nobody else."""
        with self._turn:
            self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(target: Target | None = None) -> Database:
    """Connect to a gateway's URL, or to a home folder, whose server is started if it is not running."""
    return Database(default_home() if target is None else target)
