"""The ways in which a client sends a query, and what may change between two runs of it."""

import re
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field

import psycopg

from pgmoor.pgtypes import FIRST_USER_OID

ZONES = ("America/New_York", "America/New_York", "UTC", "Asia/Kolkata", "Europe/Berlin", "Australia/Lord_Howe")
SEARCH_PATH = "SET search_path = {schema}_front, {schema}"
_ISOLATION = ("READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE", "REPEATABLE READ, READ ONLY")


@dataclass(frozen=True)
class Outcome:
    """Without type modifiers: PostgreSQL itself reports different ones before and after it folds a CASE."""

    columns: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    sqlstate: str | None = None
    message: str = ""

    def matches(self, other, ordered):
        if (self.sqlstate, self.columns) != (other.sqlstate, other.columns):
            return False
        return self.rows == other.rows or (not ordered and Counter(self.rows) == Counter(other.rows))

    def against(self, other):
        """In short, what it has that the other lacks."""
        if self.sqlstate:
            return f"ERROR {self.sqlstate} {self.message.splitlines()[0]}"
        if not other.sqlstate and self.columns != other.columns:
            return f"columns {self.columns}"
        own = list(Counter(self.rows) - Counter(other.rows))
        return f"{len(self.rows)} rows, of which the other lacks {len(own)}: {own[:4]}"


@dataclass(frozen=True)
class Request:
    sql: str
    params: tuple = ()
    binary: bool = False
    name: str = ""  # under which the protocol prepares it, once
    pipeline: bool = False  # no Sync comes between `before` and the query
    once: tuple = ()  # statements ahead of its first run
    before: tuple = ()
    after: tuple = ()

    @property
    def stays_prepared(self):
        return bool(self.name or self.once)

    def prepare(self, connection):
        for sql in self.once:
            connection.execute(sql)
        if self.name:
            connection.pgconn.prepare(self.name.encode(), self.sql.encode())

    def send(self, connection):
        cursor = psycopg.RawCursor(connection)
        try:
            if self.name:
                values = [text.encode() for text in self.params]
                result = connection.pgconn.exec_prepared(self.name.encode(), values, result_format=int(self.binary))
                if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
                    raise psycopg.errors.error_from_result(result)
                return _outcome(result)
            with connection.pipeline() if self.pipeline else nullcontext():
                for sql in self.before:
                    connection.execute(sql)
                cursor.execute(self.sql, self.params or None, binary=self.binary)
            return _outcome(cursor.pgresult)
        except psycopg.Error as error:
            return Outcome(sqlstate=error.sqlstate or "lost", message=str(error))
        finally:
            for sql in () if connection.broken else self.after:
                connection.execute(sql)

    def __str__(self):
        notes = [name for name in ("binary", "pipeline") if getattr(self, name)]
        if self.name:
            notes.append("prepared before any change")
        if self.params:
            notes.append(f"parameters {list(self.params)}")
        lines = [f"{sql};" for sql in (*self.once, *self.before, self.sql, *self.after)]
        return "\n".join([f"-- {note}" for note in notes] + lines)


def _outcome(result):
    numbers, rows, value = range(result.nfields), range(result.ntuples), result.get_value
    columns = [(result.fname(n), min(result.ftype(n), FIRST_USER_OID)) for n in numbers]
    return Outcome(columns, list(zip(*([value(row, n) for row in rows] for n in numbers), strict=True)))


def _with_parameters(sql):
    """Equal constants become the same parameter, so that expressions that must match still do."""
    numbers = {}

    def parameter(match):
        return f"${numbers.setdefault((match[1], match[2]), len(numbers) + 1)}::{match[2]}"

    return re.sub(r"'([^']*)'::(\w+)", parameter, sql), tuple(text for text, _ in numbers)


def request(rng, sql, name):
    roll = rng.random()
    begin = f"BEGIN ISOLATION LEVEL {rng.choice(_ISOLATION)}"
    if roll < 0.5:
        return Request(sql)
    if roll < 0.6:
        return Request(sql, before=(begin,), after=("COMMIT",))
    if roll < 0.63:
        return Request(
            f"FETCH ALL {name}", before=(begin, f"DECLARE {name} NO SCROLL CURSOR FOR {sql}"), after=("END",)
        )
    if roll < 0.68:
        return Request(f"EXECUTE {name}", once=(f"PREPARE {name} AS {sql}",))
    text, params = _with_parameters(sql) if rng.random() < 0.6 else (sql, ())
    if roll < 0.78:
        return Request(text, params, pipeline=True, before=("SET lock_timeout = 0",))
    return Request(text, params, binary=rng.random() < 0.5, name=name if rng.random() < 0.4 else "")


@dataclass(frozen=True)
class Change:
    """{schema} stands for the twin's own."""

    do: tuple
    undo: tuple = ()  # none if it lasts
    elsewhere: bool = False  # made by another session, around the gateway


