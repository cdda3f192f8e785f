"""A `Runner` runs a script statement by statement and prints what comes back, for `sql`, `shell` and `demo`."""

import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import BinaryIO, Final

from psycopg.adapt import Transformer
from psycopg.errors import Diagnostic
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from pgmoor.cli.formats import FORMATS, Row
from pgmoor.cli.messages import Progress, describe, point_at, say
from pgmoor.client.loading import column_names, text_rows
from pgmoor.client.session import Target, WireSession
from pgmoor.errors import SqlError
from pgmoor.sql.statements import Statement, split

_ROWS: Final = (ExecStatus.TUPLES_OK, ExecStatus.TUPLES_CHUNK)


class Runner:
    def __init__(self, target: Target, format_name: str) -> None:
        self.format_name = format_name
        self._target = target
        self._progress = Progress()
        self.session = self._connect()

    def reconnect(self) -> None:
        self.session.close()
        self.session = self._connect()

    def close(self) -> None:
        self.session.close()

    def run(self, script: str, copy_source: BinaryIO | None = None) -> None:
        """Run the statements, and stop at the first error."""
        statements = split(script, self.session.standard_strings)
        for statement in statements:
            self._progress.restart()
            try:
                self._print(statement, copy_source)
            except SqlError as error:
                if error.position or len(statements) > 1:
                    error.add_note(point_at(script, statement.start + (error.position or 1) - 1))
                raise
            finally:
                self._progress.stop()

    def fetch(self, query: str) -> list[Row]:
        return [row for result in self.session.execute(query) for row in self._rows(result)]

    def _connect(self) -> WireSession:
        session = WireSession(self._target)
        session.on_wait = self._progress.draw
        session.connection.add_notice_handler(self._show_notice)
        return session

    def _print(self, statement: Statement, copy_source: BinaryIO | None) -> None:
        copies_out = statement.begins("copy") and "stdout" in statement.keys
        sink = None
        if statement.begins("copy"):
            self._progress.stop()
            sink = sys.stdout.buffer
        results = self.session.execute(statement.text, chunked=True, copy_source=copy_source, copy_sink=sink)
        with closing(results):
            first = next(results)
            output: Iterator[str]
            if first.status in _ROWS:
                oids = [first.ftype(index) for index in range(first.nfields)]
                chunks = map(self._rows, chain([first], results))
                output = FORMATS[self.format_name](column_names(first), oids, chunks)
            else:
                list(results)  # a deferred constraint fails after the tag
                shown = self.format_name == "table" and not copies_out
                output = iter([f"{(first.command_status or b'').decode()}\n"] if shown else [])
            on_terminal = sys.stdout.isatty()
            for piece in output:
                if on_terminal:
                    self._progress.stop()
                sys.stdout.write(piece)
        sys.stdout.flush()

    def _rows(self, result: PGresult) -> list[Row]:
        self._progress.rows += result.ntuples
        return list(text_rows(result, Transformer(self.session.connection)))

    def _show_notice(self, notice: Diagnostic) -> None:
        self._progress.clear()
        say(describe(notice.severity or "", notice.message_primary or "", notice.message_detail, notice.message_hint))
