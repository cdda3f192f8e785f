"""This module finds what an alias means to the caller: its role's own alias, or else the public one."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from pgmoor.commands.base import CommandContext
from pgmoor.sql.quoting import identifier
from pgmoor.sql.reader import clip

EQ = "OPERATOR(pg_catalog.=)"
ME = "pg_catalog.to_regrole(pg_catalog.quote_ident(current_user))::pg_catalog.oid"
ENABLED = "NOT EXISTS (SELECT FROM pgmoor.options WHERE NOT value)"
# A real table wins over a table alias.
LOOKUP = {
    kind: f"""SELECT pg_catalog.to_json(target), in_storage FROM pgmoor.usable_{kind}_aliases
    WHERE alias {EQ} $1::pg_catalog.text {free} ORDER BY owner DESC LIMIT 1"""
    for kind, free in (("table", "AND pg_catalog.to_regclass(pg_catalog.quote_ident($1)) IS NULL"), ("storage", ""))
}


class AliasTarget(NamedTuple):
    parts: tuple[str, ...]  # a storage or schema and, for a table alias, a path or table in it
    in_storage: bool

    @classmethod
    def of(cls, rows: Sequence[tuple[str | None, ...]]) -> "AliasTarget | None":
        """Build the target from the result of a LOOKUP."""
        return cls(tuple(json.loads(rows[0][0] or "")), rows[0][1] == "t") if rows else None

    @property
    def sql(self) -> str:
        first, *rest = self.parts
        if self.in_storage and rest:
            return f"{identifier(first)}.`{rest[0].replace('`', '``')}`"
        return identifier(*self.parts)


async def unaliased(context: CommandContext, name: str) -> str:
    """Return the storage or schema that this name stands for."""
    if clip(name) not in context.catalog.aliases:
        return name
    target = AliasTarget.of(await context.caller.fetch(LOOKUP["storage"], clip(name)))
    return target.parts[0] if target else name
