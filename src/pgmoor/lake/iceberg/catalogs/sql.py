"""This module reads the catalog that Iceberg's JdbcCatalog and PyIceberg's SqlCatalog keep, in PostgreSQL or SQLite."""

import re
import sqlite3
from contextlib import closing
from typing import Any
from urllib.parse import quote

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg.catalogs.service import Loaded
from pgmoor.storage.locations import Location

_URI = re.compile(r"(?:jdbc:)?(sqlite|postgres(?:ql)?)(?:\+\w+)?:(.+)", re.DOTALL)
_TABLES = "SELECT * FROM iceberg_tables WHERE table_namespace = ?"
_PROPERTIES = "SELECT * FROM iceberg_namespace_properties WHERE namespace = ?"
_NAMES = "SELECT catalog_name FROM iceberg_tables UNION SELECT catalog_name FROM iceberg_namespace_properties"

_Row = dict[str, Any]


class SqlCatalog:
    def __init__(self, location: Location) -> None:
        options = dict(location.options)
        if not location.ambient:  # the database may trust the server's address or its account
            message = "only an administrator may use a SQL catalog"
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, "Have one attach the table and grant SELECT.")
        if not (uri := _URI.fullmatch(options["uri"])):
            message = "a SQL catalog must be in PostgreSQL or SQLite"
            hint = "Write URI = 'postgresql://user:password@host/database' or 'sqlite:////path/catalog.db'."
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint)
        self._read = self._sqlite if uri[1] == "sqlite" else self._postgres
        self._address = uri[2]
        self._name = options.get("catalog_name")
        if uri[1] == "sqlite":
            self.sqlalchemy_url = f"sqlite:///{uri[2].removeprefix('///')}"
        else:
            self.sqlalchemy_url = f"postgresql+psycopg:{uri[2]}"

    def name(self) -> str:
        """Return the name that was given, or that of the only catalog in the database."""
        if not (rows := self._rows(_NAMES)):
            hint = "Check CATALOG_NAME, and create a namespace with the program that keeps the catalog."
            raise SqlError(SqlState.INVALID_SCHEMA_NAME, "the catalog has no namespaces", hint)
        return str(rows[0]["catalog_name"])

    def tables(self, namespace: tuple[str, ...]) -> list[str] | None:
        rows = self._rows(_TABLES, ".".join(namespace))
        if not rows and not self._rows(_PROPERTIES, ".".join(namespace)):
            return None
        return [row["table_name"] for row in rows if _is_table(row)]

    def load(self, namespace: tuple[str, ...], name: str) -> Loaded | None:
        rows = self._rows(_TABLES + " AND table_name = ?", ".".join(namespace), name)
        return Loaded(rows[0]["metadata_location"]) if rows and _is_table(rows[0]) else None

    def _rows(self, query: str, *parameters: str) -> list[_Row]:
        rows = [row for row in self._read(query, parameters) if self._name in (None, row["catalog_name"])]
        if len(names := sorted({row["catalog_name"] for row in rows})) > 1:
            message = f"the database holds several catalogs: {', '.join(names)}"
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Give one as CATALOG_NAME in the connection.")
        return rows

    def _sqlite(self, query: str, parameters: tuple[str, ...]) -> list[_Row]:
        path = self._address.removeprefix("///")
        try:
            with closing(sqlite3.connect(f"file:{quote(path)}?mode=ro", uri=True)) as connection:
                connection.row_factory = sqlite3.Row
                return [dict(row) for row in connection.execute(query, parameters)]
        except sqlite3.Error as error:
            raise _failure(str(error)) from None

    def _postgres(self, query: str, parameters: tuple[str, ...]) -> list[_Row]:
        import psycopg
        from psycopg.rows import dict_row

        try:
            with psycopg.connect(f"postgresql:{self._address}", connect_timeout=10, row_factory=dict_row) as connection:
                connection.execute("SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = '30s'")
                return connection.execute(query.replace("?", "%s"), parameters).fetchall()
        except psycopg.Error as error:  # libpq's own messages may quote the password
            raise _failure(error.diag.message_primary or "The connection failed.") from None


def _is_table(row: _Row) -> bool:
    return row.get("iceberg_type") in (None, "TABLE") and bool(row["metadata_location"])


def _failure(detail: str) -> SqlError:
    return SqlError(SqlState.IO_ERROR, "could not read the SQL catalog", "Check the connection's URI.", detail)
