"""These DuckDB expressions tell what kind of value a text spells, and read it.

The kinds of number are `integer`, `float`, `point` and `comma` after their decimal mark, and `point?` and `comma?` for
1.234 and 1,234, whose mark may instead group thousands. A date's kind is the order of its day and month (`fixed`,
`dmy`, `mdy`, `either`, `short` for a year of two digits, or `unfit` for DATE_FORMAT), a space, and `date`, `timestamp`
or `timestamptz`. A `marker` is what programs write for NULL.
"""

import re
from datetime import datetime

from pgmoor.lake.declared.parsing import matches
from pgmoor.sql.quoting import duck_literal

NUMBERS = frozenset({"integer", "whole", "long", "point", "comma", "point?", "comma?", "float"})
MARKERS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaT", "\\N")
ADDRESS = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)(?:\.(?:25[0-5]|2[0-4]\d|[01]\d\d)){3}"  # that passes for thousands
_SPACES = " \u00a0\u202f"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d{1,12})?)?"
_ZONE = r"(?:Z|UTC|[+-](?:0\d|1[0-5])(?::?[0-5]\d)?)"
_TIME = rf"(?i)(?:T|,? +)({_CLOCK})[{_SPACES}]?([AP]M)? ?({_ZONE})?$"
_ISO_DAY = r"\d{4}-\d\d-\d\d"
_ISO_CLOCK = r"[T ](?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d{1,6})?"
_ISO = rf"{_ISO_DAY}(?:{_ISO_CLOCK})?"
_ISO_ZONED = rf"{_ISO_DAY}{_ISO_CLOCK}(?:Z|[+-](?:0\d|1[0-5])(?::[0-5]\d)?)"
_NUMERIC_DAY = r"\d{1,2}(?:/\d{1,2}/|-\d{1,2}-|\. ?\d{1,2}\. ?)\d{4}"
_NAMED_DAY = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|(?:\d{1,2}\.?[- /][A-Za-z]{3,9}\.?|[A-Za-z]{3,9}\.?[- ]\d{1,2}),?[- /]\d{4}"
)
_SHORT_DAY = r"\d{1,2}/\d{1,2}/\d\d|\d\d\.\d\d\.\d\d|\d{1,2}[- ][A-Za-z]{3}[- ]\d\d"
_DASHED_DAY = r"[0-3]?\d-[0-3]?\d-\d\d"  # more often a code, unless DATE_FORMAT says that there are dates
# A quick first look, which most text fails within a few characters.
_NUMBER_OR_DATE = (
    r"(?i)[^a-z]*(?:[a-z]{3,9}[-./ ])?[^a-z]*\d(?:[et][^a-z]+)?[^a-z]?(?:[ap]m[^a-z]*)?(?:z|utc)?|-inf|-infinity"
)
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_FIXED = ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
_ORDERS = {"dmy": "%d %m %Y", "mdy": "%m %d %Y"}
_SHORT = ["%d %m %y", "%m %d %y", "%d %b %y"]
_FIELDS = {"YYYY": "%Y", "YY": "%y", "MONTH": "%B", "MON": "%b", "MM": "%m", "DD": "%d"}


def trimmed(value: str) -> str:
    return f"trim({value})"  # of every Unicode space


def _number_pattern(mark: str, grouping: str) -> str:
    whole = rf"(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{grouping}'’{_SPACES}]\d{{3}})+)"
    return rf"[-−]?(?:{whole}(?:[{mark}]\d+)?|[{mark}]\d+)|\+(?:0|[1-9]\d*)(?:[{mark}]\d+)?"


def cell_kind(value: str, date_format: str | None, markers: bool) -> str:
    """Return the kind of a trimmed cell. The commonest kinds come first. Leading zeros make text."""
    given = f"WHEN {_day(value, date_format)} IS NOT NULL THEN {date_kind(value, date_format)}" if date_format else ""
    marker = f"WHEN {is_marker(value)} THEN 'marker'" if markers else ""
    exponent = r"[-+]?(?:0|[1-9]\d*)(?:\.\d+[eE][+-]?|[eE][+-])\d{1,3}"
    return f"""CASE WHEN {value} IS NULL OR {value} = '' THEN 'null' {given}
        WHEN {matches(value, r"0|-?[1-9][0-9]{0,17}")} THEN 'integer'
        WHEN strlen({value}) = 36 AND {matches(value, _UUID)} THEN 'uuid'
        WHEN NOT {matches(value, _NUMBER_OR_DATE)} THEN
            CASE WHEN strlen({value}) > 8 THEN 'text' WHEN lower({value}) IN ('true', 'false') THEN 'boolean'
            WHEN {value} = 't' THEN 'boolean' WHEN {value} = 'f' THEN 'f' {marker}
            WHEN {value} IN ('NaN', 'nan', 'Infinity', 'inf', 'Inf') THEN 'special' ELSE 'text' END
        WHEN {matches(value, r"[-−+]?[1-9][0-9]{0,2}[.,][0-9]{3}")}
            THEN CASE WHEN contains({value}, '.') THEN 'point?' ELSE 'comma?' END
        WHEN {matches(value, _number_pattern(".", ","))} THEN {plain_kind(value)}
        WHEN {matches(value, _number_pattern(",", "."))} THEN 'comma'
        WHEN {value} IN ('-Infinity', '-inf', '-Inf') THEN 'special'
        WHEN {matches(value, exponent)} THEN 'float'
        WHEN {matches(value, "(?:[01][0-9]|2[0-3]|[0-9]):[0-5][0-9]:[0-5][0-9](?:[.][0-9]{1,6})?")} THEN 'time'
        ELSE {date_kind(value, date_format)} END"""


