"""This module reads CSV and TSV. DuckDB gives every cell as text, and guesses nothing."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pgmoor.errors import SqlError
from pgmoor.lake.plain.options import ReadOptions
from pgmoor.lake.text import lines, totals
from pgmoor.lake.text.heading import COMMENT, TOO_LONG, Heading, find_heading
from pgmoor.lake.text.labels import refuse_labels
from pgmoor.lake.text.source import TextFile, excerpt, find_line
from pgmoor.lake.text.spellings import cell_kind, trimmed
from pgmoor.lake.text.survey import VALUE, ReaderCall, Reading, Seen, Survey, check_width, has_only, is_typed, tally
from pgmoor.lake.text.tidying import Recipe, row_pattern
from pgmoor.sql.quoting import duck_literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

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
    "LINE SIZE OVER MAXIMUM": TOO_LONG,
    "UNQUOTED VALUE": ("has a stray quote", "Mend the line, or add QUOTE = '' or ESCAPE = '\\' to ATTACH TABLE."),
}
_ROW_COUNT = re.compile(r"\(\d+ rows?(?: affected)?\)")  # with which psql and sqlcmd end their output
_HINT_TOTALS = "Add SKIP_TOTALS = true to ATTACH TABLE to leave such rows out, or SKIP_TOTALS = false to keep them."
_ENDINGS = {"\n": r"\n", "\r": r"\r", "\r\n": r"\r\n"}

Tally = Mapping[int, Sequence[Seen]]  # by column


@dataclass(frozen=True)
class Delimited:
    call: ReaderCall
    width: int
    spaced: bool
    spells_null: bool  # if so, a NULL is something that the row has in it
    escaped_nulls: tuple[str, ...]  # markers that DuckDB refuses, since they have the escape character in them
    left_out: tuple[str, ...] = ()  # conditions on rows, only where some meet them, since they take more columns

    def query(self, readings: Sequence[tuple[int, Reading, int]]) -> tuple[str, str]:
        cell = "nullif(ltrim({}, ' '), '')" if self.spaced else "{}"
        targets = "".join(
            f", {each.template.replace(VALUE, cell.format(self.cell(at)))} AS c{name}" for at, each, name in readings
        )
        before, after = self.call.around()
        return f"(SELECT file_index{targets} FROM {before}", f"{after} WHERE {self.condition})"

    def cell(self, at: int) -> str:
        value = f"v{at}"
        for marker in self.escaped_nulls:
            value = f"nullif({value}, {duck_literal(marker)})"
        return value

    def with_arguments(self, more: str) -> "Delimited":
        return replace(self, call=replace(self.call, arguments=f"{self.call.arguments}, {more}"))

    @property
    def condition(self) -> str:
        return " AND ".join(f"NOT ({rows})" for rows in self.left_out) or "true"

    @property
    def is_empty(self) -> str:
        cells = ", ".join(f"coalesce(v{at}, 'x')" if self.spells_null else f"v{at}" for at in range(self.width))
        if self.width == 1:  # writers quote a lone empty cell so that its row is not taken for an empty line
            return f"{trimmed(f'concat({cells})')} = '' AND v0 IS DISTINCT FROM ''"
        return f"{trimmed(f'concat({cells})')} = ''"


def survey(connection: "DuckDBPyConnection", file: TextFile, options: ReadOptions, usual: str) -> Survey | None:
    if not (heading := find_heading(file, options, usual)):
        return None
    check_width(file, len(heading.names))
    return _Examination(connection, file, options, heading).run()


class _Examination:
    def __init__(
        self, connection: "DuckDBPyConnection", file: TextFile, options: ReadOptions, heading: Heading
    ) -> None:
        self._connection = connection
        self._file = file
        self._heading = heading
        self._width = len(heading.names)
        self._lines = lines.examine(file, heading.delimiter, options)
        if options.comment is None and _ROW_COUNT.fullmatch(self._lines.last):
            options = replace(options, comment=self._lines.last)
        self._options = options
        call = _call(file, options, heading, self._lines)
        self._syntax = Delimited(call, self._width, heading.spaced, any(options.null or ()), _escaped_nulls(options))
        self._is_total = totals.is_total(self._width, totals.LABEL)
        self._may_be_total = totals.is_total(self._width, totals.LOOSE_LABEL)

    def run(self) -> Survey:
        options = self._options
        seen, counts = self._tally(self._syntax)
        syntax = self._syntax
        if self._connection.execute("FROM reject_errors LIMIT 1").fetchall():  # all of which are blank
            syntax = syntax.with_arguments("ignore_errors = true")
        skips_empty = syntax != self._syntax or bool(counts["empty"] and not options.keep_empty_rows)
        if self._width > 1 and self._heading.delimiter in "\t|" and options.quote is None and not self._lines.are_rows:
            above = len(self._heading.above)
            rows = counts.total() - counts["empty"]
            lines.refuse_swallowed_rows(self._file, self._heading.delimiter, above, self._width, rows)
        if left_out := self._rows_to_leave_out(syntax, seen, counts):
            syntax = replace(syntax, left_out=left_out)
            seen, counts = self._tally(replace(self._syntax, left_out=left_out))
        if not options.is_all_text:
            self._refuse_notes(seen, counts, syntax.call.on(self._file))
            refuse_labels(self._file, self._heading, seen, options)
        if skips_empty:
            syntax = replace(syntax, left_out=(*syntax.left_out, syntax.is_empty))
            del counts["empty"]
        columns = tuple((name, tuple(seen.get(at, ()))) for at, name in enumerate(self._heading.names))
        return Survey(self._file, syntax, counts.total(), columns, "." if self._heading.delimiter == "," else None)

    def _tally(self, syntax: Delimited) -> tuple[Tally, Counter[str]]:
        """Return the kinds of value in each column, and how many rows there are of each kind."""
        width = self._width
        options = self._options
        cells = ", ".join(f"v{at}" for at in range(width))
        row = f"""CASE WHEN {syntax.is_empty} THEN 'empty' WHEN {self._is_header} THEN 'header'
            WHEN NOT {self._may_be_total} THEN CASE WHEN {self._is_note} THEN 'note' ELSE 'row' END
            WHEN NOT {self._is_total} THEN 'loose total'
            WHEN list_count([{cells}]) < {width} THEN 'total with gaps' ELSE 'total' END"""
        source = syntax.with_arguments(f"store_rejects = true, rejects_limit = {_MAX_REJECTS}").call.on(self._file)
        read = ", ".join(map(syntax.cell, range(width)))
        rows = f"SELECT [{read}, {row}] AS cells FROM {source} WHERE {syntax.condition}"
        values = f"SELECT unnest(range({width + 1})) AS key, {trimmed('unnest(cells)')} AS value FROM ({rows})"
        kind = cell_kind("value", options.date_format, markers=options.null is None)
        self._connection.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
        kinds = f"SELECT *, CASE WHEN key = {width} THEN value ELSE {kind} END AS kind FROM ({values})"
        seen = tally(self._connection, kinds)
        blank = rf'[\s\x{{{ord(self._heading.delimiter):x}}}]*|\s*""\s*|\s*\x1a\s*'
        for line, fault, text in self._connection.execute(_REJECTS, [blank]).fetchall():
            raise self._rejection(line, fault, text)
        return seen, Counter({each.kind: each.total for each in seen.pop(width, ())})

    @property
    def _is_note(self) -> str:
        comment = f"regexp_matches(v0, '^{COMMENT.pattern}')"
        if self._width == 1:
            return comment
        others = ", ".join(f"v{at}" for at in range(1, self._width))
        return rf"""({comment} OR coalesce({others}) IS NULL AND regexp_matches(v0, '^[^\s"]+ .*\pL'))"""

    @property
    def _is_header(self) -> str:
        if self._options.header is False or self._width == 1:
            return "false"
        first, *others = map(duck_literal, self._heading.names)
        rest = ", ".join(f"coalesce({trimmed(f'v{at}')}, '')" for at in range(1, self._width))
        return f"""CASE WHEN coalesce(trim(v0, ' "' || chr(65279)), '') = {first}
            THEN [{rest}] = [{", ".join(others)}] ELSE false END"""

    def _rows_to_leave_out(self, syntax: Delimited, seen: Tally, counts: Counter[str]) -> tuple[str, ...]:
        left_out = []
        if counts["header"] and (self._width > 2 or any(map(is_typed, seen.values()))):  # files were put end to end
            left_out.append(self._is_header)
        skip = self._options.skip_totals
        labelled = counts["total"] + counts["total with gaps"]
        if skip is False or (self._width == 1 and not skip):
            return tuple(left_out)
        rows = syntax.call.on(self._file)
        if not labelled + counts["loose total"]:
            return *left_out, *self._unlabelled_total(syntax, seen, counts)
        loose = bool(counts["loose total"]) and totals.add_up(self._connection, rows, self._may_be_total, seen)
        if skip:
            return *left_out, self._may_be_total if loose else self._is_total
        label = rf"^[^\w\n]*{totals.LABEL}[^\w\n]*?(?:{re.escape(self._heading.delimiter)}|$)"
        plain = totals.stand_out(counts, seen, self._lines.last if re.match(label, self._lines.last) else "")
        if plain and labelled == 1 and not totals.are_only_text(labelled, seen):
            plain = not totals.is_ordinary(self._connection, rows, self._width, seen)
        if loose or plain or (labelled and totals.add_up(self._connection, rows, self._is_total, seen)):
            raise self._doubt_total(rows, self._is_total if labelled else self._may_be_total)
        return tuple(left_out)

    def _unlabelled_total(self, syntax: Delimited, seen: Tally, counts: Counter[str]) -> tuple[str, ...]:
        """Find a spreadsheet's sums: the last row alone lacks a first cell, and adds up the others."""
        last = self._lines.last
        gaps = sum(each.total for each in seen.get(0, ()) if each.kind == "null") - counts["empty"]
        if not last.startswith(self._heading.delimiter) or gaps != 1 or counts["row"] < 3:
            return ()
        condition = f"v0 IS NULL AND NOT ({syntax.is_empty})"
        if not totals.add_up(self._connection, syntax.call.on(self._file), condition, seen):
            return ()
        if self._options.skip_totals:
            return (condition,)
        line = find_line(self._file, f"^{re.escape(last)}")
        raise self._file.error(line, f"may be data or the total of other rows: {excerpt(last)}", _HINT_TOTALS)

    def _doubt_total(self, rows: str, condition: str) -> SqlError:
        cells = ", ".join(f"nullif(v{at}, '')" for at in range(self._width))
        query = f"SELECT coalesce({cells}) FROM {rows} WHERE {condition} LIMIT 1"
        [(label,)] = self._connection.execute(query).fetchall()
        line = find_line(self._file, rf"^[^\w\n]*{re.escape(label)}(?![\w ])")
        return self._file.error(line, f"may be data or the total of other rows: {excerpt(label)}", _HINT_TOTALS)

    def _refuse_notes(self, seen: Tally, counts: Counter[str], rows: str) -> None:
        """Refuse comments and footnotes that have as many cells as a row, and are the only text in a column."""
        if self._options.comment is not None or not counts["note"]:
            return
        [(note,)] = self._connection.execute(f"SELECT v0 FROM {rows} WHERE {self._is_note} LIMIT 1").fetchall()
        comment = COMMENT.match(note)
        columns = seen.values() if comment else [seen[0]]
        if any(has_only(each, counts["note"]) for each in columns):
            marker = comment[1] if comment else note.split()[0]
            hint = f"Add COMMENT = {duck_literal(marker)} to ATTACH TABLE, or COMMENT = '' if it is data."
            line = find_line(self._file, rf"^\W?{re.escape(note)}")
            raise self._file.error(line, f"may be a comment or data: {excerpt(note)}", hint)

    def _rejection(self, line: int, kind: str, text: str) -> SqlError:
        problem, hint = _PROBLEMS.get(kind, (f"cannot be read ({kind.lower()})", "Mend the line."))
        if comment := re.match(r"\s*(#|//)", text):
            hint = f"Add COMMENT = '{comment[1]}' to ATTACH TABLE if it is a comment, or else mend the line."
        recipe = self._syntax.call.recipe
        return self._file.error(line + (recipe.dropped if recipe else 0), f"{problem}: {excerpt(text.strip())}", hint)


