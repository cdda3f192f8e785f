"""A foreign table's column describes itself to the scan endpoint with a `ColumnRef`."""

import re
from dataclasses import dataclass

_OPTION = re.compile(r"(.+):([0-9]+):([0-9]+):(-?[0-9]+):([0-9]+)", re.DOTALL)


@dataclass(frozen=True)
class ColumnRef:
    """postgres_fdw sends this as the column's name, so a scan never has to look at the table that it serves."""

    source: int
    id: str
    oid: int
    typmod: int
    collation: int
    enum: int = 0  # for ANYENUM, the type. Not part of the option, since a restore gives it another OID.

    def option(self) -> str:
        """Return the column's column_name option."""
        return f"{self.id}:{self.source}:{self.oid}:{self.typmod}:{self.collation}"

    @classmethod
    def parse(cls, text: str) -> "ColumnRef | None":
        match = _OPTION.fullmatch(text)
        return cls(int(match[2]), match[1], int(match[3]), int(match[4]), int(match[5])) if match else None
