"""Has PostgreSQL analyse a query, and check the caller's right to run it, before each run."""

import re
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from pgmoor.commands.settings import SETTINGS, read_settings
from pgmoor.gateway.caller import SCRATCH, Caller, Retreat
from pgmoor.hot.copies import Copy
from pgmoor.hot.local import Uses
from pgmoor.plan.analysis import MOMENTARY, PRINT_TREES, Analysis, beside, find_tree, slots_sql
from pgmoor.plan.split import Level, Plan
from pgmoor.query import algebra as ir
from pgmoor.query.blockers import Blocker, Declined
from pgmoor.query.build import guard_sql
from pgmoor.query.objects import LOOKUP_SQL, Objects, lookup_parameters
from pgmoor.sql.lexer import Kind, tokenize
from pgmoor.translate.values import Environment
from pgmoor.values import zones
from pgmoor.values.encodings import SINGLE_BYTE, UNCONVERTED
from pgmoor.wire.backend import read_report
from pgmoor.wire.frontend import Bind

_MAX_GUARDS = 64
_MAX_PLANS = 16
# PostgreSQL renews a tree when the catalog or the search_path changes, but not when one of these does.
_PARSING = (
    *("TimeZone", "DateStyle", "IntervalStyle", "standard_conforming_strings", "timezone_abbreviations"),
    *("transform_null_equals", "array_nulls", "lc_monetary", "role", "session_authorization"),
)
_RUNNING = (
    "statement_timeout",
    "extra_float_digits",
    "bytea_output",
    "transaction_isolation",
    "jit",
    "enable_tidscan",
    "parallel_leader_participation",
)
_NAMES = (*_PARSING, *_RUNNING, *PRINT_TREES, *SETTINGS)
_SETTINGS_SQL = "SELECT " + ", ".join(f"pg_catalog.current_setting('{name}', true)" for name in _NAMES)
_SETTINGS_SQL += ", pg_catalog.to_regrole(pg_catalog.quote_ident(current_user))::pg_catalog.oid"
ROLE = "current_user"  # in Run.settings, its OID
_ZONE_SQL = f"SELECT pg_catalog.current_setting('TimeZone'), * FROM ({zones.TRANSITIONS_SQL}) z"
_SECONDS = {"": 1e-3, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}
_WIDENING = ("numeric", "int8", "float8")  # the casts that PostgreSQL puts around plain numbers
_zones = {"UTC": zones.UTC, "Etc/UTC": zones.UTC, "GMT": zones.UTC}


@dataclass(frozen=True)
class Request:
    """A query with its parameters."""

    sql: str
    types: tuple[int, ...] = ()
    bind: Bind = field(default_factory=lambda: Bind(b"", b""))
    reused: bool = False  # prepared earlier, under a name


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
    copies: dict[str, Copy] | None = None  # of the lake that are in use, by name; None forbids any
    local: Uses | None = None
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
        return not self.settings["transaction_isolation"].startswith("read")

    @property
    def timeout(self) -> float | None:
        match = re.fullmatch(r"(\d+)(\D*)", self.settings["statement_timeout"])
        return (match and int(match[1]) * _SECONDS[match[2]]) or None

    @property
    def prints_plainly(self) -> bool:
        """Whether the session prints values as the engine's encoders do."""
        styles = (self.settings["IntervalStyle"], self.settings["bytea_output"])
        return self.environment.iso and styles == ("postgres", "hex") and int(self.settings["extra_float_digits"]) > 0


@dataclass
class _Guard:
    name: bytes
    analysis: Analysis | None = None
    blocker: Blocker | None = None
    reprints: Reprints = field(default_factory=Reprints)
    size: int = 0


