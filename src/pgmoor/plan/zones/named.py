"""Reads the time zones that a query names from PostgreSQL, whose tz database may differ from DuckDB's."""

from collections.abc import Mapping
from functools import partial
from weakref import WeakKeyDictionary

from cachetools import TTLCache

from pgmoor.backend.caller import Caller
from pgmoor.offloading import offload
from pgmoor.plan.analysis import Analysis
from pgmoor.query import algebra as ir
from pgmoor.translate.values import Environment
from pgmoor.values import zones

_ZONE_ARGUMENT = {
    "timezone(text,timestamp)": 0,
    "timezone(text,timestamptz)": 0,
    "date_trunc(text,timestamptz,text)": 2,
}
# The meaning of an abbreviation depends on the first, and from PostgreSQL 18 on the second too.
_SETTINGS = ("timezone_abbreviations", "TimeZone")
_SQL = "SELECT " + "".join(f"pg_catalog.current_setting('{name}'), " for name in _SETTINGS)
_SQL += f"{zones.IS_PLAIN_NAME_SQL}, * FROM ({zones.NAMED_TRANSITIONS_SQL}) z"

_arguments: WeakKeyDictionary[Analysis, frozenset[ir.Expr]] = WeakKeyDictionary()
# PostgreSQL's tz database can be upgraded while it runs, and nothing says when.
_zones: TTLCache[tuple[str | None, ...], zones.Zone | None] = TTLCache(maxsize=1000, ttl=600)


async def named_zones(
    caller: Caller, analysis: Analysis, values: tuple[str | None, ...], settings: Mapping[str, str]
) -> tuple[tuple[str, zones.Zone], ...]:
    """Return each zone that a constant names, if a table of offsets says all about it."""
    if (arguments := _arguments.get(analysis)) is None:
        arguments = _arguments[analysis] = await offload(analysis.characters, partial(_zone_arguments, analysis))
    found = []
    for name in sorted({Environment(values).text_of(argument) or "" for argument in arguments}):
        if name.upper() not in ("", "UTC") and (zone := await _zone(caller, name, settings)):
            found.append((name, zone))
    return tuple(found)


def _zone_arguments(analysis: Analysis) -> frozenset[ir.Expr]:
    calls = (node for node in analysis.query.walk() if isinstance(node, ir.Call))
    places = ((call, _ZONE_ARGUMENT.get(call.routine.signature)) for call in calls)
    return frozenset(call.args[place] for call, place in places if place is not None)


async def _zone(caller: Caller, name: str, settings: Mapping[str, str]) -> zones.Zone | None:
    try:
        return _zones[name, *(settings[setting] for setting in _SETTINGS)]
    except KeyError:
        ((abbreviations, session_zone, plain, *row),) = await caller.fetch(_SQL, name)
    zone = zones.parse(row)
    # PostgreSQL's way from the clock to an instant counts on offsets of less than a day.
    usable = plain == "t" and max(map(abs, zone.offsets)) < 86_400
    # All sessions share these, so the settings come from the statement that reads the zone.
    _zones[name, abbreviations, session_zone] = zone if usable else None
    return zone if usable else None
