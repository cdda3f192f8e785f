"""CSV and TSV. DuckDB gives every cell as text, and guesses nothing."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from duckdb import DuckDBPyConnection

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.options import ReadOptions
from pgmoor.lake.text.heading import Heading, find_heading
from pgmoor.lake.text.spellings import cell_kind, trimmed
from pgmoor.lake.text.survey import (
    MIXED_ENDINGS,
    VALUE,
    Reading,
    Seen,
    Survey,
    TextFile,
    check_width,
    csv_arguments,
    excerpt,
    find_line,
    tally,
)
from pgmoor.sql.quoting import duck_literal

_TOTAL = "(?i:(?:grand )?totals?|sum|summe|gesamt|totale|totaal):?"
_IS_TOTAL = f"coalesce(regexp_full_match(v0, ' *{_TOTAL} *'), false)"
_WELL_QUOTED = r'(?:[^"\r\n]*[,;|\t])?(?:"(?:[^"]|"")*+"[,;|\t](?:[^"\r\n]*[,;|\t])?)*"(?:[^"]|"")*+"(?:[\r\n]|$)'
_HEAD_LINES = 200
_MAX_REJECTS = 100_000
_REJECTS = rf"""
SELECT line, CAST(error_type AS VARCHAR), csv_line FROM reject_errors
WHERE NOT regexp_full_match(csv_line, ?) OR (SELECT count(*) FROM reject_errors) >= {_MAX_REJECTS} ORDER BY line LIMIT 1
"""
_PROBLEMS = {
    "MISSING COLUMNS": (
        "has too few values",
        "Mend the line, or add PAD_ROWS = true to ATTACH TABLE to fill short rows with NULL. Check DELIMITER and SKIP.",
    ),
    "TOO MANY COLUMNS": ("has too many values", "Quote the value that holds a delimiter, or set DELIMITER or SKIP."),
    "LINE SIZE OVER MAXIMUM": ("is longer than 2 MB", "Look for a quote that is never closed, or use JSON or Parquet."),
    "UNQUOTED VALUE": ("has a stray quote", "Mend the line, or add QUOTE = '' or ESCAPE = '\\' to ATTACH TABLE."),
}


@dataclass(frozen=True)
class Delimited:
    arguments: str  # of read_csv
    width: int
    spaced: bool
    spells_null: bool  # if so, a NULL is something that the row has in it
    skips_totals: bool
    skips_empty_rows: bool = False  # only where there are any, since it takes every column to tell

    def query(self, readings: Sequence[tuple[int, Reading, int]]) -> tuple[str, str]:
        cell = "nullif(ltrim(v{}, ' '), '')" if self.spaced else "v{}"
        targets = "".join(
            f", {each.template.replace(VALUE, cell.format(at))} AS c{name}" for at, each, name in readings
        )
        return f"(SELECT file_index{targets} FROM read_csv(", f", {self.arguments}) WHERE {self.condition})"

    @property
    def condition(self) -> str:
        return f"{self.has_values if self.skips_empty_rows else 'true'}" + f" AND NOT {_IS_TOTAL}" * self.skips_totals

    @property
    def has_values(self) -> str:
        cells = ", ".join(f"coalesce(v{at}, 'x')" if self.spells_null else f"v{at}" for at in range(self.width))
        return f"{trimmed(f'concat({cells})')} <> ''"


def survey(connection: DuckDBPyConnection, file: TextFile, options: ReadOptions, usual: str) -> Survey | None:
    if not (heading := _heading(connection, file, options, usual)):
        return None
    width = len(heading.names)
    check_width(file, width)
    arguments = _arguments(file, options, heading.delimiter, heading.skip, width)
    syntax = Delimited(arguments, width, heading.spaced, bool(options.null), bool(options.skip_totals))
    cells = ", ".join(f"v{at}" for at in range(width))
    # One more cell says what kind of row it is.
    row = f"""CASE WHEN NOT {syntax.has_values} THEN 'empty' WHEN NOT {_IS_TOTAL} THEN 'row'
        WHEN list_count([{cells}]) < {width} THEN 'total with gaps' ELSE 'total' END"""
    rows = f"""SELECT [{cells}, {row}] AS cells FROM read_csv({file.sql}, {arguments}, store_rejects = true,
        rejects_limit = {_MAX_REJECTS}) WHERE {syntax.condition}"""
    values = f"SELECT unnest(range({width + 1})) AS key, {trimmed('unnest(cells)')} AS value FROM ({rows})"
    kind = f"CASE WHEN key = {width} THEN value ELSE {cell_kind('value', options.date_format)} END"
    connection.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
    seen = tally(connection, f"SELECT *, {kind} AS kind FROM ({values})")
    blank = rf'[\s\x{{{ord(heading.delimiter):x}}}]*|\s*""\s*|\s*\x1a'
    for line, fault, text in connection.execute(_REJECTS, [blank]).fetchall():
        raise _rejection(file, line, fault, text)
    counts = Counter({each.kind: each.total for each in seen.get(width, ())})
    if options.skip_totals is None and width > 1:
        _refuse_total(connection, file, counts, seen.get(0, ()))
    if connection.execute("FROM reject_errors LIMIT 1").fetchall():  # all of which are blank
        syntax = replace(syntax, arguments=f"{arguments}, ignore_errors = true", skips_empty_rows=True)
    elif counts["empty"] and not options.keep_empty_rows:
        syntax = replace(syntax, skips_empty_rows=True)
    count = counts.total() - counts["empty"] * syntax.skips_empty_rows
    columns = tuple((name, seen.get(at, ())) for at, name in enumerate(heading.names))
    return Survey(file, syntax, count, columns, "." if heading.delimiter == "," else None)


def _heading(connection: DuckDBPyConnection, file: TextFile, options: ReadOptions, usual: str) -> Heading | None:
    head = f"SELECT coalesce(line, '') FROM {file.lines()} LIMIT {_HEAD_LINES + (options.skip or 0)}"
    lines = [line for (line,) in connection.execute(head).fetchall()]
    if any("\0" in line for line in lines[:1]):
        raise _rejection(file, 1, "INVALID ENCODING", "")
    if not (heading := find_heading(file, lines, options, usual)) and len(lines) >= _HEAD_LINES:
        raise file.error(None, f"begins with {len(lines)} empty lines", "Add SKIP = their number to ATTACH TABLE.")
    return heading


def _refuse_total(connection: DuckDBPyConnection, file: TextFile, counts: Counter[str], first: Sequence[Seen]) -> None:
    """Read as data, it would double every sum. A row that is like the others may well be data."""
    only_text = any(each.kind == "text" and each.total == 1 for each in first) and counts["row"]
    if counts["total with gaps"] + counts["total"] == 1 and (counts["total with gaps"] or only_text):
        line, label = find_line(connection, file, rf'^\W*({_TOTAL})["\s]*[,;|\t]') or (None, "Total")
        hint = "Add SKIP_TOTALS = true to ATTACH TABLE to leave it out, or SKIP_TOTALS = false to keep it."
        raise file.error(line, f"may be data or the total of other rows: {excerpt(label)}", hint)


def _arguments(file: TextFile, options: ReadOptions, delimiter: str, skip: int, width: int) -> str:
    texts = {
        "delim": delimiter,
        "nullstr": (options.null or ("",))[0],
        "quote": options.quote_mark,
        "escape": options.quote_mark and (options.escape or options.quote_mark),
    }
    columns = ", ".join(f"v{at}: 'VARCHAR'" for at in range(width))
    return ", ".join(
        [
            f"columns = {{{columns}}}, skip = {skip}, allow_quoted_nulls = false",
            *(f"{name} = {duck_literal(text)}" for name, text in texts.items()),
            *["null_padding = true, parallel = false"] * options.pad_rows,
            csv_arguments(file.compression, file.encoding),
        ]
    )


def _rejection(file: TextFile, line: int, kind: str, text: str) -> SqlError:
    if kind == "INVALID ENCODING":
        hint = "Save it as UTF-8, or add ENCODING = 'latin-1' or 'utf-16' to ATTACH TABLE."
        return file.error(line, f"is not {file.encoding} text", hint, SqlState.CHARACTER_NOT_IN_REPERTOIRE)
    # DuckDB takes an unexpected kind of line ending after a quote for more of the value.
    if kind == "INVALID STATE" or (kind == "UNQUOTED VALUE" and re.match(_WELL_QUOTED, text.lstrip())):
        return file.error(line, *MIXED_ENDINGS)
    problem, hint = _PROBLEMS.get(kind, (f"cannot be read ({kind.lower()})", "Mend the line."))
    return file.error(line, f"{problem}: {excerpt(text.strip())}", hint)
