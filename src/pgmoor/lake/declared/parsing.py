"""This module writes PostgreSQL's input functions, as DuckDB expressions over text.

DuckDB's casts accept what PostgreSQL's refuse, such as 1.5 for an integer, so a pattern decides what is valid. For
dates and times the patterns admit only spellings whose meaning depends on no setting.
"""

from collections.abc import Callable

from pgmoor import pgtypes
from pgmoor.errors import SqlState
from pgmoor.lake.declared import misfits
from pgmoor.lake.declared.misfits import Misfit
from pgmoor.lake.types import DAY_MICROS, PgType
from pgmoor.sql.quoting import duck_literal

_SPACE = "[[:space:]]*"
_NUMBER = r"([+-]?)(?:([0-9]+)[.]?([0-9]*)|[.]([0-9]+))(?:e([+-]?[0-9]+))?"
_PLAIN_NUMBER = r"-?[0-9]+(?:[.][0-9]+)?"
_INFINITY = "[+-]?inf(?:inity)?"
_MAX_EXPONENT = 16_000  # within numeric's limit on the digits after the point
_UUID = "(?:[0-9a-f]{4}-?){7}[0-9a-f]{4}"
_JSON_STRING = r'"(?:[^"\\]|\\.)*"'
# DuckDB's parser also takes NaN, Infinity and a comma before a closing bracket.
_JSON_TOKEN = rf"{_JSON_STRING}|true|false|null|[-+.0-9eE\[{{]"
_JSON = rf"(?:[ \t\r\n:\]}}]|(?:,[ \t\r\n]*)?(?:{_JSON_TOKEN}))*"
_JSON_NUL = r"(?:^|[^\\])(?:\\\\)*\\u0000"
_ITEM = r'"(?:[^"\\]|\\.)*"|(?:[^"\\{},[:space:]]|\\.)(?:(?:[^"\\{},]|\\.)*(?:[^"\\{},[:space:]]|\\.))?'

_DAY = "([0-9]{4,6}(?:-[0-9]{1,2}-|/[0-9]{1,2}/)[0-9]{1,2}|[0-9]{8})"
_CLOCK = "([0-9]{1,2}):([0-9]{1,2})(?::([0-9]{1,2})([.][0-9]+)?)?"
_ZONE = "(?: *(?:z|utc|gmt|([+-])([0-9]{2})(?::?([0-9]{2}))?))?"
_CLOCK_PARTS = ["hours", "minutes", "seconds", "fraction", "sign", "zone_hours", "zone_minutes"]
_ISO_DAY = "[12][0-9]{3}-[0-9]{2}-[0-9]{2}"
_ISO_CLOCK = "[T ](?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:[.][0-9]{1,6})?"
_ISO_OFFSET = "[+-](?:0[0-9]|1[0-5]):[0-5][0-9]"
_ISO_IN_UTC = f"{_ISO_DAY}(?:{_ISO_CLOCK}(?:Z|[+]00)?)?"
_POSTGRES_EPOCH_MICROS = 946_684_800_000_000
_COUNT = "([+-]?[0-9]{1,9})"
_UNITS = {"years": "years?", "months": "mon(?:th)?s?", "weeks": "weeks?", "days": "days?", "hours": "hours?"}
_UNITS |= {"minutes": "min(?:ute)?s?"}


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {duck_literal(pattern)})"


def _spells(text: str, pattern: str) -> str:
    """Match in either case, and with any spaces around it."""
    return matches(text, _padded(pattern))


def _padded(pattern: str) -> str:
    return f"(?i)^{_SPACE}(?:{pattern}){_SPACE}$"


def _parts(text: str, pattern: str, names: list[str], body: str) -> str:
    """`body` reads the pattern's groups as `part.name`. Those that took no part in the match are empty."""
    return f"invoke(lambda part: {body}, regexp_extract({text}, {duck_literal(_padded(pattern))}, {names}))"


def _count(name: str) -> str:
    return f"coalesce(TRY_CAST(part.{name} AS BIGINT), 0)"


def can_parse(target: PgType) -> bool:
    if target.oid == pgtypes.NUMERIC:
        return target.typmod < 0 or pgtypes.engine_type(*target) is not None
    return target.oid in _PARSERS


def parse(text: str, target: PgType, misfit: Misfit) -> str:
    return f"CASE WHEN {text} IS NOT NULL THEN {_PARSERS[target.oid](text, target, misfit)} END"


