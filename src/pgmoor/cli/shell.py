"""This module is the interactive shell."""

import re
import time
from typing import Final

from prompt_toolkit import PromptSession
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import FileHistory
from psycopg.pq import TransactionStatus

from pgmoor.cli.completion import NameCompleter
from pgmoor.cli.formats import FORMATS
from pgmoor.cli.messages import say, show_error
from pgmoor.cli.runner import Runner
from pgmoor.errors import SqlError
from pgmoor.server.home import Home
from pgmoor.sql.quoting import pg_literal
from pgmoor.sql.statements import split

_HELP: Final = r"""End a statement with a semicolon. Tab completes, Ctrl-R searches the history, Ctrl-C cancels.
  \d [NAME]                list tables, or one table's columns
  \format table|csv|json   choose how rows are printed
  \timing                  turn timing off or on
  \q                       leave (or Ctrl-D)"""
_MARKS: Final[dict[int, str]] = {TransactionStatus.INTRANS: "*", TransactionStatus.INERROR: "!"}
_SECRET: Final = re.compile(r"password|secret|token|credential|_key\b\W*'|://[^/\s]*@|[?&]sig", re.IGNORECASE)
_TABLES_SQL: Final = """
SELECT nspname AS schema, relname AS name,
    CASE relkind WHEN 'f' THEN 'foreign table' WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' ELSE 'table' END
        AS type
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND nspname !~ '^(pg_|pgmoor(_|$)|information_schema$)' ORDER BY 1, 2"""
_COLUMNS_SQL: Final = """
SELECT attname AS column, pg_catalog.format_type(atttypid, atttypmod) AS type, NOT attnotnull AS nullable
FROM pg_catalog.pg_attribute WHERE attrelid = {}::text::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""


class History(FileHistory):
    """What may hold a secret is remembered until the shell ends, and never written."""

    def store_string(self, string: str) -> None:
        if not _SECRET.search(string):
            super().store_string(string)


def is_complete(text: str) -> bool:
    """Return whether Enter runs the text: a word added after it would start a new statement."""
    return text.lstrip().startswith("\\") or _is_quit(text) or split(text + "\nx")[-1].start > len(text)


def _is_quit(text: str) -> bool:
    return text.strip().rstrip(";").lower() in ("\\q", "quit", "exit")


class Shell:
    def __init__(self, runner: Runner, home: Home) -> None:
        self._runner = runner
        self._timing = True
        self._names = NameCompleter(runner)
        home.open("history").close()
        self._prompt: PromptSession[str] = PromptSession(
            history=History(home.path / "history"),
            completer=self._names,
            complete_while_typing=False,
            multiline=Condition(lambda: not is_complete(self._prompt.default_buffer.text)),
            prompt_continuation="     -> ",
        )

    def loop(self) -> None:
        print(rf"pgmoor on PostgreSQL {self._runner.session.setting('server_version').split()[0]}. \? shows help.")
        while True:
            mark = _MARKS.get(self._runner.session.connection.pgconn.transaction_status, "")
            try:
                text = self._prompt.prompt(f"pgmoor{mark}> ")
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
            if _is_quit(text):
                return
            self._attempt(text.strip())

    def _attempt(self, text: str) -> None:
        started = time.perf_counter()
        try:
            if text.startswith("\\"):
                self._command(text)
            elif text:
                self._names.stale = True
                self._runner.run(text)
                if self._timing:
                    print(f"Time: {(time.perf_counter() - started) * 1000:.1f} ms")
        except SqlError as error:
            show_error(error)
        except KeyboardInterrupt:
            say("Canceled.")
        if self._runner.session.connection.closed:
            say("The connection was lost, and its transaction and settings with it. Connecting again.")
            self._runner.reconnect()

    def _command(self, text: str) -> None:
        match text.rstrip(";").split(maxsplit=1):
            case ["\\d" | "\\dt"]:
                self._runner.run(_TABLES_SQL)
            case ["\\d", name]:
                self._runner.run(_COLUMNS_SQL.format(pg_literal(name)))
            case ["\\format", name] if name in FORMATS:
                self._runner.format_name = name
            case ["\\timing"] | ["\\timing", "on" | "off"] as words:
                self._timing = words[1] == "on" if words[1:] else not self._timing
                print(f"Timing is {'on' if self._timing else 'off'}.")
            case _:
                print(_HELP)
