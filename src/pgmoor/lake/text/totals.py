"""Rows that are the totals of others. Read as data, they would double every sum."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pgmoor.lake.text import spellings
from pgmoor.lake.text.survey import Seen

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_WORD = (
    "(?:(?:grand |sub[- ]?)?totals?|sum|(?:gesamt|zwischen)?summe|gesamt(?:ergebnis)?|totale|totaal|итого|合計|合计)"
)
LABEL = f"(?i: *{_WORD}:? *)"
LOOSE_LABEL = rf"(?i:(?:.*[ (])?{_WORD}(?:[ :)].*)?|all|overall)"  # such as East Total, but also a film's title
_LABEL_CELLS = 6
_LEVELS = (1, 2, 3)  # of subtotals


def is_total(width: int, label: str) -> str:
    """Whether the first filled cell is such a label."""
    cells = ", ".join(f"nullif(v{at}, '')" for at in range(min(width, _LABEL_CELLS)))
    return f"coalesce(regexp_full_match(coalesce({cells}), '{label}'), false)"


def stand_out(counts: Counter[str], seen: Mapping[int, Sequence[Seen]], last: str) -> bool:
    """Whether the rows with a plain label are unlike the others. `last` is the last line, if it has one."""
    labelled = counts["total"] + counts["total with gaps"]
    if not labelled or not counts["row"]:
        return False
    only_text = any(each.kind == "text" and each.total == labelled for each in seen.get(0, ()))
    return not counts["total"] or only_text or (labelled == 1 and any(map(str.isdigit, last)))


def add_up(connection: "DuckDBPyConnection", rows: str, total: str, seen: Mapping[int, Sequence[Seen]]) -> bool:
    """Whether in some column, those of the rows that meet the condition `total` hold the sum of the rest."""
    values = [f"TRY_CAST({spellings.digits(f'v{at}', mark)} AS DOUBLE)" for at in _numeric(seen) for mark in ".,"]
    if not values:
        return False
    sums = ", ".join(f"coalesce(sum({value}), 0)" for value in values)
    groups = connection.execute(f"SELECT {total} AS total, [{sums}] FROM {rows} GROUP BY 1 ORDER BY 1").fetchall()
    if len(groups) < 2:
        return False
    pairs = zip(groups[0][1], groups[1][1], strict=True)
    return any(
        parts and math.isclose(parts * level, whole, rel_tol=1e-5) for parts, whole in pairs for level in _LEVELS
    )


def _numeric(seen: Mapping[int, Sequence[Seen]]) -> list[int]:
    return [at for at, kinds in seen.items() if any(each.kind in spellings.NUMBERS for each in kinds)]