def array_items(text: str, misfit: Misfit) -> str:
    """Return the texts in an array literal of one dimension, or in a JSON array."""
    literal = rf"(?s){_SPACE}\{{{_SPACE}(?:(?:{_ITEM})(?:{_SPACE},{_SPACE}(?:{_ITEM}))*)?{_SPACE}\}}{_SPACE}"
    unquoted = "CASE WHEN starts_with(entry, '\"') THEN entry[2:-2] ELSE entry END"
    entry = rf"CASE WHEN lower(entry) <> 'null' THEN regexp_replace({unquoted}, '(?s)\\(.)', '\1', 'g') END"
    entries = f"regexp_extract_all({text}, {duck_literal('(?s)' + _ITEM)})"
    from_literal = f"WHEN {matches(text, literal)} THEN list_transform({entries}, lambda entry: {entry})"
    from_json = f"WHEN {_spells(text, '(?s)[[].*')} AND json_valid({text}) THEN {_json_items(text)}"
    return f"CASE {from_literal} {from_json} WHEN {text} IS NOT NULL THEN {misfit.invalid()} END"


def _json_items(text: str) -> str:
    """Numbers are quoted first, since DuckDB's parser would round them to doubles."""
    pieces = duck_literal(rf'{_JSON_STRING}|-?[0-9][-+.0-9eE]*|[^-"0-9]+')
    quoted = "CASE WHEN regexp_matches(piece, '^-?[0-9]') THEN '\"' || piece || '\"' ELSE piece END"
    exact = f"array_to_string(list_transform(regexp_extract_all({text}, {pieces}), lambda piece: {quoted}), '')"
    flat = matches(text, rf'[^\[]*\[(?:{_JSON_STRING}|[^"\[{{])*')
    return f"json_extract_string(CASE WHEN {flat} THEN {exact} ELSE {text} END, '$[*]')"


def _integer(text: str, target: PgType, misfit: Misfit) -> str:
    """PostgreSQL notices an overflow before it notices what follows the digits."""
    engine = pgtypes.engine_type(*target)
    overflow = misfit.out_of_range()
    start = f"regexp_extract({text}, '^{_SPACE}[+-]?[0-9]+')"
    whole = f"WHEN {_spells(text, '[+-]?[0-9]+')} THEN coalesce(TRY_CAST({text} AS {engine}), {overflow})"
    too_long = f"WHEN {start} <> '' AND TRY_CAST({start} AS {engine}) IS NULL THEN {overflow}"
    return f"CASE {whole} {too_long} ELSE {misfit.invalid()} END"


def _float(text: str, target: PgType, misfit: Misfit) -> str:
    value = f"TRY_CAST({text} AS {pgtypes.engine_type(*target)})"
    is_zero = f"NOT regexp_matches({text}, '^[^eE]*[1-9]')"
    fitting = f"CASE WHEN isfinite(number) AND (number <> 0 OR {is_zero}) THEN number ELSE {misfit.out_of_range()} END"
    finite = f"WHEN {_spells(text, _NUMBER)} THEN invoke(lambda number: {fitting}, {value})"
    return f"CASE {finite} WHEN {_spells(text, f'{_INFINITY}|[+-]?nan')} THEN {value} ELSE {misfit.invalid()} END"


def _numeric(text: str, target: PgType, misfit: Misfit) -> str:
    rewritten = f"WHEN {_spells(text, _NUMBER)} THEN {_without_exponent(text, misfit)}"
    plain = f"CASE WHEN {matches(text, _PLAIN_NUMBER)} THEN {text} {rewritten}"
    if engine := pgtypes.engine_type(*target):
        nan = misfit.error(SqlState.FEATURE_NOT_SUPPORTED, "needs plain numeric rather than")
        infinite = f"WHEN {_spells(text, _INFINITY)} THEN {misfit.out_of_range()}"
        digits = f"{plain} WHEN {_spells(text, 'nan')} THEN {nan} {infinite} ELSE {misfit.invalid()} END"
        return f"coalesce({_rounded(digits, target, engine)}, {misfit.out_of_range()})"
    signed = f"CASE WHEN contains({text}, '-') THEN '-Infinity' ELSE 'Infinity' END"
    infinite = f"WHEN {_spells(text, _INFINITY)} THEN {signed}"
    digits = f"{plain} WHEN {_spells(text, 'nan')} THEN 'NaN' {infinite} ELSE {misfit.invalid()} END"
    return rf"regexp_replace({digits}, '^-?0*(0(?:[.]0*)?)$|^(-?)0+([0-9])', '\1\2\3')"  # as PostgreSQL prints it


