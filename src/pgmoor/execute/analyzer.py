"""Has PostgreSQL analyse a query, and check the caller's right to run it, before each run."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from cachetools import TTLCache

from pgmoor.backend.caller import SCRATCH, BackendError, Caller, Retreat
from pgmoor.catalog.catalog import Catalog
from pgmoor.execute.guards import Guard, Guards, is_momentary
from pgmoor.execute.requests import Preparation, Request
from pgmoor.offloading import offload
from pgmoor.plan.analysis import Analysis, slots_sql
from pgmoor.plan.planner import AnalysedQuery
from pgmoor.plan.settings import PARSING_SETTINGS, SYNTAX_SETTINGS, SessionSettings
from pgmoor.plan.zones.named import named_zones
from pgmoor.query.blockers import Blocker
from pgmoor.query.fields import untested_version
from pgmoor.query.nodetree import MAX_TREE_BYTES
from pgmoor.sql.lexer import Kind, tokenize
from pgmoor.translate.values import Environment
from pgmoor.values import zones
from pgmoor.values.encodings import SINGLE_BYTE, UNCONVERTED
from pgmoor.wire.frontend import Bind

_ZONE_SQL = f"SELECT pg_catalog.current_setting('TimeZone'), * FROM ({zones.TRANSITIONS_SQL}) z"
_WORTH_WEIGHING = 256 << 10  # characters of a query
_TREE_BYTES_PER_CONSTANT = 128
_TREE_BYTES_PER_BYTE = 2  # of a string, which a tree gives as a list of numbers
_TOO_LONG = Blocker("SQL syntax", f"a query tree of more than {MAX_TREE_BYTES >> 20} MB")
_RAISED = "P0001"
_UTC_NAMES = ("UTC", "Etc/UTC", "GMT")
# Any offset can be a zone's name. PostgreSQL's tz database can be upgraded while it runs, and nothing says when.
_zones: TTLCache[str, zones.Zone] = TTLCache(maxsize=1000, ttl=600)


@dataclass(frozen=True)
class Forward:
    """The statement is PostgreSQL's to run, with table-scan pushdown if it reads attached tables."""

    blockers: tuple[Blocker, ...] = ()
    attached: frozenset[str] = frozenset()


class Analyzer:
    def __init__(self, caller: Caller, catalog: Catalog) -> None:
        self.caller = caller
        self._guards = Guards(caller, catalog)

    def forget(self) -> None:
        self._guards.forget()

    async def preparation(self) -> Preparation:
        """Record the settings under which the client is preparing a statement now."""
        return Preparation(await SessionSettings.read(self.caller))

    async def analyse(self, request: Request, settings: SessionSettings) -> AnalysedQuery | Forward:
        pushdown = settings.pgmoor.pushdown
        if blocker := untested_version(int(settings["server_version_num"])) or self._unreported_change(settings):
            return Forward((blocker,))
        if len(request.sql) > _WORTH_WEIGHING:
            estimate = partial(_least_tree_bytes, request.sql, self.caller.standard_strings)
            if await offload(len(request.sql), estimate) > MAX_TREE_BYTES:
                return Forward((_TOO_LONG,))
        guard = await self._guards.run(request, settings)
        analysis = guard.analysis
        if isinstance(analysis, Blocker):
            return Forward((analysis,))
        if not analysis or not analysis.attached:
            return Forward()
        blocker = self._unsupported_encodings(settings)
        if blocker := blocker or await offload(len(request.sql), partial(_read_otherwise, request, guard, settings)):
            return Forward((blocker,), analysis.attached)
        if pushdown == "scan":
            return AnalysedQuery(analysis, settings, Environment())
        values = await self._check_rights_and_evaluate_slots(analysis, request)
        environment = Environment(
            values,
            await self._zone(settings["TimeZone"]) if analysis.zoned else zones.UTC,
            unicode=self.caller.backend.parameters["server_encoding"] == "UTF8",
            iso=settings.iso_dates,
            exact_floats=settings.exact_floats,
            named_zones=await named_zones(self.caller, analysis, values, settings),
        )
        return AnalysedQuery(analysis, settings, environment, converts=self.caller.encoding not in UNCONVERTED)

    async def _check_rights_and_evaluate_slots(self, analysis: Analysis, request: Request) -> tuple[str | None, ...]:
        """Do both in one round trip, and return the slots' values."""
        caller = self.caller
        messages = caller.call(analysis.rights_sql)
        if analysis.query.slots and analysis.constants is None:
            sql = await offload(analysis.characters, partial(slots_sql, analysis.query.slots))
            messages += caller.parse(SCRATCH, sql, request.types)
            messages += caller.execute(Bind(SCRATCH, SCRATCH, request.bind.formats, request.bind.values))
        try:
            answer = await caller.exchange(messages)
        except BackendError as error:
            # PostgreSQL might never call the function, so not even a code that means "do not try again" is final.
            if error.fields.get(b"R") == b"exec_stmt_raise":
                error.sqlstate = _RAISED
            raise
        rows = await offload(sum(len(each.data) for each in answer.rows), partial(caller.values, answer))
        if () in rows:
            self.forget()
            raise Retreat("a privilege is missing")
        return await offload(analysis.characters, lambda: analysis.slot_values(tuple(row[0] for row in rows)))

    def _unsupported_encodings(self, settings: Mapping[str, str]) -> Blocker | None:
        server, client = self.caller.backend.parameters["server_encoding"], self.caller.encoding
        convertible = server == "UTF8" and client in SINGLE_BYTE and settings["array_nulls"] == "on"
        if server in UNCONVERTED and (client in UNCONVERTED or convertible):
            return None
        return Blocker("Setting", f"the encodings {server} and {client}", "Use UTF8.")

    def _unreported_change(self, settings: Mapping[str, str]) -> Blocker | None:
        """PostgreSQL reports a SET only at the next Sync, so in a pipeline the gateway may have misread the text."""
        for name in ("client_encoding", "standard_conforming_strings"):
            if settings[name] != self.caller.backend.parameters.get(name, settings[name]):
                return Blocker("Setting", f"{name}, which was changed earlier in the pipeline")
        return None

    async def _zone(self, name: str) -> zones.Zone:
        if name in _UTC_NAMES:
            return zones.UTC
        if (zone := _zones.get(name)) is None:
            # All sessions share these, so the name comes from the statement that reads the zone.
            ((actual, *row),) = await self.caller.fetch(_ZONE_SQL)
            zone = _zones[actual or ""] = zones.parse(row)
        return zone


def _least_tree_bytes(sql: str, standard_strings: bool) -> int:
    """PostgreSQL would take a hundred times a long query's size to print a tree that is then declined."""
    constants = (token for token in tokenize(sql, standard_strings) if token.kind in (Kind.STRING, Kind.NUMBER))
    return sum(_TREE_BYTES_PER_CONSTANT + len(token.value) * _TREE_BYTES_PER_BYTE for token in constants)


def _read_otherwise(request: Request, guard: Guard, settings: Mapping[str, str]) -> Blocker | None:
    """What PostgreSQL made of a prepared statement's literals stands, however they would be read now."""
    if not request.prepared:
        return None
    if is_momentary(request.sql):
        return Blocker("SQL syntax", "a literal such as 'now' in a prepared statement")
    relevant = PARSING_SETTINGS if guard.styled_constants else SYNTAX_SETTINGS
    for name in relevant:
        if request.prepared.settings.get(name) != settings[name]:
            return Blocker("Setting", f"{name}, changed since the statement was prepared", "Prepare it again.")
    return None