class Analyzer:
    def __init__(self, caller: Caller, server_oid: int) -> None:
        self.caller = caller
        self.server_oid = server_oid
        self._guards: OrderedDict[tuple[object, ...], _Guard] = OrderedDict()
        self._numbers = count()

    def forget(self) -> None:
        while self._guards:
            self.caller.discard(self._guards.popitem()[1].name)

    async def start(self, request: Request) -> Run:
        caller = self.caller
        (row,) = await caller.fetch(_SETTINGS_SQL, keep=True)
        settings = {name: value or "" for name, value in zip((*_NAMES, ROLE), row, strict=True)}
        read_settings(settings)
        server, converts = caller.backend.parameters["server_encoding"], caller.encoding not in UNCONVERTED
        if converts and not caller.can_retreat:  # even the tree may have a character that the client lacks
            return Run(None, settings, blocker=Blocker("Setting", f"the encoding {caller.encoding} in a pipeline"))
        try:
            guard = await self._guard(request, settings)
        except BaseException:
            self.forget()
            raise
        run = Run(
            guard.analysis,
            settings,
            blocker=guard.blocker,
            reprints=guard.reprints if converts else None,
            size=guard.size,
        )
        if not guard.analysis or not guard.analysis.attached:
            return run
        convertible = server == "UTF8" and caller.encoding in SINGLE_BYTE and settings["array_nulls"] == "on"
        if server not in UNCONVERTED or (converts and not convertible):
            blocker = Blocker("Setting", f"the encodings {server} and {caller.encoding}", "Use UTF8.")
            return replace(run, blocker=blocker)
        if request.reused and _is_momentary(request.sql):
            return replace(run, blocker=Blocker("SQL syntax", "a literal such as 'now' in a prepared statement"))
        if settings["pgmoor.pushdown"].lower() == "scan":
            return run
        slots = guard.analysis.query.slots
        if not caller.can_retreat and _may_go_unevaluated(guard.analysis.query):
            return replace(run, blocker=Blocker("SQL syntax", "a conditional constant in a pipeline"))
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
        return replace(run, environment=Environment(values, zone, server == "UTF8", "ISO" in settings["DateStyle"]))

    async def _guard(self, request: Request, settings: dict[str, str]) -> _Guard:
        """Run the query's guard, which takes its locks and checks its privileges. A new tree means the old is stale."""
        caller = self.caller
        key = (request.sql, request.types, caller.encoding, *(settings[name] for name in _PARSING))
        known = self._guards.pop(key, None)
        guard = self._guards[key] = known or _Guard(b"pgmoor guard %d" % next(self._numbers))
        if len(self._guards) > _MAX_GUARDS:
            caller.discard(self._guards.popitem(last=False)[1].name)
        sql = guard_sql(request.sql)
        messages = caller.setting(PRINT_TREES)
        if not known or _is_momentary(request.sql):
            messages += caller.parse(guard.name, sql, request.types)
        messages += caller.execute(Bind(SCRATCH, guard.name, request.bind.formats, request.bind.values))
        messages += caller.setting({name: settings[name] for name in PRINT_TREES})
        answer = await caller.exchange(messages, quiet=True)
        notices = [message.body for message in answer.messages if message.kind == b"N"]
        size = sum(map(len, notices))
        reports = (read_report(body) for body in notices)
        reports = (report for report in reports if b"W" not in report)  # those come from inside the caller's functions
        try:
            printed = ((caller.decode(r.get(b"R", b"")), caller.decode(r.get(b"D", b""))) for r in reports)
            tree = await beside(size, partial(find_tree, printed))
        except Declined as declined:
            guard.analysis, guard.blocker = None, declined.blocker
            return guard
        if tree:
            wanted = await beside(size, partial(lookup_parameters, tree, self.server_oid))
            ((objects,),) = await caller.fetch(LOOKUP_SQL, *wanted)
            analyse = partial(Analysis, tree, Objects(objects or ""), sql.encode(errors="surrogateescape"))
            guard.analysis, guard.size = await beside(size, analyse), size
            guard.blocker = None
        return guard

    async def _zone(self, name: str) -> zones.Zone:
        if name not in _zones:
            if len(_zones) > 1000:  # any offset can be a zone's name
                _zones.popitem()
            # All sessions share these, so the name comes from the statement that reads the zone.
            ((actual, *row),) = await self.caller.fetch(_ZONE_SQL)
            return _zones.setdefault(actual or "", zones.parse(row))
        return _zones[name]


def _is_momentary(sql: str) -> bool:
    strings = (token.value for token in tokenize(sql) if token.kind is Kind.STRING)
    return bool(MOMENTARY.search(sql)) and any(map(MOMENTARY.search, strings))


def _may_go_unevaluated(query: ir.Query) -> bool:
    """Whether a constant that could fail sits in a branch, where PostgreSQL might never have evaluated it."""
    branches = (n for rel in (query.rel, *query.ctes.values()) for n in rel.walk() if isinstance(n, ir.Syntax))
    slots = (
        n for node in branches if node.form in ("CASE", "COALESCE", "OR") for n in node.walk() if isinstance(n, ir.Slot)
    )
    nodes = (node for slot in slots for node in query.slots[slot.index].walk())
    return any(isinstance(node, ir.Call) and node.routine.name not in _WIDENING for node in nodes)
