"""A row of units or questions may follow the header. As data it would be a made-up row, and make its columns text."""

import math
import re
from collections.abc import Mapping, Sequence

from pgmoor.errors import SqlError
from pgmoor.lake.plain.options import ReadOptions
from pgmoor.lake.text.heading import Heading, Row
from pgmoor.lake.text.source import TextFile, excerpt
from pgmoor.lake.text.spellings import MARKERS
from pgmoor.lake.text.survey import Seen, has_only

_UNIT = re.compile(r"[(\[].*[)\]]|\D*[°%/€$£²³]\D*|[kcm]?[gmslW]|kWh|h|min|deg[CF]?|pcs|EUR|USD|GBP")
_DASHES = re.compile(r":?-+:?|=+")
_ODDS = 6  # against all of a column's text coming first by chance


def refuse_labels(file: TextFile, heading: Heading, seen: Mapping[int, Sequence[Seen]], options: ReadOptions) -> None:
    if heading.labels and _is_underline(row := heading.labels[0]):
        raise _doubt(file, heading, row, f"since it has only dashes: {excerpt(row.cells[0])}")
    absent = ("", *(options.null or MARKERS))
    found: dict[int, list[Row]] = {}  # the rows that have all of a column's text
    odds = 1
    for at in range(len(heading.names)):
        rows = [row for row in heading.labels if at < len(row.cells) and row.cells[at] not in absent]
        if rows and not any(row.cells[at][0].isdigit() for row in rows) and has_only(seen[at], len(rows)):
            found[at] = rows
            odds *= math.comb(sum(each.total for each in seen[at] if each.kind != "null"), len(rows))
    if not found:
        return
    at = max(found, key=lambda at: found[at][-1].number)
    row = found[at][-1]
    if odds < _ODDS and all(row.cells) and not _UNIT.fullmatch(row.cells[at]):
        return
    raise _doubt(file, heading, row, f"since only it has text in column {at + 1}: {excerpt(row.cells[at])}")


def _is_underline(row: Row) -> bool:
    """Recognise an underline as sqlcmd, SQL*Plus and Markdown draw it. Single dashes are more likely missing values."""
    cells = [row.cells[at] for at in row.filled]
    return all(map(_DASHES.fullmatch, cells)) and any(len(cell) > 2 for cell in cells)


def _doubt(file: TextFile, heading: Heading, row: Row, reason: str) -> SqlError:
    rows = row.number - heading.number + 1
    hint = f"Add HEADER_ROWS = {rows} to ATTACH TABLE to leave it out, or HEADER_ROWS = 1 to keep it."
    hint += f" If it is the header, add SKIP = {row.number - 1}."
    return file.error(row.line, f"may be data or more of the header, {reason}", hint)
