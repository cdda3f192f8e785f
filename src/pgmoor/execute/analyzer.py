"""Has PostgreSQL analyse a query, and check the caller's right to run it, before each run."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakKeyDictionary

from pgmoor.backend.caller import SCRATCH, Caller, Retreat
from pgmoor.catalog.catalog import Catalog
from pgmoor.column_cache.local import CacheUses
from pgmoor.column_cache.tables import CachedTable
from pgmoor.commands.settings import SETTINGS, read_settings
from pgmoor.execute.guards import Guard, Guards, is_momentary
from pgmoor.execute.requests import PARSING_SETTINGS, SYNTAX_SETTINGS, Preparation, Request, is_repeatable
from pgmoor.plan.analysis import PRINT_TREES, Analysis, beside, slots_sql
from pgmoor.plan.split import Level, Plan
from pgmoor.query.blockers import Blocker
from pgmoor.query.fields import untested_version
from pgmoor.translate.values import Environment
from pgmoor.values import zones
from pgmoor.values.encodings import SINGLE_BYTE, UNCONVERTED
from pgmoor.wire.frontend import Bind

_MAX_PLANS = 16
_RUNNING = (
    "role",
    "session_authorization",
    "server_version_num",
    "statement_timeout",
    "extra_float_digits",
    "bytea_output",
    "transaction_isolation",
    "jit",
    "enable_tidscan",
    "parallel_leader_participation",
)
_NAMES = (*PARSING_SETTINGS, *_RUNNING, *PRINT_TREES, *SETTINGS)
_SETTINGS_SQL = "SELECT " + ", ".join(f"pg_catalog.current_setting('{name}', true)" for name in _NAMES)
_SETTINGS_SQL += ", pg_catalog.to_regrole(pg_catalog.quote_ident(current_user))::pg_catalog.oid"
ROLE = "current_user"  # in Run.settings, its OID
_ZONE_SQL = f"SELECT pg_catalog.current_setting('TimeZone'), * FROM ({zones.TRANSITIONS_SQL}) z"
_SECONDS = {"": 1e-3, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}
_ZONE_SECONDS = 600  # PostgreSQL's tz database can be upgraded while it runs, and nothing says when
_MAX_ZONES = 1000  # any offset can be a zone's name
_UTC_NAMES = ("UTC", "Etc/UTC", "GMT")
_zones: dict[str, tuple[zones.Zone, float]] = {}  # each with the time at which it was read


class Reprints:
    """Plans whose rows PostgreSQL prints, and so converts to the client's encoding. Estimates go by their identity."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Plan, Plan]] = {}

    def of(self, plan: Plan) -> Plan:
        if id(plan) not in self._known:
            if len(self._known) >= _MAX_PLANS:
                self._known.clear()
            fragments = tuple(replace(fragment, printable=False) for fragment in plan.fragments)
            self._known[id(plan)] = plan, replace(plan, fragments=fragments)
        return self._known[id(plan)][1]


@dataclass(frozen=True)
class Run:
    """What one run of a query starts from."""

    analysis: Analysis | None
    settings: dict[str, str]
    environment: Environment = field(default_factory=Environment)
    blocker: Blocker | None = None
    copies: dict[str, CachedTable] | None = None  # of the lake that are in use, by name; None forbids any
    local: CacheUses | None = None
    size: int = 0  # of the printed tree
    reprints: Reprints | None = None  # if the client's encoding is not UTF8

    def plan(self, careful: bool = False, one_read: bool = False, copied: bool = False) -> Plan:
        if self.blocker or not self.analysis:
            return Plan(Level.SCAN, (self.blocker,) if self.blocker else ())
        chosen = read_settings(self.settings)
        cap = Level.SCAN if chosen.pushdown == "scan" else Level(chosen.pushdown)
        environment = replace(self.environment, careful=careful, copied=copied)
        plan = self.analysis.plan(environment, cap, chosen.implicit_casts, one_read)
        return self.reprints.of(plan) if self.reprints else plan

    async def planned(self, careful: bool = False, one_read: bool = False, copied: bool = False) -> Plan:
        return await beside(self.size, partial(self.plan, careful, one_read, copied))

    @property
    def repeatable(self) -> bool:
        """Whether the transaction keeps one snapshot throughout."""
        return is_repeatable(self.settings)

    @property
    def timeout(self) -> float | None:
        match = re.fullmatch(r"(\d+)(\D*)", self.settings["statement_timeout"])
        return (match and int(match[1]) * _SECONDS[match[2]]) or None

    @property
    def prints_plainly(self) -> bool:
        """Whether the session prints values as the engine's encoders do."""
        styles = (self.settings["IntervalStyle"], self.settings["bytea_output"])
        return self.environment.iso and styles == ("postgres", "hex") and int(self.settings["extra_float_digits"]) > 0


