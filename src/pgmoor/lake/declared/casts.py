"""These DuckDB expressions turn a stored value into the type that a user gave its column.

The result is what PostgreSQL's assignment would store, except that a fraction is never rounded to an integer. Where
PostgreSQL has no such cast, the type's input function reads the value's text.
"""

from typing import NamedTuple

from pgmoor import pgtypes
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import types
from pgmoor.lake.conversion import Place, carrier, convert
from pgmoor.lake.declared import parsing
from pgmoor.lake.declared.misfits import DATETIME_OVERFLOW, Misfit
from pgmoor.lake.naming import unreadable_column
from pgmoor.lake.types import List, PgType, Stored, Unreadable, element_of, scalar_of, shown_as

_TEXT = PgType(pgtypes.TEXT)
_TEXTS = pgtypes.STRINGS | {pgtypes.ANYENUM}
_DOCUMENTS = frozenset({pgtypes.JSON, pgtypes.JSONB})
_NUMBERS = pgtypes.INTEGERS | pgtypes.FLOATS | {pgtypes.NUMERIC}
_TIMESTAMPS = frozenset({pgtypes.TIMESTAMP, pgtypes.TIMESTAMPTZ})
_MOMENTS = _TIMESTAMPS | {pgtypes.DATE}
# Besides text and JSON, the types whose text another type's input function may read.
_READABLE = {
    **dict.fromkeys(_NUMBERS, _NUMBERS),
    pgtypes.BOOL: pgtypes.INTEGERS,
    pgtypes.DATE: pgtypes.INTEGERS,  # as in 20260131
    pgtypes.TIME: _TIMESTAMPS | {pgtypes.TIME, pgtypes.TIMETZ},
    pgtypes.INTERVAL: frozenset({pgtypes.TIME}),
}


class CastTarget(NamedTuple):
    type: PgType
    column: str  # its name, for errors


def read_as(value: str, stored: Stored, target: CastTarget, place: Place) -> str:
    """Cast a field of a file, or raise SqlError if no value of its type could be converted."""
    if isinstance(stored, Unreadable):
        raise unreadable_column(target.column, stored.reason, stored.hint)
    shown = shown_as(stored)
    if shown is None and not isinstance(stored, List):
        return convert(value, stored, target.type, place)
    shown = shown or types.array_of(_TEXT)
    if is_lossless(shown, target.type):
        return convert(value, stored, target.type, place)
    if element_of(shown) and not (pgtypes.engine_type(*shown) and element_of(target.type)):
        if not element_of(target.type) and target.type.oid not in _TEXTS | _DOCUMENTS:
            raise _no_cast(shown, target)
        shown = PgType(pgtypes.JSONB)
    return cast(convert(value, stored, shown, place), shown, target)


def check(source: PgType, target: CastTarget) -> None:
    element = element_of(source)
    scalar = scalar_of(*(element or source))
    read_as("value", List(scalar) if element else scalar, target, Place())


def is_lossless(source: PgType, target: PgType) -> bool:
    if source == target:
        return True
    if source.oid == target.oid and target.oid in pgtypes.CLOCKS:
        return target.typmod in (-1, pgtypes.MICROSECOND_DIGITS)
    if target.oid in _TEXTS:
        return source.oid in (pgtypes.TEXT, pgtypes.VARCHAR) and target.typmod < 0
    return types.common_type(source, target) == target


def cast(value: str, source: PgType, target: CastTarget) -> str:
    """`value` is of the engine's type for `source`."""
    wanted = target.type
    if is_lossless(source, wanted):
        return value if carrier(source) == carrier(wanted) else f"CAST({value} AS {carrier(wanted)})"
    misfit = Misfit(target.column, str(wanted), f"CAST({value} AS VARCHAR)")
    if element := element_of(wanted):
        return _array(value, source, target._replace(type=element), misfit)
    if not parsing.can_parse(wanted):
        raise _no_cast(source, target)
    if direct := _direct(value, source, wanted, misfit):
        return direct
    text = _text(value, source, target, misfit)
    if text == value:
        return parsing.parse(value, wanted, misfit)
    return f"invoke(lambda spelled: {parsing.parse('spelled', wanted, misfit._replace(text='spelled'))}, {text})"


def _array(value: str, source: PgType, element: CastTarget, misfit: Misfit) -> str:
    if source.oid in _TEXTS | _DOCUMENTS:
        value = parsing.array_items(value, misfit)
        item = _TEXT
    elif stored := element_of(source):
        item = stored
    else:
        raise _no_cast(source, element._replace(type=types.array_of(element.type)))
    items = f"list_transform({value}, lambda element: {cast('element', item, element)})"
    if pgtypes.engine_type(*element.type):
        return items
    escaped = r"""coalesce('"' || regexp_replace(element, '["\\]', '\\\0', 'g') || '"', 'NULL')"""
    return f"'{{' || array_to_string(list_transform({items}, lambda element: {escaped}), ',') || '}}'"


