"""This module finds the delimiter and the header of a CSV file, from its first lines."""

import csv
import re
from collections import Counter
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from pgmoor.lake.plain.options import ReadOptions
from pgmoor.lake.text.source import LINE_END, MAX_ROW_BYTES, TextFile, excerpt
from pgmoor.lake.text.spellings import MARKERS

MAX_LINE_BYTES = 2_000_000  # DuckDB's
TOO_LONG = "is longer than 2 MB", "Look for a quote that is never closed, or use JSON or Parquet."
COMMENT = re.compile(r"(#|//)\S* ")
_DELIMITERS = ",;\t|"
_DATA = re.compile(r"[-+]?[\d.,]*\d|\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}([T ].*\d.*)?")
_HEAD_LINES = 200
_MAX_EXTRA_HEADERS = 3
_MAX_TITLES = 3  # that are believed with nothing else to show for it
_YEAR = re.compile(r"(19|20)\d\d")

csv.field_size_limit(MAX_ROW_BYTES)


class Row(NamedTuple):
    number: int  # of rows up to this one
    line: int  # its last
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [position for position, cell in enumerate(self.cells) if cell]

    @property
    def has_data(self) -> bool:
        return any(map(_DATA.fullmatch, self.cells))


class Heading(NamedTuple):
    delimiter: str
    above: list[str]  # the lines before the data
    names: list[str]
    spaced: bool = False  # a space follows each delimiter
    number: int = 0  # of the row with the names
    labels: tuple[Row, ...] = ()  # the first rows of data, as long as they could be more of the header


def find_heading(file: TextFile, options: ReadOptions, usual: str) -> Heading | None:
    """Return None if the file has nothing in it. `usual` is the delimiter that its format is named after."""
    lines = _first_lines(file, options)
    delimiter = options.delimiter or _delimiter(file, lines, options, usual)
    every = _rows(lines, delimiter, options)
    if not (rows := _filled(every, options)):
        if len(lines) >= _HEAD_LINES + (options.skip or 0):
            raise file.error(None, f"begins with {len(lines)} empty lines", f"Add SKIP = {len(lines)} to ATTACH TABLE.")
        return None
    if options.header is False:
        above = every[options.skip - 1].line if options.skip else 0
        return Heading(delimiter, lines[:above], [f"column_{at + 1}" for at in range(len(rows[0].cells))])
    first = rows[0] if options.skip is not None else _after_titles(file, rows, options)
    values = [cell for cell in first.cells if _DATA.fullmatch(cell)]
    years = len(values) > 1 and all(map(_YEAR.fullmatch, values)) and len(set(values)) == len(values)
    if options.header is None and values and not years:
        problem = f"may be a header or data, since it has the value {excerpt(values[0])}"
        hint = "Add HEADER = true or HEADER = false to ATTACH TABLE, or SKIP = the number of rows above the header."
        raise file.error(first.line, problem, hint)
    below = [row for row in rows if row.number > first.number]
    if options.skip is None and not options.header_rows and not options.is_all_text:
        _refuse_other_header(file, first, below, options)
    line = lines[first.line - 1]
    spaced = line.count(f"{delimiter} ") == line.count(delimiter) == len(first.cells) - 1 > 0
    last = every[: first.number + (options.header_rows or 1) - 1][-1]
    labels = () if options.header_rows else tuple(takewhile(lambda row: not row.has_data, below[:_MAX_EXTRA_HEADERS]))
    return Heading(delimiter, lines[: last.line], first.cells, spaced, first.number, labels)


def _first_lines(file: TextFile, options: ReadOptions) -> list[str]:
    """Return the first lines, with comments as empty ones."""
    wanted = _HEAD_LINES + (options.skip or 0)
    lines = [""]
    for piece in file.pieces():
        lines[-1:] = LINE_END.split(lines[-1] + piece, maxsplit=wanted)
        if len(lines) > wanted:
            break
        if len(lines[-1]) > MAX_LINE_BYTES:
            raise file.error(len(lines), *TOO_LONG)
    comment = options.comment
    return ["" if comment and line.lstrip(" ").startswith(comment) else line for line in lines[:wanted]]


def _rows(lines: list[str], delimiter: str, options: ReadOptions) -> list[Row]:
    reader = csv.reader(
        (line + "\n" for line in lines),
        delimiter=delimiter,
        quotechar=options.quote_mark or None,
        quoting=csv.QUOTE_MINIMAL if options.quote_mark else csv.QUOTE_NONE,
        escapechar=None if options.escape == options.quote_mark else options.escape,
        skipinitialspace=delimiter != " ",
    )
    return [Row(number, reader.line_num, [cell.strip() for cell in cells]) for number, cells in enumerate(reader, 1)]


def _filled(rows: list[Row], options: ReadOptions) -> list[Row]:
    return [row for row in rows[options.skip or 0 :] if any(row.cells)]


