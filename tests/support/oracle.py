"""The same tables twice, once ordinary and once with some attached, so that plain PostgreSQL is the judge."""

import re
from contextlib import nullcontext
from typing import NamedTuple

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq

from pgmoor.pgtypes import FIRST_USER_OID
from support.servers import fresh_name

LEVELS = ("full", "partial", "scan")

_DAYS = "CASE {0} WHEN 'infinity' THEN 2147483647 WHEN '-infinity' THEN -2147483647 ELSE {0} - '1970-01-01' END"
_MICROS = (
    "CASE {0} WHEN 'infinity' THEN 9223372036854775807 WHEN '-infinity' THEN -9223372036854775807 "
    "ELSE (extract(epoch FROM {0}) * 1000000)::int8 END"
)
_ARROW = {
    **{"bool": pa.bool_(), "int2": pa.int16(), "int4": pa.int32(), "int8": pa.int64(), "bytea": pa.binary()},
    **{"float4": pa.float32(), "float8": pa.float64(), "text": pa.string(), "date": pa.date32()},
    **{"time": pa.time64("us"), "timestamp": pa.timestamp("us"), "timestamptz": pa.timestamp("us", "UTC")},
    **{"uuid": pa.uuid(), "jsonb": pa.struct([("a", pa.string()), ("c", pa.list_(pa.int32()))])},
}
_EXPORTS = {"date": _DAYS, "timestamp": _MICROS, "timestamptz": _MICROS, "uuid": "uuid_send({0})"}


class Answer(NamedTuple):
    columns: list = []  # noqa: RUF012
    rows: list = []  # noqa: RUF012
    sqlstate: str | None = None


def answer(connection, sql, params=None, binary=False):
    """Names, types and the bytes of every value, exactly as they came. Each twin has its own user types."""
    try:
        result = psycopg.RawCursor(connection).execute(sql, params, binary=binary).pgresult
    except psycopg.Error as error:
        assert not connection.broken, error
        return Answer(sqlstate=error.sqlstate)
    width = range(result.nfields)
    columns = [(result.fname(n), min(result.ftype(n), FIRST_USER_OID), result.fmod(n)) for n in width]
    return Answer(columns, [tuple(result.get_value(row, n) for n in width) for row in range(result.ntuples)])


def unordered(result):
    return result._replace(rows=sorted(result.rows, key=repr))


def explain(connection, sql, options="", params=None):
    rows = psycopg.RawCursor(connection).execute(f"EXPLAIN {options} {sql}", params)
    return "\n".join(line for (line,) in rows)


def level(connection, sql, analyze=False, params=None):
    found = re.search(r"^Pushdown: (.*)", explain(connection, sql, "ANALYZE" * analyze, params), re.MULTILINE)
    return found and found[1]


def export(connection, table, path, row_group_size=3):
    """The table as PyArrow writes it."""
    columns = {}
    for column in connection.execute(f"SELECT * FROM {table} LIMIT 0").description:
        info = connection.adapters.types[column.type_code]
        kind = pa.decimal128(column.precision, column.scale) if info.name == "numeric" else _ARROW[info.name]
        expression = _EXPORTS.get(info.name, "{0}").format(column.name)
        rows = connection.execute(f"SELECT {expression} FROM {table} ORDER BY ctid").fetchall()
        values = [value for (value,) in rows]
        columns[column.name] = pa.array(values, pa.list_(kind) if column.type_code == info.array_oid else kind)
    pq.write_table(pa.table(columns), path, row_group_size=row_group_size)


class Twins:
    """`plain` has ordinary tables. `moored` (through the gateway) and `direct` have the lake ones attached.

    Each twin has a schema of its own, and two empty ones whose names add `_front` and `_aside`.
    """

    def __init__(self, moor, folder, script, lake, row_group_size=3, settings=None):
        ordinary, attached = fresh_name("plain"), fresh_name("moored")
        self.moor, self._settings = moor, settings or {}
        self.schemas = ordinary, attached
        self._all_schemas = [schema + suffix for schema in self.schemas for suffix in ("", "_front", "_aside")]
        with psycopg.connect(moor.direct_url, autocommit=True) as admin:
            admin.execute("; ".join(f"CREATE SCHEMA {schema}" for schema in self._all_schemas))

        self._connections = []
        self.plain, self.moored = self.session()
        self.direct = self._connect(moor.direct_url, attached)
        self.plain.execute(script)
        self.direct.execute(script)
        for table in lake:
            export(self.plain, table, folder / f"{table}.parquet", row_group_size)
            self.direct.execute(f"DROP TABLE {table}")
            self.moored.execute(f"ATTACH TABLE {table} '{folder / table}.parquet'")

    def _connect(self, url, schema):
        settings = {"search_path": f"{schema},public"} | self._settings
        options = " ".join(f"-c {name}={value}" for name, value in settings.items())
        self._connections.append(psycopg.connect(url, autocommit=True, prepare_threshold=None, options=options))
        return self._connections[-1]

    def session(self):
        """Another pair of connections like `plain` and `moored`."""
        return self._connect(self.moor.direct_url, self.schemas[0]), self._connect(self.moor.url, self.schemas[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for connection in self._connections:
            connection.close()

    def drop(self):
        """The server polls the tables that were read lately, so those of finished tests would slow the later ones."""
        self.__exit__()
        with psycopg.connect(self.moor.direct_url, autocommit=True) as admin:
            admin.execute(f"DROP SCHEMA {', '.join(self._all_schemas)} CASCADE")

    def both(self, sql):
        self.plain.execute(sql)
        self.moored.execute(sql)

    def watching(self, sql):
        """Surrounds a run through the gateway. The tests of pushdown replace it, to check the run's level."""
        return nullcontext()

    def check(self, sql, params=None, binary=False, levels=LEVELS[:1]):
        """Without ORDER BY at its end, a query's rows may come in any order."""
        settle = (lambda result: result) if re.search(r"ORDER BY [^()]*$", sql) else unordered
        expected = settle(answer(self.plain, sql, params, binary))
        try:
            for cap in levels:
                self.moored.execute(f"SET pgmoor.pushdown = {cap}")
                # An error has no level of its own: pgmoor leaves it to PostgreSQL, unless rows have been sent.
                with self.watching(sql) if cap == "full" and not expected.sqlstate else nullcontext():
                    assert settle(answer(self.moored, sql, params, binary)) == expected, f"at {cap}: {sql}"
        finally:
            self.moored.execute("RESET pgmoor.pushdown")
        return expected