def _rounded(digits: str, target: PgType, engine: str) -> str:
    """Round, giving NULL on overflow. DuckDB's cast can round up to too many digits, so that is checked."""
    precision, scale = pgtypes.numeric_size(target.typmod) or (0, 0)
    largest = f"CAST('0{'9' * (precision - scale)}.{'9' * scale}' AS {engine})"
    return f"invoke(lambda number: CASE WHEN abs(number) <= {largest} THEN number END, TRY_CAST({digits} AS {engine}))"


def _without_exponent(text: str, misfit: Misfit) -> str:
    """Write it with as many digits after the point as PostgreSQL keeps: 1.50e1 is 15.0."""
    digits = "part.whole || part.fraction || part.bare"
    exponent = "TRY_CAST(coalesce(nullif(part.exponent, ''), '0') AS BIGINT)"
    point = f"(length(part.whole) + {exponent})"
    whole = f"CASE WHEN {point} > 0 THEN rpad({digits}, CAST({point} AS INTEGER), '0') ELSE '0' END"
    fraction = f"repeat('0', -{point}) || substr({digits}, greatest({point}, 0) + 1)"
    number = f"replace(part.sign, '+', '') || rtrim({whole} || '.' || {fraction}, '.')"
    body = f"CASE WHEN {exponent} BETWEEN -{_MAX_EXPONENT} AND {_MAX_EXPONENT} THEN {number}"
    body += f" ELSE {misfit.out_of_range()} END"
    return _parts(text, _NUMBER, ["sign", "whole", "fraction", "bare", "exponent"], body)


def _boolean(text: str, target: PgType, misfit: Misfit) -> str:
    true = _spells(text, "t|tr|tru|true|y|ye|yes|on|1")
    false = _spells(text, "f|fa|fal|fals|false|n|no|of|off|0")
    return f"CASE WHEN {true} THEN true WHEN {false} THEN false ELSE {misfit.invalid()} END"


def _string(text: str, target: PgType, misfit: Misfit) -> str:
    """Only spaces may be cut off. The engine holds a char(n) without its padding."""
    if (length := pgtypes.string_length(target.typmod)) is None:
        return text
    bare = f"rtrim({text}, ' ')"
    kept = bare if target.oid == pgtypes.BPCHAR else f"left({text}, {length})"
    too_long = misfit.error(misfits.TOO_LONG, "is too long for")
    return f"CASE WHEN length({text}) <= {length} OR length({bare}) <= {length} THEN {kept} ELSE {too_long} END"


def _uuid(text: str, target: PgType, misfit: Misfit) -> str:
    valid = matches(text, rf"(?i){_UUID}|\{{{_UUID}\}}")
    return f"CASE WHEN {valid} THEN CAST({text} AS UUID) ELSE {misfit.invalid()} END"


def _json(text: str, target: PgType, misfit: Misfit) -> str:
    checks = f"WHEN NOT (json_valid({text}) AND {matches(text, _JSON)}) THEN {misfit.invalid()}"
    if target.oid == pgtypes.JSONB:
        checks += f" WHEN regexp_matches({text}, {duck_literal(_JSON_NUL)})"
        checks += f" THEN {misfit.invalid(misfits.UNTRANSLATABLE)}"
    return f"CASE {checks} ELSE {text} END"


def _bytea(text: str, target: PgType, misfit: Misfit) -> str:
    escape = r"\\[0-3][0-7][0-7]"
    token = rf"{escape}|\\\\|[^\\]+"
    hexadecimal = r"\\x(?:[ \n\t\r]|[0-9a-fA-F]{2})*"
    pieces = f"regexp_extract_all({text}, {duck_literal(token)})"
    octal = " + ".join(f"CAST(piece[{place}] AS INTEGER) * {8 ** (4 - place)}" for place in (2, 3, 4))
    piece = rf"CASE WHEN piece = '\\' THEN '5C' WHEN piece[1] = '\' THEN printf('%02X', {octal}) ELSE hex(piece) END"
    return (
        rf"CASE WHEN NOT contains({text}, '\') THEN encode({text})"
        f" WHEN {matches(text, hexadecimal)}"
        f" THEN from_hex(regexp_replace({text}[3:], '[[:space:]]', '', 'g'))"
        rf" WHEN starts_with({text}, '\x') THEN {misfit.invalid(SqlState.INVALID_PARAMETER_VALUE)}"
        f" WHEN {matches(text, f'(?:{token})*')}"
        f" THEN from_hex(array_to_string(list_transform({pieces}, lambda piece: {piece}), ''))"
        f" ELSE {misfit.invalid()} END"
    )


