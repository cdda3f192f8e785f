"""A `WireSession` is one autocommit connection to a gateway, found by URL or through a home folder.

Statements go through psycopg's libpq layer, because its cursors choose the protocol by themselves, hold a whole
result before showing any of it, and give no turn to a progress display.
"""

import os
import selectors
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Final

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from pgmoor.errors import SqlError, SqlState
from pgmoor.server.home import Home
from pgmoor.server.lease import Lease
from pgmoor.sql.lexer import tokenize

Target = str | os.PathLike[str]

_TICK_SECONDS: Final = 0.1
_CHUNK_ROWS: Final = 10_000
_COPY_BYTES: Final = 1 << 16
_WORKING_FOLDER: Final = "SELECT pg_catalog.set_config('pgmoor.working_folder', $1, false)"  # for relative paths


class WireSession:
    def __init__(self, target: Target, options: str = "") -> None:
        self.on_wait: Callable[[], None] = lambda: None  # called several times a second while a statement runs
        with ExitStack() as stack:
            if isinstance(target, str) and (not target or "://" in target):
                self.url = target
            else:
                lease = Lease(Home(Path(target)))
                stack.callback(lease.release)
                self.url = lease.server.url
            self.connection = _connect(self.url, options)
            stack.callback(self.connection.close)
            self._cleanup = stack.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def setting(self, name: str) -> str:
        """Return one of the settings that the server reports whenever they change."""
        with _as_sql_errors():
            return self.connection.info.parameter_status(name) or ""

    @property
    def standard_strings(self) -> bool:
        return self.setting("standard_conforming_strings") != "off"

    def execute(
        self,
        statement: str,
        values: Sequence[object] | None = None,
        chunked: bool = False,
        copy_source: BinaryIO | None = None,
        copy_sink: BinaryIO | None = None,
    ) -> Generator[PGresult, None, None]:
        """Run one statement, by the extended protocol if there are `values`, even none.

        Yield its result, in pieces if `chunked`. Ctrl-C, or closing the iterator early, cancels the statement.
        """
        with _as_sql_errors():
            try:
                if any(token.key == "attach" for token in islice(tokenize(statement), 1)):
                    self._send(_WORKING_FOLDER, [os.getcwd()])
                    list(self._results(None, None))
                self._send(statement, values)
                if chunked:
                    self.connection.pgconn.set_chunked_rows_mode(_CHUNK_ROWS)
                yield from self._results(copy_source, copy_sink)
            except BaseException:
                self._abandon()
                raise

    def _send(self, statement: str, values: Sequence[object] | None) -> None:
        pgconn = self.connection.pgconn
        if "\0" in statement:  # libpq would run the text before it
            raise SqlError(SqlState.CHARACTER_NOT_IN_REPERTOIRE, "the statement holds a NUL character", "Remove it.")
        command = statement.encode(self.connection.info.encoding, "surrogateescape")
        if values is None:
            pgconn.send_query(command)
        else:
            dumper = Transformer(self.connection)
            dumped = dumper.dump_sequence(values, [PyFormat.AUTO] * len(values))
            pgconn.send_query_params(command, dumped, dumper.types, dumper.formats)

    def _results(self, copy_source: BinaryIO | None, copy_sink: BinaryIO | None) -> Iterator[PGresult]:
        error = None
        while result := self._next_result(error):
            if result.status == ExecStatus.FATAL_ERROR:
                error = error or _server_error(result)
            elif result.status == ExecStatus.COPY_IN:
                self._copy_in(copy_source)
            elif result.status == ExecStatus.COPY_OUT:
                self._copy_out(copy_sink)
                if copy_sink is None:
                    hint = "Run the query itself, or use psycopg with db.url."
                    error = SqlError(SqlState.FEATURE_NOT_SUPPORTED, "COPY TO STDOUT has nowhere to write", hint)
            else:
                yield result
        if error:
            raise error

    def _next_result(self, error: SqlError | None) -> PGresult | None:
        pgconn = self.connection.pgconn
        try:
            self._flush()
            while pgconn.is_busy():
                self._wait(selectors.EVENT_READ)
        except psycopg.OperationalError:
            if error:  # the server said why it was hanging up
                raise error from None
            raise
        return pgconn.get_result()

    def _copy_in(self, source: BinaryIO | None) -> None:
        pgconn = self.connection.pgconn
        while source and (block := source.read(_COPY_BYTES)):
            pgconn.put_copy_data(block)
            self._flush()
        pgconn.put_copy_end(None if source else b'no data here; pipe it to: pgmoor sql "COPY ... FROM STDIN"')

    def _copy_out(self, sink: BinaryIO | None) -> None:
        while (row := self.connection.pgconn.get_copy_data(1))[0] >= 0:
            if not row[0]:
                self._wait(selectors.EVENT_READ)
            elif sink:
                sink.write(row[1])

    def _flush(self) -> None:
        while self.connection.pgconn.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)

    def _wait(self, events: int) -> None:
        with selectors.PollSelector() as selector:
            selector.register(self.connection.pgconn.socket, events)
            selector.select(_TICK_SECONDS)
        self.connection.pgconn.consume_input()
        self.on_wait()

    def _abandon(self) -> None:
        """Cancel whatever still runs and read to its end. A second Ctrl-C gives up the connection instead."""
        if self.connection.pgconn.transaction_status != TransactionStatus.ACTIVE:
            return
        try:
            with suppress(SqlError, psycopg.Error):
                self.connection.cancel_safe(timeout=10)
                for _ in self._results(None, None):
                    pass
        finally:
            if self.connection.pgconn.transaction_status == TransactionStatus.ACTIVE:
                self.connection.close()


def _connect(url: str, options: str) -> psycopg.Connection:
    try:
        given = conninfo_to_dict(url) if url.startswith(("postgresql://", "postgres://")) else None
    except psycopg.ProgrammingError:  # its message quotes the password
        given = None
    if given is None:
        hint = "Give a home folder, or postgresql://user:password@host:port/database."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "not a valid connection URL", hint)
    try:
        return psycopg.connect(
            url,
            autocommit=True,
            client_encoding="UTF8",
            fallback_application_name="pgmoor",
            options=f"{given.get('options', os.environ.get('PGOPTIONS', ''))} {options}".strip(),
        )
    except psycopg.Error as error:
        hint = "Check the URL, and that `pgmoor serve` is running there."
        raise SqlError(SqlState.SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION, str(error).strip(), hint) from None


def _server_error(result: PGresult) -> SqlError:
    def field(name: DiagnosticField) -> str | None:
        value = result.error_field(name)
        return value.decode(errors="replace") if value else None

    sqlstate = field(DiagnosticField.SQLSTATE) or SqlState.CONNECTION_FAILURE
    message = field(DiagnosticField.MESSAGE_PRIMARY) or result.get_error_message()
    hint = field(DiagnosticField.MESSAGE_HINT)
    position = field(DiagnosticField.STATEMENT_POSITION)
    return SqlError(sqlstate, message, hint, field(DiagnosticField.MESSAGE_DETAIL), int(position) if position else None)


@contextmanager
def _as_sql_errors() -> Iterator[None]:
    """Convert psycopg's own complaints. The server's come as results."""
    try:
        yield
    except psycopg.OperationalError as error:
        raise SqlError(SqlState.CONNECTION_FAILURE, str(error).strip(), "Connect again.") from None
    except (psycopg.Error, UnicodeEncodeError) as error:
        hint = "Pass text, numbers, bytes, dates, UUIDs or lists of them; wrap JSON in psycopg.types.json.Jsonb."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, str(error), hint) from None
