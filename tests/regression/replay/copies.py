"""Copies of the suite's tables: an attached one, an ordinary one, and an ordinary one with its rows reversed.

Each attached copy has a schema to itself, so a search path alone says which tables a query reads from the lake.
"""

import itertools
import re

import duckdb
import psycopg
import pyarrow as pa
from support.oracle import answer, unordered

from pgmoor.sql.quoting import identifier, pg_literal

ORDINARY, REVERSED = "ordinary", "reversed"
_MOST_ROWS = 20_000
_INDEXED = ("unique1", "unique2", "hundred", "thousand")  # without which some of the suite's joins take minutes
_DUCKDB = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "memory_limit": "500MB"}
# Those that DuckDB spells as PostgreSQL does, reads from PostgreSQL's text, and writes to Parquet.
_PARQUET_TYPE = re.compile(
    r"(boolean|smallint|integer|bigint|real|double precision|numeric\(([12]?\d|3[0-8]),\d+\)|text|bytea|uuid|json"
    r"|date|time without time zone|timestamp with(out)? time zone|interval)(\[\])?"
)
_COLUMNS = """
SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_TABLES = """
SELECT relname::text, format('%%s.%%I', relnamespace::regnamespace, relname) FROM pg_class
WHERE relname = ANY (%s) AND relkind IN ('r', 'p') AND relnamespace <> 'pg_catalog'::regnamespace
  AND pg_table_is_visible(oid)
"""


def lake_schema(table):
    return identifier(f"lake_{table}")


class Copies:
    def __init__(self, direct, gateway, folder):
        """Both connections keep the default styles. `direct` finds the suite's tables on its search path."""
        self._direct, self._gateway, self._folder = direct, gateway, folder
        self._numbers = itertools.count()
        self._digests = {}
        self._attached = set()
        self.left_local = {}  # table: why
        direct.execute(f"CREATE SCHEMA {ORDINARY}; CREATE SCHEMA {REVERSED}")

    def of(self, words):
        """Those of the words that name a table with an up-to-date attached copy."""
        sources = dict(self._direct.execute(_TABLES, [words]))
        for word in words:
            if word in sources:
                self._refresh(word, sources[word])
            elif word in self._digests:
                self._drop(word)
        return [word for word in words if word in self._attached]

    def drop_all(self):
        for table in list(self._digests):
            self._drop(table)

    def _drop(self, table):
        self._digests.pop(table, None)
        self._attached.discard(table)
        self._gateway.execute(f"DROP SCHEMA IF EXISTS {lake_schema(table)} CASCADE")
        self._direct.execute(f"DROP TABLE IF EXISTS {identifier(ORDINARY, table)}, {identifier(REVERSED, table)}")

    def _refresh(self, table, source):
        columns = self._direct.execute(_COLUMNS, [source]).fetchall()
        content = answer(self._direct, f"SELECT count(*), sum(hashtext(row(t.*)::text)) FROM {source} t")
        if self._digests.get(table) == (source, columns, content):
            return
        self._drop(table)
        try:
            self._copy(table, source, columns)
            self._attached.add(table)
        except (psycopg.Error, duckdb.Error, pa.ArrowException, ValueError) as error:
            self.left_local[table] = str(error).splitlines()[0]
            self._drop(table)
        self._digests[table] = source, columns, content

    def _copy(self, table, source, columns):
        direct, ordinary, backwards = self._direct, identifier(ORDINARY, table), identifier(REVERSED, table)
        nearest = {name: self._nearest(source, identifier(name), kind) for name, kind in columns}
        kept = [f"{sql} AS {identifier(name)}" for name, sql in nearest.items() if sql]
        if not kept:
            raise ValueError("Parquet has none of its types")
        count = direct.execute(f"CREATE TABLE {ordinary} AS SELECT {', '.join(kept)} FROM {source}").rowcount
        if count > _MOST_ROWS:
            raise ValueError("it is too large")
        direct.execute(f"CREATE TABLE {backwards} AS SELECT * FROM {ordinary} ORDER BY ctid DESC")
        for copy in ordinary, backwards:
            for column in set(_INDEXED) & set(nearest):
                direct.execute(f"CREATE INDEX ON {copy} ({column})")
            direct.execute(f"ANALYZE {copy}")
        path, attached = self._folder / f"{next(self._numbers)}.parquet", f"{lake_schema(table)}.{identifier(table)}"
        self._write(ordinary, path)
        self._gateway.execute(f"CREATE SCHEMA {lake_schema(table)}")
        self._gateway.execute(f"ATTACH TABLE {attached} {pg_literal(str(path))}")
        if unordered(answer(direct, f"TABLE {attached}")) != unordered(answer(direct, f"TABLE {ordinary}")):
            raise ValueError("its file reads back with other values or types")

    def _nearest(self, source, column, kind):
        """The column as the nearest type that Parquet has, if there is one."""
        if re.match(r'name|character|"char"', kind):
            kind = "text[]" if kind.endswith("[]") else "text"
        if kind.startswith("text"):
            return f'{column}::{kind} COLLATE "default"'  # as an attached column has
        kind = re.sub(r"\(\d\) with", " with", kind)
        if _PARQUET_TYPE.fullmatch(kind):
            return f"{column}::{kind}"
        if kind.startswith("numeric") and not kind.endswith("[]"):
            [(scale,)] = self._direct.execute(f"SELECT least(coalesce(max(scale({column})), 0), 15) FROM {source}")
            return f"CASE WHEN abs({column}) < 1e18 THEN {column} END::numeric({18 + scale},{scale})"
        return None

    def _write(self, table, path):
        texts, casts = {}, []
        for number, (name, kind) in enumerate(self._direct.execute(_COLUMNS, [table]).fetchall()):
            read = _as_text(identifier(name), kind)
            values = [value for (value,) in self._direct.execute(f"SELECT {read} FROM {table} ORDER BY ctid")]
            texts[f"c{number}"] = pa.array(values, pa.list_(pa.string()) if kind.endswith("[]") else pa.string())
            value = f"unhex(c{number})" if kind == "bytea" else f"CAST(c{number} AS {kind})"
            casts.append(f"{value} AS {identifier(name)}")
        with duckdb.connect(config={**_DUCKDB, "threads": 1}) as writer:
            writer.register("texts", pa.table(texts))
            writer.sql(f"SELECT {', '.join(casts)} FROM texts").write_parquet(str(path), row_group_size=2048)


def _as_text(column, kind):
    """As DuckDB reads it."""
    if kind.endswith("[]"):
        return f"{column}::text[]"
    if kind == "bytea":
        return f"encode({column}, 'hex')"
    if kind.startswith(("date", "timestamp")):
        return rf"regexp_replace({column}::text, '^(\S+)(.*) BC$', '\1 (BC)\2')"
    return f"{column}::text"
