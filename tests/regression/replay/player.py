"""Plays one of the suite's scripts: its queries on PostgreSQL and through the gateway, and all else directly."""

import re
from contextlib import ExitStack, suppress
from typing import NamedTuple

import psycopg
from support.oracle import Answer, answer

from regression.replay import scripts, verdicts
from regression.replay.copies import ORDINARY, REVERSED, lake_schema

_EXPLAIN = re.compile(r"(?is)explain\b\s*(\([^)]*\)|analyze|verbose)?\s*")
_QUERY = re.compile(r"(?is)[(\s]*(select|with|values|table)\b")
_WRITES = {"insert", "update", "delete", "merge", "into", "share"}
# Their results depend on the moment or on where rows are stored, or they use psql's variables.
_UNREPEATABLE = re.compile(
    r"(?i)random|nextval|currval|\bpg_(?!typeof|column|input|size|lsn)|\bnow\b|current_|clock_|localtime|timeofday"
    r"|explain|tablesample|\b(tableoid|ctid|[xc]min|[xc]max)\b|(?<!:):'"
)
# Several connections share what a script makes, so it gets no transactions, and leaves the cluster alone.
_LEFT_OUT = re.compile(
    r"(?is)(begin|start|commit|rollback|abort|end|savepoint|release|vacuum|discard)\b"
    r"|[^'$]*\b(tablespace|role|user|authorization|database|event trigger|pg_catalog|pg_class|pg_am)\b"
)
_SETTING = re.compile(r"(?is)(set|reset)\s+(?:local\s+)?(.*)")
_SHAPES_ANSWERS = re.compile(r"(?i)zone|style|float_digits|bytea_output|conforming|null|text_search_config|xml")
_UNANSWERED = ("25006", "57014", "53200")  # it writes, or is too slow or too large
_OTHER_PLANS = ((), ("hashagg", "hashjoin"), ("sort", "nestloop"), ("indexscan", "indexonlyscan", "bitmapscan"))


class Outcome(NamedTuple):
    test: str
    line: int
    sql: str
    attached: list
    level: str
    verdict: str | None
    expected: Answer
    got: Answer


def connect(url, seconds, **settings):
    settings = {"statement_timeout": f"{seconds}s", "timezone": "America/Los_Angeles", **settings}
    options = " ".join(f"-c {name}={value}" for name, value in settings.items())
    return psycopg.connect(url, autocommit=True, prepare_threshold=None, options=options)


class Player:
    def __init__(self, moor, copies, path):
        """The script makes and finds its objects on the search path `path`."""
        self._copies, self._path = copies, path
        self._stack = ExitStack()
        reading = {"default_transaction_read_only": "on"}
        self._maker = self._stack.enter_context(connect(moor.direct_url, 20, search_path=path))
        self._oracle = self._stack.enter_context(connect(moor.direct_url, 5, **reading))
        self._gateway = self._stack.enter_context(connect(moor.url, 60, **reading))

    def play(self, suite, test):
        with self._stack:
            for statement in scripts.statements(suite, test):
                explained = _EXPLAIN.match(statement.sql)
                sql = statement.sql[explained.end() :] if explained else statement.sql
                if _QUERY.match(sql) and _WRITES.isdisjoint(scripts.words(sql)):
                    if not _UNREPEATABLE.search(sql):
                        yield from self._ask(test, statement._replace(sql=sql))
                elif setting := _SETTING.match(sql):
                    if _SHAPES_ANSWERS.search(sql):
                        for connection in self._maker, self._oracle, self._gateway:
                            answer(connection, f"{setting[1]} {setting[2]}")
                elif not explained and not _LEFT_OUT.match(sql):
                    self._make(statement)

    def _make(self, statement):
        sql = re.sub(r"(?i)^(create\s+(?:or replace\s+)?)temp(?:orary)?\s", r"\1", statement.sql)
        with suppress(psycopg.Error):  # the suite is full of statements that are meant to fail
            if statement.copy_data is not None:
                with self._maker.cursor().copy(sql) as copy:
                    copy.write(statement.copy_data)
            elif not re.match(r"(?i)copy\b", sql):
                self._maker.execute(sql)

    def _ask(self, test, statement):
        """With all its tables attached, then only the first and only the last. Else beside a one-row attached table."""
        tables = self._copies.of(scripts.words(statement.sql))
        if tables:
            expected = self._on(self._oracle, [ORDINARY], statement.sql)
            if not (expected.sqlstate or "").startswith("42"):  # as when it needs a column that the copies lack
                choices = [tables, tables[:1], tables[-1:]] if len(tables) > 1 else [tables]
                for attached in choices:
                    yield from self._compare(test, statement, attached, expected)
                return
        self._copies.of(["one_row"])
        statement = statement._replace(sql=f"SELECT q.* FROM ({statement.sql}) q, one_row")
        yield from self._compare(test, statement, ["one_row"], self._on(self._oracle, [], statement.sql), local=[])

    def _compare(self, test, statement, attached, expected, local=(ORDINARY,)):
        if expected.sqlstate in _UNANSWERED:
            return
        sql = statement.sql
        got = self._on(self._gateway, [*map(lake_schema, attached), *local], sql)
        level = "error" if expected.sqlstate else self._level(sql)
        verdict = verdicts.verdict(self._oracle, sql, expected, got, self._other_answers(sql, local))
        yield Outcome(test, statement.line, sql, attached, level, verdict, expected, got)

    def _on(self, connection, schemas, sql):
        self._search(connection, schemas)
        return answer(connection, sql)

    def _search(self, connection, schemas):
        connection.execute(f"SET search_path = {', '.join([*schemas, self._path])}")

    def _level(self, sql):
        for (line,) in answer(self._gateway, f"EXPLAIN {sql}").rows:
            if line.startswith(b"Pushdown: "):
                return line.split()[1].decode()
        return "relayed"

    def _other_answers(self, sql, local):
        for schemas in local, [REVERSED]:
            for methods in _OTHER_PLANS:
                with self._oracle.transaction(force_rollback=True):
                    for method in methods:
                        self._oracle.execute(f"SET enable_{method} = off")
                    other = self._on(self._oracle, schemas if local else [], sql)
                yield other