def _direct(value: str, source: PgType, target: PgType, misfit: Misfit) -> str | None:
    """Return the cast if it needs no text in between."""
    engine = carrier(target)

    def checked(test: str) -> str:
        converted = f"TRY_CAST({value} AS {engine})"
        error = misfit.out_of_range()
        return f"CASE WHEN {converted} {test} THEN {converted} WHEN {value} IS NOT NULL THEN {error} END"

    widens = source.oid in pgtypes.INTEGERS and target.oid in pgtypes.FLOATS
    if widens or (source.oid == pgtypes.BOOL and target.oid in pgtypes.INTEGERS):
        return f"CAST({value} AS {engine})"
    if source.oid in pgtypes.INTEGERS and target.oid in _NUMBERS and engine != "VARCHAR":
        return checked("IS NOT NULL")
    if source.oid == pgtypes.FLOAT8 and target.oid == pgtypes.FLOAT4:
        fits = f"NOT isfinite({value}) OR {value} = 0"
        return f"CASE WHEN {fits} THEN CAST({value} AS FLOAT) ELSE {checked('<> 0')} END"
    if source.oid in _MOMENTS and target.oid in _MOMENTS:
        if source.oid == pgtypes.TIMESTAMPTZ:
            local = f"CASE WHEN isfinite({value}) THEN make_timestamp(epoch_us({value}))"
            local += f" ELSE CAST({value} AS TIMESTAMP) END"
        else:
            overflow = f"CASE WHEN {value} IS NOT NULL THEN {misfit.out_of_range(DATETIME_OVERFLOW)} END"
            local = f"coalesce(TRY_CAST({value} AS TIMESTAMP), {overflow})"
        return f"CAST({local} AS DATE)" if target.oid == pgtypes.DATE else parsing.from_timestamp(local, target)
    if source.oid == pgtypes.UUID and target.oid == pgtypes.BYTEA:
        return f"from_hex(replace(CAST({value} AS VARCHAR), '-', ''))"
    if source.oid == pgtypes.JSONB and target.oid == pgtypes.JSON:
        return value
    if target.oid in _DOCUMENTS and source.oid not in _TEXTS | _DOCUMENTS | {pgtypes.BYTEA}:
        return convert(value, scalar_of(*source), PgType(pgtypes.JSONB), Place())
    return None


def _text(value: str, source: PgType, target: CastTarget, misfit: Misfit) -> str:
    wanted = target.type.oid
    if source.oid in _TEXTS:
        return value
    if source.oid in _DOCUMENTS:
        if wanted in pgtypes.STRINGS | _DOCUMENTS:
            return value
        string = f"json_extract_string({value}, '$')"
        return f"CASE WHEN regexp_matches({value}, '^[[:space:]]*[\"n]') THEN {string} ELSE {value} END"
    if source.oid == pgtypes.BYTEA:  # some writers do not mark their strings as text
        invalid = misfit.error(SqlState.CHARACTER_NOT_IN_REPERTOIRE, "is not UTF-8 text for")
        raw = f"WHEN octet_length({value}) = 16 THEN hex({value}) " if wanted == pgtypes.UUID else ""
        return f"CASE {raw}WHEN {value} IS NOT NULL THEN coalesce(TRY(decode({value})), {invalid}) END"
    if wanted not in _TEXTS and source.oid not in _READABLE.get(wanted, ()):
        raise _no_cast(source, target)
    if source.oid in pgtypes.FLOATS and wanted == pgtypes.NUMERIC:
        printed = f"printf('%.{pgtypes.FLOAT_DIGITS[source.oid]}g', CAST({value} AS DOUBLE))"
        return f"regexp_replace({printed}, '^-nan', 'nan')"
    if source.oid in pgtypes.FLOATS and wanted in pgtypes.INTEGERS:
        whole = f"printf('%.0f', CAST({value} AS DOUBLE))"
        return f"CASE WHEN {value} = trunc({value}) AND isfinite({value}) THEN {whole} ELSE {misfit.text} END"
    if source.oid == pgtypes.NUMERIC:
        digits = rf"regexp_replace({misfit.text}, '^(-?)[.]', '\10.')"  # DuckDB prints a DECIMAL(2,2) as .05
        return f"regexp_replace({digits}, '[.]0*$', '')" if wanted in pgtypes.INTEGERS else digits
    if source.oid in pgtypes.INTEGERS or source.oid in (pgtypes.BOOL, pgtypes.UUID, pgtypes.TIMETZ):
        return misfit.text
    return f"pgmoor_{pgtypes.BUILTINS[source.oid].name}_text({value})"


def _no_cast(source: PgType, target: CastTarget) -> SqlError:
    message = f'column "{target.column}" is {source} in the source, which cannot be read as {target.type}'
    hint = f"Give it the type {source} or text, and convert it in a query or view."
    return SqlError(SqlState.DATATYPE_MISMATCH, message, hint)
