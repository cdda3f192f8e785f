"""The delimiter and the header of a CSV file, from its first lines."""

import csv
import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from pgmoor.lake.options import ReadOptions
from pgmoor.lake.text.survey import MAX_ROW_BYTES, TextFile, excerpt

_DELIMITERS = ",;\t|"
_DATA = re.compile(r"[-+]?[\d.,]*\d|\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}([T ].*\d.*)?")
_YEAR = re.compile(r"(19|20)\d\d")

csv.field_size_limit(MAX_ROW_BYTES)


class Heading(NamedTuple):
    delimiter: str
    skip: int  # the rows before the data
    names: list[str]
    spaced: bool = False  # a space follows each delimiter


class _Row(NamedTuple):
    number: int  # of rows up to this one
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [position for position, cell in enumerate(self.cells) if cell]


def find_heading(file: TextFile, lines: list[str], options: ReadOptions, usual: str) -> Heading | None:
    """None if the file has nothing in it. `usual` is the delimiter that its format is named after."""
    delimiter = options.delimiter or _delimiter(file, lines, options, usual)
    if not (rows := _rows(lines, delimiter, options)):
        return None
    first = rows[0] if options.skip is not None or options.header is False else _after_titles(file, rows)
    if options.header is False:
        return Heading(delimiter, options.skip or 0, [f"column_{at + 1}" for at in range(len(first.cells))])
    values = [cell for cell in first.cells if _DATA.fullmatch(cell)]
    years = len(values) > 1 and all(map(_YEAR.fullmatch, values)) and len(set(values)) == len(values)
    if options.header is None and values and not years:
        problem = f"may be a header or data, since it has the value {excerpt(values[0])}"
        hint = "Add HEADER = true or HEADER = false to ATTACH TABLE, or SKIP = the number of rows above the header."
        raise file.error(first.line, problem, hint)
    line = lines[first.line - 1]
    spaced = line.count(f"{delimiter} ") == line.count(delimiter) == len(first.cells) - 1 > 0
    return Heading(delimiter, first.number, first.cells, spaced)


def _rows(lines: list[str], delimiter: str, options: ReadOptions) -> list[_Row]:
    """Those with something in them."""
    reader = csv.reader(
        (line + "\n" for line in lines),
        delimiter=delimiter,
        quotechar=options.quote_mark or None,
        quoting=csv.QUOTE_MINIMAL if options.quote_mark else csv.QUOTE_NONE,
        escapechar=None if options.escape == options.quote_mark else options.escape,
        skipinitialspace=delimiter != " ",
    )
    rows = (_Row(number, reader.line_num, [cell.strip() for cell in cells]) for number, cells in enumerate(reader, 1))
    return [row for row in rows if any(row.cells) and row.number > (options.skip or 0)]


def _delimiter(file: TextFile, lines: list[str], options: ReadOptions, usual: str) -> str:
    """The one that splits the most rows into the same number of cells."""
    if declared := re.fullmatch(r'"?sep=([ -~\t])"?', lines[0] if lines else ""):  # as Excel reads it
        return declared[1]
    scores = {}
    for delimiter in _DELIMITERS.replace(options.quote_mark, "").replace(options.escape or "", ""):
        rows = _rows(lines, delimiter, options)
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        if widths and (
            widths.total() * 2 >= len(rows) or len(rows[-1].cells) > 1 < widths.total() or len(rows[0].cells) > 1
        ):
            scores[delimiter] = max(widths.values()), widths.total()
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if not best or (usual == "\t" and usual in best):
        return usual
    if len(best) > 1:
        line = _rows(lines, best[0], options)[0].line
        problem = f"can be split at {best[0]!r} or at {best[1]!r}: {excerpt(lines[line - 1])}"
        raise file.error(line, problem, f"Add DELIMITER = {best[0]!r} or DELIMITER = {best[1]!r} to ATTACH TABLE.")
    return best[0]


def _after_titles(file: TextFile, rows: list[_Row]) -> _Row:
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
    # One bare word may as well head a single column, whose values have commas in them.
    if at == 1 and header.number == first.number + 1 and len(first.cells) == 1 and first.cells[0].isidentifier():
        doubtful = True
    elif at:  # rows that fill little of the table are no titles if what follows has gaps too
        doubtful = len(header.filled) < len(range(header.filled[0], width)) and len(first.filled) > 1
    else:
        doubtful = width == 1 and len(rows) > 2 and " " in first.cells[0] and _ends_a_title(rows)
    if doubtful:
        problem = f"may be a title or the header: {excerpt(first.cells[first.filled[0]])}"
        raise file.error(first.line, problem, "Add SKIP = the number of rows above the header to ATTACH TABLE.")
    return header


def _ends_a_title(rows: list[_Row]) -> bool:
    """In a single column: whether an empty row comes early, and what follows it could be a header."""
    return any(row.number > above.number + 1 and not _DATA.fullmatch(row.cells[0]) for above, row in pairwise(rows[:4]))
