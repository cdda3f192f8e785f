"""A guard is a prepared statement that has PostgreSQL analyse a query without running it.

Running a guard takes the query's locks and checks its privileges, and prints a new tree if the old one is stale.
"""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import NamedTuple
from weakref import WeakSet

import psycopg

from pgmoor import pgtypes as pg
from pgmoor.backend.caller import SCRATCH, Caller, Retreat
from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.pool import sql_errors
from pgmoor.execute.requests import Preparation, Request
from pgmoor.offloading import offload
from pgmoor.plan.analysis import MOMENTARY, PRINT_TREES, TREE_BYTES_PER_CHARACTER, Analysis, find_tree
from pgmoor.plan.settings import PARSING_SETTINGS, SessionSettings
from pgmoor.query import freshness
from pgmoor.query.blockers import Blocker, Declined
from pgmoor.query.build import guard_sql
from pgmoor.query.freshness import Row
from pgmoor.query.inlining.bodies import FunctionBody, wanted_bodies, with_bodies
from pgmoor.query.inlining.calls import Use, uses_in
from pgmoor.query.inlining.definitions import DEFINITIONS_SQL, Definition, read_definitions
from pgmoor.query.inlining.substitution import inline
from pgmoor.query.nodetree import Tree
from pgmoor.query.objects import LOOKUP_SQL, Objects, lookup_parameters
from pgmoor.sql.lexer import Kind, tokenize
from pgmoor.sql.quoting import integer_array
from pgmoor.values.encodings import UNCONVERTED
from pgmoor.wire.backend import read_report
from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import Bind

_MAX_GUARDS = 64
# The text of these means the same under every setting.
_UNSTYLED = frozenset(
    {*pg.INTEGERS, *pg.FLOATS, *pg.STRINGS, pg.BOOL, pg.NUMERIC, pg.UUID, pg.JSON, pg.JSONB, pg.UNKNOWN}
)
_SHADOWED = Blocker("SQL syntax", "a name that has a new meaning since the statement was prepared", "Prepare it again.")
# It always gives one row, so no row of a statement before it can pass for its answer.
_PREPARED_AT_SQL = (
    "SELECT (SELECT pg_catalog.timestamptz_send(prepare_time) FROM pg_catalog.pg_prepared_statement() "
    "WHERE name OPERATOR(pg_catalog.=) $1)"
)


@dataclass
class Guard:
    name: bytes
    names: str = "{}"  # those in its text, as an array
    bodies: tuple[FunctionBody, ...] = ()  # of the SQL functions that the query calls, which it analyses too
    analysis: Analysis | Blocker | None = None  # None until a tree has come
    styled_constants: bool = False  # what some literal means depends on the settings that it was parsed under
    # The rest is what shows whether the analysis still holds.
    types: str = "{}"
    collations: str = "{}"
    meanings: list[str | None] = field(default_factory=list)
    type_versions: list[str | None] = field(default_factory=list)
    serves: WeakSet[Preparation] = field(default_factory=WeakSet)
    prepared_at: list[Row] | None = None  # for a query of views, whose old definitions must not be kept

    @property
    def watched(self) -> tuple[str, str, str]:
        """Return the parameters of its fingerprint."""
        return self.names, self.types, self.collations


class _Printed(NamedTuple):
    tree: Tree
    objects: Objects
    size: int  # a measure of the work that going through the tree takes


class _Outdated(Exception):
    """The transaction's snapshot shows an older catalog than the parser has used."""


def is_momentary(sql: str) -> bool:
    strings = (token.value for token in tokenize(sql) if token.kind is Kind.STRING)
    return bool(MOMENTARY.search(sql)) and any(map(MOMENTARY.search, strings))