def _fraction_micros(fraction: str) -> str:
    return f"CAST(round_even(CAST('0' || {fraction} AS DOUBLE) * 1000000, 0) AS BIGINT)"


def _clock_micros() -> str:
    seconds = f"({_count('hours')} * 60 + {_count('minutes')}) * 60 + {_count('seconds')}"
    return f"(({seconds}) * 1000000 + {_fraction_micros('part.fraction')})"


def _clock_checks(misfit: Misfit) -> str:
    """Return WHEN clauses that check a time. A leap second and 24:00:00 are valid."""
    bad_clock = f"{_count('minutes')} > 59 OR {_count('seconds')} > 60 OR {_clock_micros()} > {DAY_MICROS}"
    bad_zone = f"{_count('zone_hours')} > 15 OR {_count('zone_minutes')} > 59"
    overflow = misfit.out_of_range(misfits.DATETIME_OVERFLOW)
    return f"WHEN {bad_clock} THEN {overflow} WHEN {bad_zone} THEN {misfit.out_of_range(misfits.INVALID_ZONE)}"


def _moment(text: str, target: PgType, misfit: Misfit) -> str:
    """Parse a date or timestamp. With no zone it is in UTC, as a stored value cannot depend on who reads it."""
    overflow = misfit.out_of_range(misfits.DATETIME_OVERFLOW)
    dashed = r"regexp_replace(replace(part.day, '/', '-'), '^([0-9]{4})([0-9]{2})([0-9]{2})$', '\1-\2-\3')"
    day = f"TRY_CAST({dashed} || CASE WHEN part.era = '' THEN '' ELSE ' (BC)' END AS DATE)"
    micros = _clock_micros()
    if target.oid == pgtypes.TIMESTAMPTZ:
        offset = f"({_count('zone_hours')} * 60 + {_count('zone_minutes')}) * 60000000"
        micros = f"{micros} + CASE part.sign WHEN '-' THEN {offset} ELSE -{offset} END"
    engine = "DATE" if target.oid == pgtypes.DATE else "TIMESTAMP"
    value = day if engine == "DATE" else f"TRY(CAST({day} AS TIMESTAMP) + to_microseconds({micros}))"
    too_early = f"regexp_matches({dashed}, '^0+-') OR {day} < DATE '4714-11-24 (BC)'"
    body = f"CASE {_clock_checks(misfit)} WHEN {too_early} THEN NULL ELSE {value} END"
    pattern = f"{_DAY}(?:(?:t| +){_CLOCK}{_ZONE})?( bc)?"
    # Taking a text apart is slow, so the commonest spellings are left to DuckDB's cast.
    shifted = f"TRY_CAST({text}[:-7] AS {engine})"
    if target.oid == pgtypes.TIMESTAMPTZ:
        minutes = f"CAST({text}[-5:-4] AS INTEGER) * 60 + CAST({text}[-2:] AS INTEGER)"
        shifted += f" + to_minutes(({minutes}) * CASE {text}[-6] WHEN '-' THEN 1 ELSE -1 END)"
    local = (
        f"coalesce(CASE WHEN {matches(text, _ISO_IN_UTC)} THEN TRY_CAST({text} AS {engine})"
        f" WHEN {matches(text, _ISO_DAY + _ISO_CLOCK + _ISO_OFFSET)} THEN {shifted}"
        f" WHEN {_spells(text, pattern)} THEN {_parts(text, pattern, ['day', *_CLOCK_PARTS, 'era'], body)}"
        f" WHEN {_spells(text, 'infinity')} THEN {engine} 'infinity'"
        f" WHEN {_spells(text, '-infinity')} THEN {engine} '-infinity'"
        f" ELSE {misfit.error(misfits.INVALID_DATETIME, 'is not in ISO 8601 form for')} END, {overflow})"
    )
    return local if engine == "DATE" else from_timestamp(local, target)


def from_timestamp(local: str, target: PgType) -> str:
    if target.typmod < 0 and target.oid == pgtypes.TIMESTAMP:
        return local
    micros = "epoch_us(moment)"
    if target.typmod >= 0:  # PostgreSQL rounds away from its own epoch
        since = f"({micros} - {_POSTGRES_EPOCH_MICROS})"
        micros = f"{_POSTGRES_EPOCH_MICROS} + sign({since}) * {_to_precision(f'abs({since})', target)}"
    make = "make_timestamp" if target.oid == pgtypes.TIMESTAMP else "make_timestamptz"
    infinite = f"CAST(CAST(moment AS VARCHAR) AS {pgtypes.engine_type(*target)})"
    return f"invoke(lambda moment: CASE WHEN isfinite(moment) THEN {make}({micros}) ELSE {infinite} END, {local})"