def _delimiter(file: TextFile, lines: list[str], options: ReadOptions, usual: str) -> str:
    """Return the delimiter that splits the most rows into the same number of cells."""
    if declared := re.fullmatch(r'"?sep=([ -~\t])"?', lines[0]):  # as Excel reads it
        return declared[1]
    bare = lines
    if mark := re.escape(options.quote_mark):  # under a wrong delimiter, the lines of a quoted cell would count as rows
        quoted = rf"(?<![^{_DELIMITERS}\n]) ?{mark}(?:[^{mark}]++|{mark}{mark})++(?:{mark}(?![^{_DELIMITERS}\n])|\Z)"
        bare = re.sub(quoted, "x", "\n".join(lines)).split("\n")
    scores = {}
    for delimiter in _DELIMITERS.replace(options.quote_mark, "").replace(options.escape or "", ""):
        rows = _filled(_rows(bare, delimiter, options), options)
        if delimiter != usual and _is_only_in_values(rows):
            continue
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        is_common = widths.total() * 2 >= len(rows) or (widths.total() > 1 and len(rows[-1].cells) > 1)
        if widths and (is_common or len(rows[0].cells) > 1):
            scores[delimiter] = max(widths.values()), widths.total()
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if not best or (usual == "\t" and usual in best):
        return usual
    if len(best) > 1:
        line = _filled(_rows(lines, best[0], options), options)[0].line
        problem = f"can be split at {best[0]!r} or at {best[1]!r}: {excerpt(lines[line - 1])}"
        raise file.error(line, problem, f"Add DELIMITER = {best[0]!r} or DELIMITER = {best[1]!r} to ATTACH TABLE.")
    return best[0]


def _is_only_in_values(rows: list[Row]) -> bool:
    """Return whether a delimiter spares the first row, splits others only here and there, and sets no number apart."""
    runs = [is_split for is_split, _ in groupby(len(row.cells) > 1 for row in rows)]
    return len(runs) > 3 and not runs[0] and not any(row.has_data for row in rows if len(row.cells) > 1)


def _refuse_other_header(file: TextFile, header: Row, below: list[Row], options: ReadOptions) -> None:
    """What was taken for the header may be a comment, or the first of some lines about the table."""
    if not below:
        return
    comment = COMMENT.match(header.cells[0])
    if comment and options.comment is None and not below[0].has_data:
        hint = f"Add COMMENT = '{comment[1]}' to ATTACH TABLE, or COMMENT = '' if it is the header."
        raise file.error(header.line, f"may be a comment or the header: {excerpt(header.cells[0])}", hint)
    for at, (above, row) in enumerate(pairwise([header, *below[:30]])):
        if row.number > above.number + 1 and _heads(row, below[at + 1 :]):
            problem = f"may be data or the header, since it follows an empty row: {excerpt(row.cells[row.filled[0]])}"
            hint = f"Add SKIP = {row.number - 1} to ATTACH TABLE if it is the header, or HEADER_ROWS = 1 if it is data."
            raise file.error(row.line, problem, hint)


def _heads(row: Row, below: list[Row]) -> bool:
    """Return whether it has only words, one of them above nothing but numbers or dates."""
    if row.has_data or len(row.filled) < 2:
        return False
    named = [at for at in row.filled if row.cells[at] not in MARKERS]
    for at in named:
        cells = [each.cells[at] for each in below if at in each.filled and each.cells[at] not in MARKERS]
        if cells and all(map(_DATA.fullmatch, cells)):
            return True
    return False


def _after_titles(file: TextFile, rows: list[Row], options: ReadOptions) -> Row:
    """A title fills at most half of the table's width, from the left, or has an empty row below it."""
    width = max(row.filled[-1] + 1 for row in rows)
    at = 0
    while at + 1 < len(rows):
        row, below = rows[at], rows[at + 1]
        apart = below.number > row.number + 1
        short = row.filled[-1] < width // 2 or (apart and len(row.filled) == 1 and width > 2)
        if not (short or (apart and len(row.cells) < len(below.cells))):
            break
        at += 1
    first, header = rows[0], rows[at]
    hint = "Add SKIP = the number of rows above the header to ATTACH TABLE."
    if _may_be_one_column(rows, at, width, options):
        doubtful = True
        hint += " If there is only one column, set DELIMITER to a character that the file lacks."
    elif at:  # rows that fill little of the table are no titles if what follows has gaps too
        doubtful = len(header.filled) < len(range(header.filled[0], width)) and len(first.filled) > 1
    else:
        doubtful = width == 1 and len(rows) > 2 and " " in first.cells[0] and _ends_a_title(rows)
    if doubtful:
        problem = f"may be a title or the header: {excerpt(first.cells[first.filled[0]])}"
        raise file.error(first.line, problem, hint)
    return header


def _may_be_one_column(rows: list[Row], titles: int, width: int, options: ReadOptions) -> bool:
    """What look like titles may be the name and first values of a column whose other values hold a delimiter."""
    first, header = rows[0], rows[titles]
    if not titles or header.number > first.number + titles or any(len(row.cells) > 1 for row in rows[:titles]):
        return False
    if titles == 1 and first.cells[0].isidentifier():
        return True
    is_table = _heads(header, rows[titles + 1 :]) or (width > 2 and titles <= _MAX_TITLES)
    return not is_table and not options.delimiter and options.header is None


def _ends_a_title(rows: list[Row]) -> bool:
    """Return whether a single column has an empty row early, followed by what could be a header."""
    return any(row.number > above.number + 1 and not _DATA.fullmatch(row.cells[0]) for above, row in pairwise(rows[:4]))