class Guards:
    def __init__(self, caller: Caller, catalog: Catalog) -> None:
        self._caller = caller
        self._catalog = catalog
        self._guards: OrderedDict[Hashable, Guard] = OrderedDict()
        self._numbers = count()

    def forget(self) -> None:
        while self._guards:
            self._caller.discard(self._guards.popitem()[1].name)

    async def run(self, request: Request, settings: SessionSettings) -> Guard:
        """Run the query's guard, and return it with an analysis that holds for this run."""
        parsing = tuple(settings[name] for name in (*PARSING_SETTINGS, "role", "session_authorization"))
        key = request.sql, request.types, settings.keeps_snapshot, parsing
        try:
            guard = await self._kept(key, request, settings) or await self._new(key, request, settings)
        except _Outdated:
            self._caller.discard(self._guards.pop(key).name)
            blocker = Blocker("SQL syntax", "an object that was altered after the transaction took its snapshot")
            return Guard(b"", analysis=blocker)
        except BaseException:
            self.forget()
            raise
        if request.prepared:
            guard.serves.add(request.prepared)
        if len(self._guards) > _MAX_GUARDS:
            self._caller.discard(self._guards.popitem(last=False)[1].name)
        return guard

    async def _kept(self, key: Hashable, request: Request, settings: SessionSettings) -> Guard | None:
        """Run the guard that this query already has, unless a new one would mean something else."""
        if not (guard := self._guards.get(key)):
            return None
        self._guards.move_to_end(key)
        if not is_momentary(request.sql):
            caller = self._caller
            messages = self._execution(guard, request, settings, [])
            messages += caller.call(freshness.FINGERPRINT_SQL, *guard.watched, keep=True)
            # A session can replace any statement that is prepared in it, with one that never goes stale.
            if guard.prepared_at is not None:
                messages += caller.call(_PREPARED_AT_SQL, guard.name.decode())
            answer = await caller.exchange(messages, quiet=True)
            fingerprint, *prepared_at = caller.values(answer)
            meanings, type_versions = await self._fingerprint(guard, settings, [fingerprint])
            # A statement that the client has prepared keeps its names' old meanings until PostgreSQL renews it.
            same_names = meanings == guard.meanings or request.prepared in guard.serves
            if same_names and type_versions == guard.type_versions and prepared_at == (guard.prepared_at or []):
                printed = await self._read(guard, answer.messages, settings)
                is_doubtful = bool(guard.bodies) and meanings != guard.meanings  # a body has its own time of renewal
                await self._analyse(guard, printed, request, settings)
                return Guard(b"", analysis=_SHADOWED) if is_doubtful else guard
        self._caller.discard(self._guards.pop(key).name)
        return None

    async def _new(self, key: Hashable, request: Request, settings: SessionSettings) -> Guard:
        guard = self._guards[key] = Guard(b"pgmoor guard %d" % next(self._numbers))
        replies = await self._prepare(guard, request, settings)
        await self._analyse(guard, await self._read(guard, replies, settings), request, settings)
        return guard

    async def _prepare(self, guard: Guard, request: Request, settings: SessionSettings) -> list[Message]:
        """Parse and execute the guard, and return the replies."""
        caller = self._caller
        text = "\n".join([request.sql, *(body.sql for body in guard.bodies)])
        guard.names = await offload(len(text), partial(freshness.names_in, text, caller.standard_strings))
        guard.meanings, guard.type_versions = await self._fingerprint(guard, settings)  # first, to miss no change
        guard.prepared_at = None
        parse = caller.parse(guard.name, with_bodies(guard_sql(request.sql), guard.bodies), request.types)
        return (await caller.exchange(self._execution(guard, request, settings, parse), quiet=True)).messages

    def _execution(self, guard: Guard, request: Request, settings: SessionSettings, first: list[bytes]) -> list[bytes]:
        """Return the messages that execute the guard. They give no rows, and a tree may be among their notices."""
        caller = self._caller
        messages = [*caller.setting(PRINT_TREES), *first]
        messages += caller.execute(Bind(SCRATCH, guard.name, request.bind.formats, request.bind.values))
        return messages + caller.setting({name: settings[name] for name in PRINT_TREES})

    async def _read(self, guard: Guard, replies: list[Message], settings: SessionSettings) -> _Printed | None:
        """Find the tree among the notices, if there is one, and look up the objects that it names."""
        caller = self._caller
        notices = [message for message in replies if message.kind == b"N"]
        size = sum(len(notice.body) for notice in notices) // TREE_BYTES_PER_CHARACTER
        reports = (read_report(notice.body) for notice in notices)
        reports = (report for report in reports if b"W" not in report)  # those come from inside the caller's functions
        printed = ((caller.decode(r.get(b"R", b"")), caller.decode(r.get(b"D", b""))) for r in reports)
        try:
            tree = await offload(size, partial(find_tree, printed))
        except Declined as declined:
            guard.analysis = declined.blocker
            return None
        if not tree:
            return None
        wanted = await offload(size, partial(lookup_parameters, tree, self._catalog.server_oid))
        if settings.keeps_snapshot:
            await self._require_newest(wanted[:5])
        if (guard.types, guard.collations) != (wanted[0], wanted[3]):
            guard.types, guard.collations = wanted[0], wanted[3]
            _, guard.type_versions = await self._fingerprint(guard, settings)
        ((objects,),) = await caller.fetch(LOOKUP_SQL, *wanted)
        return _Printed(tree, Objects(objects or ""), size)

    async def _analyse(
        self, guard: Guard, printed: _Printed | None, request: Request, settings: SessionSettings
    ) -> None:
        """With no new tree, the guard's old analysis stands."""
        if not printed or not (printed := await self._with_bodies(guard, printed, request, settings)):
            return
        source = with_bodies(guard_sql(request.sql), guard.bodies).encode(errors="surrogateescape")
        guard.analysis = await offload(printed.size, partial(_analysis, printed, guard.bodies, source))
        guard.styled_constants, has_views = await offload(printed.size, partial(_survey, printed.tree))
        if has_views and guard.prepared_at is None:
            guard.prepared_at = await self._caller.fetch(_PREPARED_AT_SQL, guard.name.decode())

    async def _with_bodies(
        self, guard: Guard, printed: _Printed, request: Request, settings: SessionSettings
    ) -> _Printed | None:
        """Prepare the guard anew until it has the body of each function that may be inlined.

        The definitions are read once more after the last Parse, so a later change to one makes the guard stale.
        """
        refused: set[Use] = set()
        latest: _Printed | None = printed
        while latest:
            try:
                bodies = await self._wanted_bodies(guard, latest, refused, settings)
            except Declined as declined:
                guard.analysis = declined.blocker
                return None
            if bodies == guard.bodies:
                break
            old, guard.bodies = guard.bodies, bodies
            try:
                async with self._caller.attempt():
                    replies = await self._prepare(guard, request, settings)
            except Retreat:  # PostgreSQL will say what is wrong with a body if it comes to call the function
                refused |= {body.use for body in bodies if body not in old}
                guard.bodies = ()
                replies = await self._prepare(guard, request, settings)
            guard.analysis = None
            latest = await self._read(guard, replies, settings)
        return latest

    async def _wanted_bodies(
        self, guard: Guard, printed: _Printed, refused: set[Use], settings: SessionSettings
    ) -> tuple[FunctionBody, ...]:
        tree, objects, size = printed
        routines = (*objects.functions.values(), *objects.operators.values())
        if all(routine.builtin for routine in routines) or self._caller.encoding not in UNCONVERTED:
            return ()
        functions = await offload(size, lambda: {use.function for use in uses_in(tree, objects)})
        definitions = await self._definitions(functions, settings) if functions else {}
        bodies = await offload(size, partial(wanted_bodies, tree, guard.bodies, objects, definitions, refused))
        return tuple(body for body in bodies if not is_momentary(body.sql))

    async def _definitions(self, functions: set[int], settings: SessionSettings) -> dict[int, Definition]:
        rows = await self._caller.fetch(DEFINITIONS_SQL, integer_array(functions))
        size = sum(len(row or "") for (row,) in rows) // TREE_BYTES_PER_CHARACTER
        definitions = await offload(size, partial(read_definitions, rows))
        if definitions and settings.keeps_snapshot:
            relations = integer_array(definition.row_relation for definition in definitions.values())
            await self._require_newest(["{}", integer_array(definitions), "{}", "{}", relations])
        if settings.iso_dates and settings.exact_floats:
            return definitions
        return {oid: definition for oid, definition in definitions.items() if not definition.has_printed_constants}

    async def _fingerprint(
        self, guard: Guard, settings: SessionSettings, fetched: list[Row] | None = None
    ) -> tuple[list[str | None], list[str | None]]:
        """Fingerprint the names' meanings and the types. An old snapshot misses changes, so a new one is asked too."""
        rows = fetched or await self._caller.fetch(freshness.FINGERPRINT_SQL, *guard.watched, keep=True)
        if settings.keeps_snapshot:
            rows += await self._newest(freshness.FINGERPRINT_SQL, guard.watched)
        return [row[0] for row in rows], [row[1] for row in rows]

    async def _require_newest(self, objects: Sequence[str]) -> None:
        seen = await self._caller.fetch(freshness.VERSIONS_SQL, *objects)
        if not freshness.is_newest(seen, await self._newest(freshness.VERSIONS_SQL, objects)):
            raise _Outdated

    async def _newest(self, sql: str, parameters: Sequence[str]) -> list[Row]:
        """Run a query of the catalog outside the caller's transaction."""
        texts = [parameter.encode(errors="replace").decode() for parameter in parameters]
        with sql_errors():
            async with self._catalog.service.connection() as connection:
                rows = await (await psycopg.AsyncRawCursor(connection).execute(sql, texts)).fetchall()
        return [tuple(None if value is None else str(value) for value in row) for row in rows]


def _analysis(printed: _Printed, bodies: Sequence[FunctionBody], source: bytes) -> Analysis:
    """Inlining never lowers a query's level: if a body is declined, the calls stay."""
    tree, objects, size = printed
    if bodies:
        with suppress(Declined, RecursionError):
            analysis = Analysis(inline(tree, bodies, objects), objects, source, size)
            if not analysis.blocker:
                return analysis
    return Analysis(tree, objects, source, size)


def _survey(tree: Tree) -> tuple[bool, bool]:
    """Say whether the tree has a constant that is read by the session's settings, and whether it has a view."""
    styled = views = False
    for node in tree.walk():
        styled = styled or (node.kind == "CONST" and node.number("consttype") not in _UNSTYLED)
        views = views or node.get("relkind") == "v"
    return styled, views