def is_marker(value: str) -> str:
    return f"{value} IN ({', '.join(map(duck_literal, MARKERS))})"


def is_listed(number: str) -> str:
    """Test whether its groups could be an address, a telephone number, or a version or list with no leading zero."""
    return matches(number, rf"{ADDRESS}|\d{{1,3}}(?:\.[1-9]\d\d)+|\d{{3}}(?:,[1-9]\d\d)+|\d{{3}}(?: \d{{3}})+")


def is_dialled(number: str) -> str:
    return matches(number, r"\+(?:\d+|\d{1,3}\.\d{7,12})")


def plain_kind(number: str) -> str:
    return f"""CASE WHEN contains({number}, '.') OR contains({number}, ',') THEN 'point'
        WHEN TRY_CAST({digits(number, ".")} AS BIGINT) IS NULL THEN 'long' ELSE 'whole' END"""


def survives_float(number: str) -> str:
    """Return whether it is a double's digits: the fewest that tell it apart, or as many as printf was asked for."""

    def significant(text: str) -> str:
        return f"trim(regexp_replace({text}, '[eE].*|[^0-9]', '', 'g'), '0')"

    double = f"TRY_CAST({number} AS DOUBLE)"
    written = significant(number)
    padded = f"printf('%.' || least(greatest(strlen({written}) - 1, 0), 40) || 'e', {double})"
    return f"""CASE WHEN {written} = {significant(f"CAST({double} AS VARCHAR)")} THEN true
        ELSE coalesce({written} = {significant(padded)}, false) END"""


def digits(number: str, mark: str) -> str:
    """Return the number as PostgreSQL spells it."""
    bare = f"translate({number}, '−{mark}{'.' if mark == ',' else ','}''’+{_SPACES}', '-.')"
    return rf"regexp_replace({bare}, '^(-?)[.]', '\10.')"


def date_kind(value: str, date_format: str | None) -> str:
    """Return the kind of date, which is 'text' for what is no date."""
    day = _day_text(value)
    dmy, mdy = (_parsed(value, [order]) for order in _ORDERS.values())
    order = f"""CASE WHEN {matches(day, _NAMED_DAY)} AND {_parsed(value, _FIXED)} IS NOT NULL THEN 'fixed'
        WHEN {matches(day, _NUMERIC_DAY)} THEN CASE WHEN {dmy} = {mdy} THEN 'fixed' WHEN {dmy} <> {mdy} THEN 'either'
            WHEN {dmy} IS NOT NULL THEN 'dmy' WHEN {mdy} IS NOT NULL THEN 'mdy' END
        WHEN {matches(day, _SHORT_DAY)} AND {_parsed(value, _SHORT)} IS NOT NULL THEN 'short' END"""
    if date_format:
        order = f"""CASE WHEN {_day(value, date_format)} IS NOT NULL THEN 'fixed'
            WHEN {matches(day, _DASHED_DAY)} THEN 'unfit' WHEN {order} IS NULL THEN NULL
            WHEN {matches(day, _NAMED_DAY)} THEN 'fixed' ELSE 'unfit' END"""
    clock = f"""CASE WHEN {day} = {value} THEN ' date' WHEN {_clock(value)} IS NULL THEN NULL
        WHEN {_time_part(value, 3)} = '' THEN ' timestamp' ELSE ' timestamptz' END"""
    iso = ""
    if not date_format:
        iso = f"""WHEN {matches(value, _ISO)} AND {value} >= '0001' THEN
        CASE WHEN TRY_CAST({value} AS TIMESTAMP) IS NULL THEN 'text'
        WHEN strlen({value}) = 10 THEN 'iso date' ELSE 'iso timestamp' END
        WHEN CASE WHEN {matches(value, _ISO_ZONED)} AND {value} >= '0001'
            THEN TRY_CAST({value} AS TIMESTAMPTZ) IS NOT NULL END THEN 'iso timestamptz'"""
    return f"""CASE {iso} WHEN strlen({value}) NOT BETWEEN 6 AND 50 OR starts_with({value}, '0000')
        OR NOT {matches(value, "(?:[0-9]|[A-Za-z]{3,9}[-. /]+[0-9]).*")} THEN 'text'
        ELSE coalesce({order} || {clock}, 'text') END"""