class Analyzer:
    def __init__(self, caller: Caller, catalog: Catalog) -> None:
        self.caller = caller
        self._guards = Guards(caller, catalog)
        self._reprints: WeakKeyDictionary[Analysis, Reprints] = WeakKeyDictionary()

    def forget(self) -> None:
        self._guards.forget()

    async def _settings(self) -> dict[str, str]:
        (row,) = await self.caller.fetch(_SETTINGS_SQL, keep=True)
        return {name: value or "" for name, value in zip((*_NAMES, ROLE), row, strict=True)}

    async def preparation(self) -> Preparation:
        """For a statement that the client is preparing now."""
        return Preparation(await self._settings())

    async def start(self, request: Request) -> Run:
        caller = self.caller
        settings = await self._settings()
        read_settings(settings)
        if blocker := untested_version(int(settings["server_version_num"])) or self._unreported_change(settings):
            return Run(None, settings, blocker=blocker)
        guard = await self._guards.run(request, settings)
        server, converts = caller.backend.parameters["server_encoding"], caller.encoding not in UNCONVERTED
        run = Run(guard.analysis, settings, blocker=guard.blocker, size=guard.size)
        if not guard.analysis or not guard.analysis.attached:
            return run
        convertible = server == "UTF8" and caller.encoding in SINGLE_BYTE and settings["array_nulls"] == "on"
        if server not in UNCONVERTED or (converts and not convertible):
            blocker = Blocker("Setting", f"the encodings {server} and {caller.encoding}", "Use UTF8.")
            return replace(run, blocker=blocker)
        if converts:
            run = replace(run, reprints=self._reprints.setdefault(guard.analysis, Reprints()))
        if blocker := _read_otherwise(request, guard, settings):
            return replace(run, blocker=blocker)
        if settings["pgmoor.pushdown"].lower() == "scan":
            return run
        slots = guard.analysis.query.slots
        messages = caller.call(guard.analysis.rights_sql)
        if slots and guard.analysis.constants is None:
            bind = Bind(SCRATCH, SCRATCH, request.bind.formats, request.bind.values)
            messages += caller.parse(SCRATCH, slots_sql(slots), request.types) + caller.execute(bind)
        rows = caller.values(await caller.exchange(messages))
        if () in rows:
            self.forget()
            raise Retreat("a privilege is missing")
        zone = await self._zone(settings["TimeZone"]) if guard.analysis.zoned else zones.UTC
        values = guard.analysis.slot_values(tuple(row[0] for row in rows))
        environment = Environment(
            values,
            zone,
            unicode=server == "UTF8",
            iso="ISO" in settings["DateStyle"],
            exact_floats=int(settings["extra_float_digits"]) > 0,
        )
        return replace(run, environment=environment)

    def _unreported_change(self, settings: Mapping[str, str]) -> Blocker | None:
        """PostgreSQL reports a SET only at the next Sync, so in a pipeline the gateway may have misread the text."""
        for name in ("client_encoding", "standard_conforming_strings"):
            if settings[name] != self.caller.backend.parameters.get(name, settings[name]):
                return Blocker("Setting", f"{name}, which was changed earlier in the pipeline")
        return None

    async def _zone(self, name: str) -> zones.Zone:
        if name in _UTC_NAMES:
            return zones.UTC
        if name not in _zones or _zones[name][1] + _ZONE_SECONDS < time.monotonic():
            if len(_zones) > _MAX_ZONES:
                _zones.popitem()
            # All sessions share these, so the name comes from the statement that reads the zone.
            ((actual, *row),) = await self.caller.fetch(_ZONE_SQL)
            name = actual or ""
            _zones[name] = zones.parse(row), time.monotonic()
        return _zones[name][0]


def _read_otherwise(request: Request, guard: Guard, settings: Mapping[str, str]) -> Blocker | None:
    """What PostgreSQL made of a prepared statement's literals stands, however they would be read now."""
    if not request.prepared:
        return None
    if is_momentary(request.sql):
        return Blocker("SQL syntax", "a literal such as 'now' in a prepared statement")
    for name in PARSING_SETTINGS if guard.styled_constants else SYNTAX_SETTINGS:
        if request.prepared.settings.get(name) != settings[name]:
            return Blocker("Setting", f"{name}, changed since the statement was prepared", "Prepare it again.")
    return None
