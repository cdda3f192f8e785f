"""A misfit is the error, raised inside DuckDB, for a value that does not fit its column's declared type.

It travels in hexadecimal, so that no value can be taken for one of DuckDB's own messages.
"""

import re
from typing import NamedTuple

from pgmoor.errors import SqlError
from pgmoor.sql.quoting import duck_literal

INVALID_TEXT = "22P02"
OUT_OF_RANGE = "22003"
TOO_LONG = "22001"
INVALID_DATETIME = "22007"
DATETIME_OVERFLOW = "22008"
INVALID_ZONE = "22009"
INTERVAL_OVERFLOW = "22015"
UNTRANSLATABLE = "22P05"

_SHOWN_CHARACTERS = 200
_RAISED = re.compile(r"misfit ([0-9A-Z]{5}) ((?:[0-9A-F]{2})+)")
_HINT = "Correct the value in the source, or give the column a type that holds it, such as text."


class Misfit(NamedTuple):
    column: str
    type: str
    text: str  # SQL for the value, as it is shown

    def error(self, sqlstate: str, reason: str) -> str:
        before = duck_literal('value "')
        after = duck_literal(f'" of column "{self.column}" {reason} type {self.type}')
        message = f"{before} || left({self.text}, {_SHOWN_CHARACTERS}) || {after}"
        return f"error('misfit {sqlstate} ' || hex({message}))"

    def invalid(self, sqlstate: str = INVALID_TEXT) -> str:
        return self.error(sqlstate, "is not valid for")

    def out_of_range(self, sqlstate: str = OUT_OF_RANGE) -> str:
        return self.error(sqlstate, "is out of range for")


def raised(message: str) -> SqlError | None:
    """Return the error that a message of DuckDB's stands for, if it is one of these."""
    if not (match := _RAISED.fullmatch(message)):
        return None
    return SqlError(match[1], bytes.fromhex(match[2]).decode(errors="replace").replace("\0", "\\0"), _HINT)