def _to_precision(micros: str, target: PgType) -> str:
    if target.typmod < 0:
        return micros
    unit = 10 ** (6 - target.typmod)
    return f"(({micros} + {unit // 2}) // {unit} * {unit})"


def _time(text: str, target: PgType, misfit: Misfit) -> str:
    micros = _to_precision(_clock_micros(), target)
    end_of_day = f"WHEN {micros} = {DAY_MICROS} THEN TIME '24:00:00'"
    body = f"CASE {_clock_checks(misfit)} {end_of_day} ELSE TIME '00:00:00' + to_microseconds({micros}) END"
    pattern = f"(?:{_ISO_DAY} )?{_CLOCK}{_ZONE}"
    invalid = misfit.error(misfits.INVALID_DATETIME, "is not in ISO 8601 form for")
    return f"CASE WHEN {_spells(text, pattern)} THEN {_parts(text, pattern, _CLOCK_PARTS, body)} ELSE {invalid} END"


def _interval(text: str, target: PgType, misfit: Misfit) -> str:
    """Parse an interval as PostgreSQL prints one, in whole units from the largest down, or in ISO 8601."""
    seconds = "([+-]?)([0-9]{1,9})([.][0-9]+)?"
    names = [*_UNITS, "sign", "seconds", "fraction"]

    def length(clock: str) -> str:
        months, days = f"{_count('years')} * 12 + {_count('months')}", f"{_count('weeks')} * 7 + {_count('days')}"
        signed = f"({clock} + {_count('seconds')}) * 1000000 + {_fraction_micros('part.fraction')}"
        micros = f"({_count('hours')} * 60 + {_count('minutes')}) * 60000000"
        micros += f" + ({signed}) * CASE part.sign WHEN '-' THEN -1 ELSE 1 END"
        whole = f"to_months(CAST({months} AS INTEGER)) + to_days(CAST({days} AS INTEGER)) + to_microseconds({micros})"
        return f"coalesce(TRY({whole}), {misfit.out_of_range(misfits.INTERVAL_OVERFLOW)})"

    counts = [f"(?:{_COUNT} *{unit}(?: +|$))?" for unit in _UNITS.values()]
    worded = f"{''.join(counts)}(?:{seconds} *(?:sec(?:ond)?s?))?"
    iso = f"P(?:{_COUNT}Y)?(?:{_COUNT}M)?(?:{_COUNT}W)?(?:{_COUNT}D)?(?:T(?:{_COUNT}H)?(?:{_COUNT}M)?(?:{seconds}S)?)?"
    clocked = f"{''.join(counts[:4])}()()([+-]?)([0-9]{{1,9}}):([0-5]?[0-9])(?::([0-5]?[0-9])([.][0-9]+)?)?"
    clock_names = [*_UNITS, "sign", "clock_hours", "clock_minutes", "seconds", "fraction"]
    clock = f"({_count('clock_hours')} * 60 + {_count('clock_minutes')}) * 60"
    invalid = misfit.invalid(misfits.INVALID_DATETIME)
    return (
        f"CASE WHEN NOT regexp_matches({text}, '[0-9]') THEN {invalid}"
        f" WHEN {_spells(text, clocked)} THEN {_parts(text, clocked, clock_names, length(clock))}"
        f" WHEN {_spells(text, worded)} THEN {_parts(text, worded, names, length('0'))}"
        f" WHEN {matches(text, iso)} THEN {_parts(text, iso, names, length('0'))} ELSE {invalid} END"
    )


_PARSERS: dict[int, Callable[[str, PgType, Misfit], str]] = {
    **dict.fromkeys(pgtypes.INTEGERS, _integer),
    **dict.fromkeys(pgtypes.FLOATS, _float),
    **dict.fromkeys((*pgtypes.STRINGS, pgtypes.ANYENUM), _string),
    **dict.fromkeys((pgtypes.DATE, pgtypes.TIMESTAMP, pgtypes.TIMESTAMPTZ), _moment),
    **dict.fromkeys((pgtypes.JSON, pgtypes.JSONB), _json),
    pgtypes.NUMERIC: _numeric,
    pgtypes.BOOL: _boolean,
    pgtypes.UUID: _uuid,
    pgtypes.BYTEA: _bytea,
    pgtypes.TIME: _time,
    pgtypes.INTERVAL: _interval,
}