def _escaped_nulls(options: ReadOptions) -> tuple[str, ...]:
    r"""Return the NULL markers that hold the escape character, such as MySQL's \N."""
    escape = options.escape if options.quote_mark else None
    return tuple(marker for marker in options.null or () if escape and escape in marker)


def _call(file: TextFile, options: ReadOptions, heading: Heading, found: lines.Lines) -> ReaderCall:
    quote = options.quote_mark
    escape = (options.escape or quote) if quote else ""
    ending = found.ending
    skip = len(heading.above)
    recipe = Recipe(file.compression, file.encoding)
    row = row_pattern(options.comment, heading.delimiter, quote, escape)
    if options.comment or not ending:
        recipe, ending = replace(recipe, row=row), "\n"
    elif not found.are_rows:
        for _ in replace(recipe, row=row, dropped=skip).apply(file.path):  # only to see that every quote is closed
            pass
    if not recipe.changes_nothing or not lines.has_plain_quotes("\n".join(heading.above), heading.delimiter, options):
        recipe, skip = replace(recipe, dropped=skip), 0
    columns = ", ".join(f"v{at}: 'VARCHAR'" for at in range(len(heading.names)))
    # DuckDB wants at least one marker, and no unquoted cell is a line break.
    nulls = [marker for marker in options.null or ("",) if marker not in _escaped_nulls(options)] or ["\n"]
    arguments = [
        f"columns = {{{columns}}}, skip = {skip}, auto_detect = false, header = false, allow_quoted_nulls = false",
        f"delim = {duck_literal(heading.delimiter)}, quote = {duck_literal(quote)}, escape = {duck_literal(escape)}",
        f"nullstr = [{', '.join(map(duck_literal, nulls))}], new_line = '{_ENDINGS[ending]}'",
        f"compression = '{file.compression if recipe.changes_nothing else 'none'}'",
    ]
    if options.pad_rows:
        arguments.append("null_padding = true")
    if options.pad_rows or not found.are_rows:  # a thread that starts inside a cell would take its lines for rows
        arguments.append("parallel = false")
    return ReaderCall("read_csv", None if recipe.changes_nothing else recipe, ", ".join(arguments))
