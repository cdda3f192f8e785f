"""This module finds rows that are the totals of others. Read as data, they would double every sum."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from pgmoor.lake.text import spellings
from pgmoor.lake.text.survey import Connection, Seen

_WORD = (
    "(?:(?:grand |sub[- ]?)?totals?|sum|(?:gesamt|zwischen)?summe|gesamt(?:ergebnis)?|totale|totaal|итого|合計|合计)"
)
LABEL = f"(?i: *{_WORD}:? *)"
LOOSE_LABEL = rf"(?i:(?:.*[ (])?{_WORD}(?:[ :)].*)?|all|overall)"  # such as East Total, but also a film's title
_NAME = "(?i:total|sum)"  # may also be a firm, a person or a function
_LABEL_CELLS = 6
_SHORTFALL = 0.9  # of a sum, more than rounding would explain
_LEVELS = (1, 2, 3)  # of subtotals


def is_total(width: int, label: str) -> str:
    """Return whether the first filled cell is such a label."""
    cells = ", ".join(f"nullif(v{at}, '')" for at in range(min(width, _LABEL_CELLS)))
    return f"coalesce(regexp_full_match(coalesce({cells}), '{label}'), false)"


def stand_out(counts: Counter[str], seen: Mapping[int, Sequence[Seen]], last: str) -> bool:
    """Return whether the rows with a plain label are unlike the others. `last` is the last line, if it has one."""
    labelled = counts["total"] + counts["total with gaps"]
    if not labelled or not counts["row"]:
        return False
    return not counts["total"] or are_only_text(labelled, seen) or (labelled == 1 and any(map(str.isdigit, last)))


def are_only_text(labels: int, seen: Mapping[int, Sequence[Seen]]) -> bool:
    """Return whether the first column has no other words."""
    return any(each.kind == "text" and each.total == labels for each in seen.get(0, ()))


def add_up(connection: Connection, rows: str, total: str, seen: Mapping[int, Sequence[Seen]]) -> bool:
    """Return whether in some column, those of the rows that meet the condition `total` hold the sum of the rest."""
    if not (values := _values(seen)):
        return False
    sums = ", ".join(f"coalesce(sum({value}), 0)" for value in values)
    groups = connection.execute(f"SELECT {total} AS total, [{sums}] FROM {rows} GROUP BY 1 ORDER BY 1").fetchall()
    if len(groups) < 2:
        return False
    pairs = zip(groups[0][1], groups[1][1], strict=True)
    expected = [(parts * level, whole) for parts, whole in pairs if parts for level in _LEVELS]
    return any(math.isclose(summed, whole, rel_tol=1e-5) for summed, whole in expected)


def is_ordinary(connection: Connection, rows: str, width: int, seen: Mapping[int, Sequence[Seen]]) -> bool:
    """Return whether the one row with a plain label has numbers too small for a total, and only shares its name.

    Some other row must exceed each of them. If it has more words than the label, the others' sum need only do so.
    A rate can be an average, so without such words some column must hold whole numbers.
    """
    if not (values := _values(seen)):
        return False
    cells = ", ".join(f"v{at}" for at in range(width))
    words = rf"len(list_filter([{cells}], lambda cell: regexp_matches(cell, '^\pL') AND lower(cell) <> 'all'))"
    money = rf"regexp_matches(concat({cells}), '\p{{Sc}}')"  # which is text, and so is not compared
    sums, largest = (", ".join(f"{function}({value})" for value in values) for function in ("sum", "max"))
    groups = connection.execute(
        f"""SELECT {is_total(width, _NAME)}, [{sums}], [{largest}], max({words}), bool_or({money})
        FROM {rows} GROUP BY 1 ORDER BY 1"""
    ).fetchall()
    if len(groups) < 2:
        return False
    (_, others_sums, others_largest, _, _), (_, own, _, own_words, has_money) = groups
    counted = any({each.kind for each in kinds} - {"null"} == {"integer"} for kinds in seen.values())
    if has_money or not (own_words > 1 or counted):
        return False
    limits = [each and each * _SHORTFALL for each in others_sums] if own_words > 1 else others_largest
    pairs = [(value, limit) for value, limit in zip(own, limits, strict=True) if value is not None]
    return bool(pairs) and all(limit is not None and 0 <= value < limit for value, limit in pairs)


def _values(seen: Mapping[int, Sequence[Seen]]) -> list[str]:
    numeric = [at for at, kinds in seen.items() if any(each.kind in spellings.NUMBERS for each in kinds)]
    return [f"TRY_CAST({spellings.digits(f'v{at}', mark)} AS DOUBLE)" for at in numeric for mark in ".,"]