def _setting(name, *values):
    return [Change((f"SET {name} = {value}",), (f"RESET {name}",)) for value in values]


def _swap(rename, one, other, elsewhere=False):
    steps = ((one, "swapped"), (other, one), ("swapped", other))
    sql = "; ".join(rename.format(*step) for step in steps)
    return Change((sql,), (sql,), elsewhere)


def _settings(sql):
    changes = _setting("TimeZone", "'UTC'", "'Asia/Shanghai'", "'America/Sao_Paulo'", "-3.5")
    changes += _setting("DateStyle", "'SQL, DMY'", "'German'", "'Postgres, MDY'")
    changes += _setting("IntervalStyle", "sql_standard", "iso_8601")
    changes += _setting("extra_float_digits", 0, -3)
    changes += _setting("standard_conforming_strings", "off")
    changes += _setting("array_nulls", "off")
    changes += _setting("pgmoor.pushdown", "partial", "partial", "partial", "scan", "scan")
    if "\\" in sql:
        changes += _setting("standard_conforming_strings", "off") * 10
    return changes


def _writes(rng, table, elsewhere):
    some = f"id % {rng.choice((2, 7, 150))} = {rng.randrange(2)}"
    write = rng.choice(
        (
            f"UPDATE {table} SET k = (k + 1) % 6, n = -n, t = v, b = NOT b WHERE {some}",
            f"UPDATE {table} SET i = k, d = d + 1, e = 'happy' WHERE {some}",
            f"WITH gone AS (DELETE FROM {table} WHERE {some} RETURNING *) INSERT INTO {table} TABLE gone",
            f"DELETE FROM {table} WHERE id = {rng.randrange(3, 100)}",
        )
    )
    return [
        Change((write,), elsewhere=elsewhere),
        Change((write, f"VACUUM {table}"), elsewhere=elsewhere),
        Change(("BEGIN", write), ("ROLLBACK",)),
        Change(("BEGIN ISOLATION LEVEL REPEATABLE READ", "SAVEPOINT s", write, "ROLLBACK TO s"), ("COMMIT",)),
    ]


def _names(rng, table, elsewhere):
    """Changes to what the table's name, or its columns' names, mean."""
    rows = f"SELECT * FROM {{schema}}.{table} WHERE id % 3 <> 1"
    kind = "VIEW" if table.startswith("l") else rng.choice(("TABLE", "VIEW"))
    changes = [
        Change((f"CREATE TEMP {kind} {table} AS {rows}",), (f"DROP {kind} pg_temp.{table}",)),
        Change(
            (f"CREATE {kind} {{schema}}_front.{table} AS {rows}",),
            (f"DROP {kind} {{schema}}_front.{table}",),
            elsewhere,
        ),
        Change(
            (f"CREATE {kind} {{schema}}_aside.{table} AS {rows}", "SET search_path = {schema}_aside, {schema}"),
            (SEARCH_PATH, f"DROP {kind} {{schema}}_aside.{table}"),
        ),
    ]
    if table.startswith("p"):
        changes.append(_swap(f"ALTER TABLE {table} RENAME {{}} TO {{}}", "k", "i", elsewhere))
    if table in ("la", "lb"):
        changes.append(_swap("ALTER TABLE {} RENAME TO {}", table, "ls"))
    return changes


def change(rng, sql, sent):
    """One that bears on this query, and after which PostgreSQL still fixes the answer."""
    tables = sorted(set(re.findall(r"\b(l[abs]|p[as]) r\d", sql)))
    local = [table for table in tables if table.startswith("p")]
    elsewhere = rng.random() < 0.5
    groups = [_settings(sql)] * 2
    if local:
        groups += [_writes(rng, rng.choice(local), elsewhere)] * 2
    # Whether a prepared statement notices a new name depends on what else has happened to invalidate it.
    if tables and not sent.stays_prepared:
        names = _names(rng, rng.choice(tables), elsewhere)
        groups.append([each for each in names if "ls" not in tables or "TO ls" not in each.do[0]])
        if re.search(r"mood|\.e\b", sql):
            groups += [[_swap("ALTER TYPE mood RENAME VALUE '{}' TO '{}'", "ok", "sad", elsewhere)]] * 2
        if found := re.search(r"\b(upper|lower|length|round|floor|sign)\(", sql):
            result = {"upper": "text", "lower": "text", "length": "int4"}.get(found[1], "numeric")
            function = f"FUNCTION {{schema}}.{found[1]}({'int4' if result == 'numeric' else 'varchar'})"
            create = f"CREATE {function} RETURNS {result} IMMUTABLE RETURN 7"
            groups.append([Change((create,), (f"DROP {function}",), elsewhere)])
    return rng.choice(rng.choice(groups))
