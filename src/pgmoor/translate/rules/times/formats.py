"""These rules cover to_char. Without the prefix TM, PostgreSQL writes English names in every locale."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.rules.base import Rule, Site, quoted
from pgmoor.translate.rules.times.conversions import local
from pgmoor.translate.rules.times.limits import ordinary
from pgmoor.translate.rules.times.parts import DAY, HOUR, MINUTE, SECOND, with_parts
from pgmoor.translate.rules.times.templates import Pattern, read_template
from pgmoor.translate.values import let

_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_HALF_DAY = "hour({t}) // 12 + 1"
_WORDS = {  # the choices, the place of the right one, and the width to which it is padded
    "MONTH": (_MONTHS.split(), "month({t})", 9),
    "MON": ([name[:3] for name in _MONTHS.split()], "month({t})", 0),
    "DAY": (_DAYS.split(), "isodow({t})", 9),
    "DY": ([name[:3] for name in _DAYS.split()], "isodow({t})", 0),
    "RM": (["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"], "month({t})", 4),
    **dict.fromkeys(("AM", "PM"), (["AM", "PM"], _HALF_DAY, 0)),
    **dict.fromkeys(("A.M.", "P.M."), (["A.M.", "P.M."], _HALF_DAY, 0)),
    **dict.fromkeys(("AD", "BC"), (["AD"], "1", 0)),
    **dict.fromkeys(("A.D.", "B.C."), (["A.D."], "1", 0)),
}
# Each number is its SQL and its width. The first are over the microseconds since midnight, or those of an interval.
_FRACTIONS = {f"FF{n}": (f"{{us}} % {SECOND} // {10 ** (6 - n)}", n) for n in range(1, 7)}
_FRACTIONS |= {"MS": _FRACTIONS["FF3"], "US": _FRACTIONS["FF6"]}
_CLOCK = {
    "HH24": (f"{{us}} // {HOUR}", 2),
    **dict.fromkeys(("HH", "HH12"), (f"({{us}} // {HOUR} + 11) % 12 + 1", 2)),
    "MI": (f"{{us}} // {MINUTE} % 60", 2),
    "SS": (f"{{us}} // {SECOND} % 60", 2),
    **dict.fromkeys(("SSSS", "SSSSS"), (f"{{us}} // {SECOND}", 0)),
    **_FRACTIONS,
}
_OF_TIMESTAMPS = {
    **_CLOCK,
    **{"Y" * n: (f"year({{t}}) % {10**n}", n) for n in range(1, 5)},
    **{"IYYY"[:n]: (f"isoyear({{t}}) % {10 ** (n + n // 4)}", n) for n in range(1, 5)},
    **{"CC": ("century({t})", 2), "Q": ("quarter({t})", 0), "MM": ("month({t})", 2), "DD": ("day({t})", 2)},
    **{"DDD": ("dayofyear({t})", 3), "D": ("dayofweek({t}) + 1", 0), "ID": ("isodow({t})", 0), "IW": ("week({t})", 2)},
    **{"W": ("(day({t}) + 6) // 7", 0), "WW": ("(dayofyear({t}) + 6) // 7", 2)},
    "IDDD": ("(week({t}) - 1) * 7 + isodow({t})", 3),
    "J": ("CAST({t} AS DATE) - DATE '1970-01-01' + 2440588", 0),
}
_OF_INTERVALS = {**_CLOCK, "YYYY": ("{months} // 12", 4), "MM": ("{months} % 12", 2), "DD": ("{days}", 2)}
_DIGITS = ("Q", "D", "ID", "W", "Y", "I", "FF1")  # never more than one
# One call of strftime writes a run of these faster than their texts could be joined.
STRFTIME = {
    **{"YYYY": "%Y", "YY": "%y", "MM": "%m", "DDD": "%j", "DD": "%d", "HH24": "%H", "HH12": "%I", "HH": "%I"},
    **{"MI": "%M", "SS": "%S", "US": "%f", "MS": "%g", "IYYY": "%G", "IW": "%V", "ID": "%u"},
}
_UNPADDED = {"MM": "%-m", "DD": "%-d", "HH24": "%-H", "HH12": "%-I", "HH": "%-I", "Month": "%B", "Day": "%A"}
_CAPITALIZED = {"Mon": "%b", "Dy": "%a", "AM": "%p", "PM": "%p"}


def _choice(texts: Iterable[str], place: str) -> str:
    return f"[{', '.join(map(duck_literal, texts))}][{place}]"


def _word(pattern: Pattern, clock: str) -> str:
    words, place, width = _WORDS[pattern.name]
    case = str.upper if pattern.keyword.isupper() else str.lower if pattern.keyword.islower() else str
    return _choice((case(word).ljust(width if pattern.padded else 0) for word in words), place.format(t=clock))


def _number(pattern: Pattern, sql: str, width: int) -> str:
    """Write a number that is not negative."""
    if pattern.name in _DIGITS:
        text = _choice("0123456789", f"{sql} + 1")
    elif width and (pattern.padded or pattern.name in _FRACTIONS):
        text = f"printf('%0{width}d', {sql})"
    else:
        text = f"CAST({sql} AS VARCHAR)"
    if not pattern.suffix:
        return text
    case = str.upper if pattern.suffix == "TH" else str.lower
    endings = ({1: "st", 2: "nd", 3: "rd"}.get(n % 10 if n // 10 != 1 else 0, "th") for n in range(100))
    return f"{text} || {_choice(map(case, endings), f'({sql}) % 100 + 1')}"


def _strftime_code(item: Pattern | str) -> str | None:
    if isinstance(item, str):
        return item.replace("%", "%%")
    if item.suffix:
        return None
    if item.padded:
        return _CAPITALIZED.get(item.keyword) or STRFTIME.get(item.name)
    return _CAPITALIZED.get(item.keyword) or _UNPADDED.get(item.keyword)


def _joined(items: list[Pattern | str], write: Callable[[Pattern], str]) -> str:
    texts = []
    for is_text, run in groupby(items, key=lambda item: isinstance(item, str)):
        members = list(run)
        texts += [duck_literal("".join(map(str, members)))] * is_text
        texts += [write(member) for member in members if isinstance(member, Pattern)]
    return " || ".join(texts)


def _timestamp_to_char(site: Site) -> str:
    items = read_template(site, 1)

    def written(t: str) -> str:
        def write(pattern: Pattern) -> str:
            if pattern.name in _WORDS:
                return _word(pattern, t)
            if pattern.name not in _OF_TIMESTAMPS:
                site.decline(f"with the pattern {pattern.keyword}")
            sql, width = _OF_TIMESTAMPS[pattern.name]
            return _number(pattern, sql.format(t=t, us=f"epoch_us(CAST({t} AS TIME))"), width)

        texts = []
        for has_codes, group in groupby(items, key=lambda item: _strftime_code(item) is not None):
            run = list(group)
            if has_codes and any(isinstance(item, Pattern) for item in run):
                texts.append(f"strftime({t}, {duck_literal(''.join(_strftime_code(item) or '' for item in run))})")
            else:
                texts.append(_joined(run, write))
        return ordinary(site.context, t, f"CASE WHEN {t} IS NOT NULL THEN {' || '.join(texts)} END")

    return let(written, local(site.context, site.args[0]))


def _interval_to_char(site: Site) -> str:
    items = read_template(site, 1)

    def written(months: str, days: str, micros: str) -> str:
        def write(pattern: Pattern) -> str:
            if pattern.name not in _OF_INTERVALS:
                site.decline(f"with the pattern {pattern.keyword}")
            sql, width = _OF_INTERVALS[pattern.name]
            return _number(pattern, sql.format(months=months, days=days, us=micros), width)

        usual = f"{months} >= 0 AND {days} >= 0 AND {micros} BETWEEN 0 AND {20_000 * DAY}"
        sql = f"CASE WHEN {micros} IS NOT NULL THEN {_joined(items, write)} END"
        return site.context.assuming(usual, sql, "the text of a negative or huge interval")

    return with_parts(written, site.args[0])


def rules() -> Iterator[Rule]:
    numbers = " ".join(_OF_TIMESTAMPS)
    words = " ".join([*_WORDS, *map(str.lower, _WORDS), "Month Mon Day Dy"])
    plain = (numbers, numbers.lower(), words, 'YYYY-"Q"Q %d', "YYYYMMDDTHH24", "ddddd", '"it\'s"')
    modified = (f"{numbers} {words}".replace(" ", " FM"), f"{numbers} Mon ".replace(" ", "th "), "FMDDTH")
    note = "a constant format without TM, a time zone, FX or Y,YYY"
    for name in ("timestamp", "timestamptz"):
        yield Rule(f"to_char({name},text)", _timestamp_to_char, note, samples={1: quoted(*plain, *modified)})
    formats = quoted(" ".join(_OF_INTERVALS), " FM".join(_OF_INTERVALS), "DDth")
    yield Rule(
        "to_char(interval,text)", _interval_to_char, "the fields " + ", ".join(_OF_INTERVALS), samples={1: formats}
    )