def place_of(value: str, kind: str) -> str:
    """Return an integer, or the microseconds since 1970 of an ISO date or timestamp, and NULL for other kinds."""
    return f"""CASE WHEN {kind} IN ('integer', 'whole') THEN TRY_CAST({value} AS BIGINT)
        WHEN {kind} IN ('iso date', 'iso timestamp') THEN epoch_us(TRY_CAST({value} AS TIMESTAMP))
        WHEN {kind} = 'iso timestamptz' THEN epoch_us(TRY_CAST({value} AS TIMESTAMPTZ)) END"""


def moment(value: str, engine_type: str, order: str, date_format: str | None) -> str:
    """Read a value whose kind is a date's, as a DATE, TIMESTAMP or TIMESTAMPTZ."""
    numeric = f"WHEN {matches(_day_text(value), _NUMERIC_DAY)} THEN {_parsed(value, [_ORDERS[order]])}"
    day = f"CASE {numeric} ELSE {_parsed(value, _FIXED)} END"
    if date_format:
        day = f"coalesce({_day(value, date_format)}, {_parsed(value, _FIXED)})"
    if engine_type == "DATE":
        return day
    fraction = f"CAST('0.' || regexp_extract({_time_part(value, 1)}, '[.,]([0-9]+)', 1) || '0' AS DOUBLE)"
    microseconds = f"CAST(round_even({fraction} * 1e6, 0) AS BIGINT)"  # as PostgreSQL rounds
    local = f"({day} + coalesce({_clock(value)}, TIME '00:00') + to_microseconds({microseconds}))"
    if engine_type == "TIMESTAMP":
        return local
    zone = f"regexp_replace({_time_part(value, 3)}, '(?i)Z|UTC', '+00')"
    return f"CAST(CAST({local} AS VARCHAR) || {zone} AS TIMESTAMPTZ)"


def date_formats(example: str) -> list[str]:
    day = re.sub(_TIME, "", example)
    if not (match := re.fullmatch(r"\w+(\W+)(\w+)(\W+)(\d+)", day)):
        return []
    first, middle, second, year = match.groups()
    orders = [("DD", "MON")] if middle.isalpha() else [("DD", "MM"), ("MM", "DD")]
    formats = [f"{one}{first}{other}{second}{'YY' if len(year) == 2 else 'YYYY'}" for one, other in orders]
    return [format for format in formats if _reads(format, day)]


def _reads(date_format: str, day: str) -> bool:
    try:
        datetime.strptime(day, _codes(date_format))
    except ValueError:
        return False
    return True


def _codes(date_format: str) -> str:
    for field, code in _FIELDS.items():
        date_format = date_format.replace(field, code)
    return date_format


def _day_text(value: str) -> str:
    return f"regexp_replace({value}, {duck_literal(_TIME)}, '')"


def _parsed(value: str, formats: list[str]) -> str:
    return f"CAST(try_strptime(regexp_replace({_day_text(value)}, '[-/., ]+', ' ', 'g'), {formats}) AS DATE)"


def _day(value: str, date_format: str) -> str:
    """Read the day by the user's format, or ISO's."""
    date_format = _codes(date_format)
    day = _day_text(value)
    given = f"CAST(try_strptime({day}, {duck_literal(date_format)}) AS DATE)"
    if "%Y" in date_format:  # which would take 24 for the year 24
        given = f"CASE WHEN year({given}) >= 1000 THEN {given} END"
    return f"coalesce({given}, CASE WHEN {matches(day, _ISO_DAY)} THEN TRY_CAST({day} AS DATE) END)"


def _time_part(value: str, group: int) -> str:
    return f"regexp_extract({value}, {duck_literal(_TIME)}, {group})"


def _clock(value: str) -> str:
    """Read the time in whole seconds. It is NULL if there is none, or no such time."""
    time = f"TRY_CAST(regexp_replace({_time_part(value, 1)}, '[.,].*', '') AS TIME)"
    half = f"upper({_time_part(value, 2)})"
    return f"""CASE WHEN {half} = '' THEN {time} WHEN hour({time}) BETWEEN 1 AND 12
        THEN {time} + to_hours(CASE WHEN ({half} = 'PM') = (hour({time}) = 12) THEN 0 ELSE 12 END) END"""
