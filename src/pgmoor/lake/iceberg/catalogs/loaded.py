"""This module holds what a catalog says of a table."""

from dataclasses import dataclass, field
from typing import Any

from pgmoor.lake.iceberg.catalogs.vending import VendedKeys


@dataclass(frozen=True)
class Loaded:
    """Two are equal if they are the same version of a table, whichever keys came with them."""

    url: str  # of the metadata file
    document: Any = None  # its content, if the catalog sends that
    grant: VendedKeys | None = field(default=None, compare=False)

    @property
    def uuid(self) -> str:
        return str((self.document or {}).get("table-uuid", ""))
