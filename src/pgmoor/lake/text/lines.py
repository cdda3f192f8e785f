"""This module finds how a CSV file's lines end and whether each is a row, which DuckDB's reader depends on."""

import re
from typing import NamedTuple

from pgmoor.lake.plain.options import ReadOptions
from pgmoor.lake.text.source import LINE_END, TextFile, excerpt


class Lines(NamedTuple):
    ending: str | None  # None if they differ, counting those inside cells
    are_rows: bool  # no quoted cell can have a line break in it
    last: str  # the last that has something in it


def examine(file: TextFile, delimiter: str, options: ReadOptions) -> Lines:
    feeds = returns = both = 0
    are_rows = True
    last = ""
    for piece in file.pieces():
        feeds += piece.count("\n")
        if "\r" in piece:
            returns += piece.count("\r")
            both += piece.count("\r\n")
        are_rows = are_rows and has_plain_quotes(piece, delimiter, options)
        if filled := piece.rstrip(f" \t\r\n{delimiter}"):
            last = filled[max(filled.rfind("\n"), filled.rfind("\r")) + 1 :]
    if not returns or not feeds:
        return Lines("\r" if returns else "\n", are_rows, last)
    return Lines("\r\n" if feeds == returns == both else None, are_rows, last)


def has_plain_quotes(text: str, delimiter: str, options: ReadOptions) -> bool:
    """Return whether each quote belongs to a quoted cell that ends on the line where it begins."""
    quote = options.quote_mark
    if not quote or quote not in text:
        return True
    if options.escape not in (None, quote) and f"{options.escape}{quote}" in text:
        return False
    mark = re.escape(quote)
    cell = rf"(?<![^{re.escape(delimiter)}\r\n{mark}]){mark}[^{mark}\r\n]*+{mark}"
    return bool(re.fullmatch(rf"(?:[^{mark}]*+{cell})*+[^{mark}]*+", text))


def refuse_swallowed_rows(file: TextFile, delimiter: str, above: int, width: int, rows: int) -> None:
    """Many writers of TSV quote nothing, and then two stray quotes make one cell of the rows between them."""
    number = filled = 0
    opened = None
    for piece in file.pieces():
        for line in LINE_END.split(piece.removesuffix("\n").removesuffix("\r")):
            number += 1
            if number <= above or not line.strip(f" {delimiter}"):
                continue
            if line.count(delimiter) != width - 1:
                return
            filled += 1
            if not opened and line.count('"') % 2:
                opened = number, line
    if opened and filled > rows:
        problem = f"has a quote that may be text, or may open a cell of several lines: {excerpt(opened[1])}"
        raise file.error(opened[0], problem, "Add QUOTE = '' to ATTACH TABLE if it is text, or else QUOTE = '\"'.")
