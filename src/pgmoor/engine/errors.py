"""Turns DuckDB's failures into PostgreSQL's errors.

They are told apart by their text: an error that is raised while rows stream reaches Python as a bare OSError.
"""

import re

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.declared import misfits


class EngineError(SqlError):
    """Running the statement another way may succeed, or give PostgreSQL's own error."""


class ClusterError(SqlError):
    """The cluster could not do the work, but the gateway's own engine may."""

    def __init__(self, reason: str) -> None:
        super().__init__(SqlState.SYSTEM_ERROR, reason)

    def __reduce__(self) -> tuple[type["ClusterError"], tuple[str]]:
        return ClusterError, (self.message,)


SPOILERS = (SqlState.INTERNAL_ERROR, SqlState.OUT_OF_MEMORY)  # these can leave DuckDB invalid or bloated
_KIND = re.compile(r"([A-Za-z ]+?) Error: ")
_MISSING = re.compile(r"No files found|No such file or directory")
_FULL = re.compile(r"No space left on device|Disk quota exceeded|max_temp_directory_size")
_DAMAGED = re.compile(
    r"magic bytes|Parquet (?:file|page|footer|metadata)|Failed to read file|TProtocolException|Footer length"
    r"|decompress|GZIP|corrupt|Out of buffer|Invalid string encoding|Could not read enough bytes"
    r"|bytes outside file"
    r"|don't know what type|Variable-length int|invalid TType",  # Thrift's words for a bad header
    re.IGNORECASE,
)
_OUT_OF_RANGE = re.compile(r"overflow|out of range|Could not cast value", re.IGNORECASE)
_TEMPORAL = re.compile(r"\b(?:date|timestamp|interval)", re.IGNORECASE)
# Those that rules leave to be raised while rows stream, in PostgreSQL's words.
_OVERFLOWS = (
    (r"interval out of range", SqlState.DATETIME_FIELD_OVERFLOW, "interval out of range"),
    (r"^Type INT32 with value \d+-\d\d-", SqlState.DATETIME_FIELD_OVERFLOW, "date out of range for timestamp"),
    (r"(^Overflow in \w+ of|destination type) INT16", SqlState.NUMERIC_VALUE_OUT_OF_RANGE, "smallint out of range"),
    (r"(^Overflow in \w+ of|destination type) INT32", SqlState.NUMERIC_VALUE_OUT_OF_RANGE, "integer out of range"),
    (r"(^Overflow in \w+ of|destination type) INT64", SqlState.NUMERIC_VALUE_OUT_OF_RANGE, "bigint out of range"),
    (r"^Casting value .* to type DECIMAL", SqlState.NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow"),
)
_NOT_DATA = {
    "Binder": SqlState.FEATURE_NOT_SUPPORTED,
    "Catalog": SqlState.FEATURE_NOT_SUPPORTED,
    "Not implemented": SqlState.FEATURE_NOT_SUPPORTED,
    "Parser": SqlState.FEATURE_NOT_SUPPORTED,
    "INTERNAL": SqlState.INTERNAL_ERROR,
    "FATAL": SqlState.INTERNAL_ERROR,
    "": SqlState.INTERNAL_ERROR,
}


def out_of_memory(detail: str | None = None) -> SqlError:
    hint = "Raise the memory limit, or narrow the query."
    return SqlError(SqlState.OUT_OF_MEMORY, "out of memory in the query engine", hint, detail)


def disk_full(detail: str) -> SqlError:
    hint = "Free some space for pgmoor's temporary files, or narrow the query."
    return SqlError(SqlState.DISK_FULL, "could not write a temporary file: the disk is full", hint, detail)


def convert(error: Exception) -> SqlError:
    if isinstance(error, SqlError):
        return error
    text = str(error).partition("\n")[0] or type(error).__name__  # later lines quote the generated SQL
    match = _KIND.match(text)
    kind, message = (match[1], text[match.end() :]) if match else ("", text)
    if kind == "INTERRUPT":
        return SqlError(SqlState.QUERY_CANCELED, "canceling statement due to user request")
    if misfit := misfits.raised(message):
        return EngineError(*misfit.args)
    if kind in ("", "IO", "Out of Memory") and _FULL.search(str(error)):
        return disk_full(message)
    if kind == "Out of Memory" or isinstance(error, MemoryError):
        return out_of_memory(message)
    if kind == "IO" and _MISSING.search(message):
        hint = "Restore the file, or run the statement again if the table was being rewritten."
        return SqlError(SqlState.UNDEFINED_FILE, "a file of an attached table is missing", hint, message)
    if kind in ("", "IO", "Invalid", "Invalid Input") and _DAMAGED.search(message):
        hint = "Repair or remove the file."
        return SqlError(SqlState.DATA_CORRUPTED, "a file of an attached table is damaged", hint, message)
    if "Int96 timestamp is out of range" in message:
        hint = "Spark overflows INT96 after the year 287,000. Rewrite the file with TIMESTAMP_MICROS."
        return SqlError(SqlState.DATETIME_FIELD_OVERFLOW, "an INT96 timestamp in a Parquet file is out of range", hint)
    if kind in ("IO", "Permission"):
        hint = "Check that the server can read the file."
        return SqlError(SqlState.IO_ERROR, "could not read a file of an attached table", hint, message)
    return _recoverable(kind, message)


def _recoverable(kind: str, message: str) -> EngineError:
    if kind in _NOT_DATA:
        return EngineError(_NOT_DATA[kind], f"the query engine could not run this statement: {message}")
    if message.startswith("Division by zero"):
        return EngineError(SqlState.DIVISION_BY_ZERO, "division by zero")
    if "More than one row returned" in message:
        words = "more than one row returned by a subquery used as an expression"
        return EngineError(SqlState.CARDINALITY_VIOLATION, words)
    for pattern, sqlstate, words in _OVERFLOWS:
        if re.search(pattern, message):
            return EngineError(sqlstate, words)
    if kind == "Out of Range" or _OUT_OF_RANGE.search(message):
        if _TEMPORAL.search(message):
            return EngineError(SqlState.DATETIME_FIELD_OVERFLOW, message)
        return EngineError(SqlState.NUMERIC_VALUE_OUT_OF_RANGE, message)
    return EngineError(SqlState.DATA_EXCEPTION, message)
