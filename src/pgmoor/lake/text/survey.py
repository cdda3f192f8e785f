"""One pass over a whole text file, in a DuckDB of its own, which notes the kinds of value in each column."""

import glob
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import duckdb

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.text.spellings import survives_float
from pgmoor.sql.quoting import duck_literal
from pgmoor.storage.files import is_remote, shown

MAX_COLUMNS = 1600  # PostgreSQL's
MAX_ROW_BYTES = 16 << 20  # of JSON
MIXED_ENDINGS = "mixes kinds of line ending", "Save it again, with either LF or CRLF throughout."
_CONFIG: dict[str, Any] = {
    "memory_limit": "1GB",
    "threads": 4,
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_RUNNING = threading.Semaphore(2)
_NUMBERS = "('integer', 'whole', 'long', 'point', 'comma', 'point?', 'comma?', 'float')"


class Seen(NamedTuple):
    """The values of one kind in one column of one file."""

    kind: str
    total: int
    example: str
    before_point: int  # the most characters
    after_point: int
    before_comma: int
    after_comma: int
    fit_floats: bool


class Reading(NamedTuple):
    """How a column's text becomes its values."""

    template: str  # a DuckDB expression of VALUE
    verbatim: bool = False  # whether a JSON number must be kept from passing through a double


VALUE = "\0"


class Syntax(Protocol):
    """How a file is parsed. Equal for files that can be read together."""

    def query(self, readings: Sequence[tuple[int, Reading, int]]) -> tuple[str, str]:
        """As a lake.snapshot.Reader gives it, given each column's place in the file and in the layout."""


@dataclass(frozen=True)
class TextFile:
    path: str  # the engine's
    compression: str
    encoding: str = "utf-8"

    @property
    def sql(self) -> str:
        return duck_literal(glob.escape(self.path))

    def lines(self) -> str:
        """A table of `line`, which is NULL for an empty one."""
        return (
            f"read_csv({self.sql}, columns = {{line: 'VARCHAR'}}, delim = chr(1) || chr(2), quote = '', escape = '',"
            f" strict_mode = false, parallel = false, {csv_arguments(self.compression, self.encoding)})"
        )

    def error(self, line: object, problem: str, hint: str, state: str = SqlState.DATA_EXCEPTION) -> SqlError:
        place = f"line {line} of " if line else ""
        return SqlError(state, f'{place}"{shown(self.path)}" {problem}', hint)


@dataclass(frozen=True, eq=False)
class Survey:
    file: TextFile
    syntax: Syntax
    rows: int
    columns: tuple[tuple[str, tuple[Seen, ...]], ...]
    decimal_mark: str | None  # the one that goes without saying in this file


def csv_arguments(compression: str, encoding: str) -> str:
    return (
        f"auto_detect = false, header = false, hive_partitioning = false, compression = '{compression}',"
        f" encoding = '{encoding}'"
    )


def excerpt(text: str) -> str:
    return '"' + re.sub(r"[\x00-\x08\x0a-\x1f]", "?", text[:80]) + "..." * (len(text) > 80) + '"'


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    with _RUNNING, closing(duckdb.connect(config=_CONFIG)) as connection:
        yield connection.execute("SET enable_progress_bar = false")


@contextmanager
def reading(connection: duckdb.DuckDBPyConnection, file: TextFile) -> Iterator[None]:
    """Lets the connection reach the file, and explains the failures that every syntax shares."""
    failures: list[SqlError] = []
    if is_remote(file.path):
        from pgmoor.lake.text.remote import OneFile

        connection.register_filesystem(OneFile(file.path, failures))
    try:
        yield
    except duckdb.OutOfMemoryException as error:
        problem = f"needs more than {_CONFIG['memory_limit']} of memory to examine"
        raise file.error(None, problem, "Split it, or convert it to Parquet.", SqlState.OUT_OF_MEMORY) from error
    except duckdb.Error as error:
        raise (failures[0] if failures else _explained(file, str(error))) from error
    finally:
        if is_remote(file.path):
            connection.unregister_filesystem(OneFile.protocol)


def _explained(file: TextFile, text: str) -> SqlError:
    if re.search("(?i)invalid unicode|not (latin-1|utf-16) encoded|byte sequence|utf-8", text):
        line = re.search(r"on Line: (\d+)", text)
        hint = "Save it as UTF-8. For CSV, ATTACH TABLE also takes ENCODING = 'utf-16' or 'latin-1'."
        return file.error(line and line[1], f"is not {file.encoding} text", hint, SqlState.CHARACTER_NOT_IN_REPERTOIRE)
    if "state machine" in text:
        return file.error(None, *MIXED_ENDINGS)
    cause = shown(text.partition("\n")[0].partition("Error: ")[2])
    if malformed := re.search(r"at byte \d+ in (line|record)\S* (\d+): ([^.]*)", cause):
        problem = f"is not valid JSON near {malformed[1]} {max(int(malformed[2]) - 1, 1)}: {malformed[3]}"
        return file.error(None, problem, "Mend it. JSON allows no comments, and nothing between its records.")
    hint = "Mend it, or check FORMAT and COMPRESSION in ATTACH TABLE. A row may have 2 MB in CSV, and 16 MB in JSON."
    return file.error(None, f"cannot be read: {cause}", hint, SqlState.DATA_CORRUPTED)


def tally(connection: duckdb.DuckDBPyConnection, cells: str, first: str = "0") -> dict[Any, tuple[Seen, ...]]:
    """`cells` is a query of key, value and kind. Keys come in order of their least `first`, up to a few too many."""
    sizes = ", ".join(
        f"max(CASE WHEN kind IN {_NUMBERS} THEN strlen(split_part(value, '{mark}', {part})) ELSE 0 END)"
        for mark in ".,"
        for part in (1, 2)
    )
    fits = f"""CASE WHEN kind = 'float' OR kind IN {_NUMBERS} AND strlen(value) > 15 THEN {survives_float("value")}
        ELSE true END"""
    kinds = f"""SELECT key, min({first}) AS first, (kind, count(*), min(CASE WHEN kind <> 'text' THEN value END),
        {sizes}, bool_and({fits})) AS seen FROM ({cells}) GROUP BY key, kind"""
    query = f"SELECT key, list(seen) FROM ({kinds}) GROUP BY key ORDER BY min(first), key LIMIT {MAX_COLUMNS + 2}"
    return {key: tuple(sorted(Seen(*each) for each in seen)) for key, seen in connection.execute(query).fetchall()}


def line_of(connection: duckdb.DuckDBPyConnection, file: TextFile, text: str) -> int | None:
    """The first that has this text, other than as part of a longer word or number."""
    found = find_line(connection, file, rf"(?:^|[^\w./-])(\Q{text}\E)(?:$|[^\w./-])")
    return found[0] if found else None


def find_line(connection: duckdb.DuckDBPyConnection, file: TextFile, pattern: str) -> tuple[int, str] | None:
    """The number of the first line that matches, and the pattern's first group."""
    numbered = f"SELECT line, row_number() OVER () AS number FROM {file.lines()}"
    query = f"SELECT number, regexp_extract(line, $1, 1) FROM ({numbered}) WHERE regexp_matches(line, $1) LIMIT 1"
    with suppress(duckdb.Error):
        for number, text in connection.execute(query, [pattern]).fetchall():
            return number, text
    return None


def check_width(file: TextFile, columns: int) -> None:
    if columns > MAX_COLUMNS:
        problem, hint = f"has more than {MAX_COLUMNS} columns", "That is the most that a PostgreSQL table can have."
        raise file.error(None, problem, hint, SqlState.PROGRAM_LIMIT_EXCEEDED)
