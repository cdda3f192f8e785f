"""A guard is a prepared statement that has PostgreSQL analyse a query without running it.

Running a guard takes the query's locks, checks its privileges, and tells whether its tree has gone stale. Where the
server's log takes trees, the guard has only the query's shape (`query/masks/`), and serves all queries of that shape.
So it has for a query with a long list, whose tree would cost much.
"""

import hashlib
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple
from weakref import WeakSet

import psycopg

from pgmoor import pgtypes as pg
from pgmoor.backend.caller import SCRATCH, BackendError, Caller, Replies, Retreat
from pgmoor.caching import BoundedCache
from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.pool import sql_errors
from pgmoor.execute.requests import Preparation, Request
from pgmoor.execute.shapes.kept import KeptShapes, Shape
from pgmoor.execute.shapes.printing import TELL_ANALYSED, printing, was_analysed
from pgmoor.execute.shapes.renewal import SURROUNDINGS_SQL, Grounds, has_plain_grounds
from pgmoor.offloading import SLICE, offload
from pgmoor.plan.analysis import MOMENTARY, TREE_BYTES_PER_CHARACTER, Analysis, printed_tree
from pgmoor.plan.settings import PARSING_SETTINGS, SessionSettings
from pgmoor.query import freshness
from pgmoor.query.blockers import Blocker, Declined
from pgmoor.query.build import guard_sql
from pgmoor.query.freshness import Row
from pgmoor.query.inlining.bodies import FunctionBody, wanted_bodies, with_bodies
from pgmoor.query.inlining.calls import Use, uses_in
from pgmoor.query.inlining.definitions import DEFINITIONS_SQL, Definition, read_definitions
from pgmoor.query.inlining.substitution import inline
from pgmoor.query.masks.mask import Mask
from pgmoor.query.masks.values import Filling
from pgmoor.query.nodetree import Tree
from pgmoor.query.objects import LOOKUP_SQL, Objects, lookup_parameters
from pgmoor.sql.lexer import Kind, tokenize
from pgmoor.sql.quoting import integer_array
from pgmoor.values.encodings import UNCONVERTED
from pgmoor.wire import kinds
from pgmoor.wire.backend import read_report
from pgmoor.wire.framing import Body
from pgmoor.wire.frontend import Bind

_MAX_ANALYSES = 64
_BYTES_PER_NODE = 500  # of a tree, that its analysis holds
_LONGEST_MOMENT = len("yesterday") + 1
_NO_SUCH_STATEMENT = "26000"
# The text of these means the same under every setting.
_UNSTYLED = frozenset(
    {*pg.INTEGERS, *pg.FLOATS, *pg.STRINGS, pg.BOOL, pg.NUMERIC, pg.UUID, pg.JSON, pg.JSONB, pg.UNKNOWN}
)
_SHADOWED = Blocker("SQL syntax", "a name that has a new meaning since the statement was prepared", "Prepare it again.")
_OUTDATED = Blocker("SQL syntax", "an object that was altered after the transaction took its snapshot")
# It always gives one row, so no row of a statement before it can pass for its answer.
_PREPARED_AT_SQL = (
    "SELECT (SELECT pg_catalog.timestamptz_send(prepare_time) FROM pg_catalog.pg_prepared_statement() "
    "WHERE name OPERATOR(pg_catalog.=) $1)"
)


@dataclass(frozen=True)
class Guard:
    """This is what a run of a query's guard has shown."""

    analysis: Analysis | Blocker | None  # None if no tree has come
    styled_constants: bool = False  # what some literal means depends on the settings that it was parsed under
    shape: bytes = b""  # the digest of the query's shape
    name: bytes = b""  # of the statement whose tree the analysis is of


class _Printed(NamedTuple):
    tree: Tree
    objects: Objects
    size: int  # a measure of the work that going through the tree takes
    mask: Mask | None


class _Outdated(Exception):
    """The transaction's snapshot shows an older catalog than the parser has used."""


def is_momentary(sql: str) -> bool:
    strings = (token.value for token in tokenize(sql) if token.kind is Kind.STRING)
    return _names_a_moment(sql) and any(map(_names_a_moment, strings))


def _names_a_moment(text: str) -> bool:
    return any(MOMENTARY.search(text, at, at + SLICE + _LONGEST_MOMENT) for at in range(0, len(text), SLICE))


class Guards:
    def __init__(self, caller: Caller, catalog: Catalog) -> None:
        self._caller = caller
        self._catalog = catalog
        self._shapes = KeptShapes(caller)
        self._analyses: BoundedCache[Hashable, Guard] = BoundedCache(_MAX_ANALYSES)
        self._shadowed: WeakSet[Preparation] = WeakSet()  # they keep meanings that no guard has any longer
        self._numbers = count()

    def forget(self) -> None:
        self._shapes.clear()

    async def run(self, request: Request, settings: SessionSettings) -> Guard:
        """Run the query's guard, and return an analysis that holds for this run."""
        if request.prepared in self._shadowed:
            return Guard(_SHADOWED)
        parsing = tuple(settings[name] for name in (*PARSING_SETTINGS, "role", "session_authorization"))
        is_masked = await offload(len(request.sql), partial(_is_masked, request, settings))
        context = request.types, settings.keeps_snapshot, is_masked, parsing
        known = self._analyses.get((request.sql, context))
        try:
            mask = None if known else await self._mask(request, (), settings)
        except Declined as declined:
            return Guard(declined.blocker)
        digest = known.shape if known else await offload(len(request.sql), partial(_digest, request.sql, mask))
        key, printed = (digest, context), None
        try:
            if not (shape := self._shapes.get(key)) or not await self._holds(shape, request, settings):
                shape, printed = await self._new(key, request, settings, mask)
        except BaseException as failure:
            self._shapes.drop(key)  # it may have been renewed unnoticed
            if isinstance(failure, _Outdated):
                return Guard(_OUTDATED)
            if isinstance(failure, BackendError) and failure.sqlstate == _NO_SUCH_STATEMENT:
                self.forget()
            raise
        if request.prepared in self._shadowed:
            return Guard(_SHADOWED)
        if request.prepared:
            shape.serves.add(request.prepared)
        if known and known.name == shape.name:
            return known
        if shape.blocker or not shape.packed_tree:
            return Guard(shape.blocker)
        try:
            printed = printed or await self._recall(shape, request, settings, mask)
            guard, size = await self._analyse(shape, printed, request, digest)
        except Declined as declined:
            return Guard(declined.blocker)
        if not await offload(len(request.sql), partial(is_momentary, request.sql)):
            self._analyses.put((request.sql, context), guard, size)
        return guard

    async def _mask(
        self, request: Request, bodies: Sequence[FunctionBody], settings: SessionSettings, plain: Mask | None = None
    ) -> Mask | None:
        """Mask the guard's text, if it needs that. `plain` is its mask without bodies, if that is at hand."""
        if not _is_masked(request, settings) or (plain and not bodies):
            return plain
        query = guard_sql(request.sql)
        text = with_bodies(query, bodies)
        return await offload(len(text), partial(Mask, text, self._caller.standard_strings, len(text) - len(query)))

    async def _holds(self, shape: Shape, request: Request, settings: SessionSettings) -> bool:
        """Run a kept guard, and say whether its tree is still the query's."""
        if shape.is_momentary and not _is_masked(request, settings):
            return False
        caller = self._caller
        messages = self._execution(shape, request, settings)
        messages += caller.call(freshness.FINGERPRINT_SQL, *shape.watched, keep=True)
        # A session can replace any statement that is prepared in it, with one that never goes stale.
        if shape.prepared_at is not None:
            messages += caller.call(_PREPARED_AT_SQL, shape.name.decode())
        answer = await caller.exchange(messages, quiet=True)
        fingerprint, *prepared_at = caller.values(answer)
        meanings, type_versions = await self._fingerprint(shape, settings, [fingerprint])
        is_renewed = was_analysed(answer.messages)
        # A statement that the client has prepared keeps its names' old meanings until PostgreSQL renews it. It does so
        # when it renews the guard, unless that is for a body.
        if meanings != shape.meanings and (shape.bodies or not (is_renewed or request.prepared in shape.serves)):
            self._shadowed |= shape.serves
            return False
        return not is_renewed and type_versions == shape.type_versions and prepared_at == (shape.prepared_at or [])

    def _execution(self, shape: Shape, request: Request, settings: SessionSettings) -> list[bytes]:
        """Return the messages that execute the guard. They give no rows."""
        caller, bind = self._caller, request.bind
        messages = caller.execute(Bind(SCRATCH, shape.name, bind.formats, bind.values))
        if _is_masked(request, settings) and settings.logs_every_statement:  # nothing else would record the query
            messages += caller.parse(SCRATCH, guard_sql(request.sql), request.types)
            messages += caller.execute(Bind(SCRATCH, SCRATCH, bind.formats, bind.values))
        return messages

    async def _new(
        self, key: Hashable, request: Request, settings: SessionSettings, mask: Mask | None
    ) -> tuple[Shape, _Printed | None]:
        shape, printed = Shape(b"pgmoor guard %d" % next(self._numbers)), None
        try:
            shape.is_momentary = await offload(len(request.sql), partial(is_momentary, request.sql))
            try:
                printed = await self._with_bodies(shape, request, settings, mask, self._shapes.get(key))
            except Declined as declined:
                shape.blocker = declined.blocker
            has_views = await offload(printed.size, partial(_has_views, printed.tree)) if printed else False
            if has_views:
                shape.prepared_at = await self._caller.fetch(_PREPARED_AT_SQL, shape.name.decode())
        except BaseException:
            self._caller.discard(shape.name)
            raise
        self._shapes.put(key, shape)
        return shape, printed

    async def _with_bodies(
        self, shape: Shape, request: Request, settings: SessionSettings, plain: Mask | None, last: Shape | None
    ) -> _Printed | None:
        """Prepare the guard, and anew until it has the body of each function that may be inlined.

        The definitions are read once more after the last Parse, so a later change to one makes the guard stale.
        """
        refused: set[Use] = set()
        printed = await self._prepare(shape, request, settings, plain, last)
        while printed and (bodies := await self._wanted_bodies(shape, printed, refused, settings)) != shape.bodies:
            old, shape.bodies = shape.bodies, bodies
            try:
                async with self._caller.attempt():
                    printed = await self._prepare(shape, request, settings)
            except (Retreat, Declined):  # PostgreSQL will say what is wrong with a body if it comes to call it
                refused |= {body.use for body in bodies if body not in old}
                shape.bodies = ()
                printed = await self._prepare(shape, request, settings)
        return printed

    async def _prepare(
        self,
        shape: Shape,
        request: Request,
        settings: SessionSettings,
        plain: Mask | None = None,
        last: Shape | None = None,
    ) -> _Printed | None:
        """Parse and execute the guard, get its tree, and look up the objects that it names.

        `last` is the shape that this one replaces.
        """
        caller = self._caller
        mask = await self._mask(request, shape.bodies, settings, plain)
        text = with_bodies(guard_sql(request.sql), shape.bodies)
        text = await offload(len(text), mask.text) if mask else text
        shape.names = await offload(len(text), partial(freshness.names_in, text, caller.standard_strings))
        shape.meanings, shape.type_versions = await self._fingerprint(shape, settings)  # first, to miss no change
        is_logged = settings.masks_literals and not shape.bodies and not self._catalog.installation.silences_log
        surroundings = await self._seen_and_newest(settings, SURROUNDINGS_SQL) if is_logged else None
        first = caller.parse(shape.name, text + TELL_ANALYSED, request.types)
        first += self._execution(shape, request, settings)
        tree = None
        if (
            mask
            and last
            and last.grounds
            and (last.grounds.surroundings, last.meanings) == (surroundings, shape.meanings)
        ):
            await caller.exchange(first, quiet=True)
            first, tree = [], await self._same_tree(shape, last, last.grounds, settings)
            if tree and shape.refinement:
                mask.refinement = shape.refinement
                await offload(shape.tree_bytes // TREE_BYTES_PER_CHARACTER, partial(mask.checked, tree))
        if not tree:
            if not (tree := await self._tree(shape, settings, text, request.types, first)):
                return None
            tree = await self._refined(shape, mask, tree, request, settings) if mask else tree
        size = shape.tree_bytes // TREE_BYTES_PER_CHARACTER
        wanted = await offload(size, partial(lookup_parameters, tree, self._catalog.server_oid))
        if settings.keeps_snapshot:
            await self._require_newest(wanted[:5])
        if (shape.types, shape.collations) != (wanted[0], wanted[3]):
            shape.types, shape.collations = wanted[0], wanted[3]
            _, shape.type_versions = await self._fingerprint(shape, settings)
        ((objects,),) = await caller.fetch(LOOKUP_SQL, *wanted)
        shape.objects, shape.grounds = objects or "", None
        if surroundings:
            versions = frozenset(await self._seen_and_newest(settings, freshness.VERSIONS_SQL, *wanted[:5]))
            if await offload(size, partial(has_plain_grounds, tree, versions)):
                shape.grounds = Grounds(surroundings, wanted[:5], versions)
        return _Printed(tree, Objects(shape.objects), size, mask)

    async def _same_tree(self, shape: Shape, last: Shape, grounds: Grounds, settings: SessionSettings) -> Tree | None:
        """Give the shape the last one's tree, if none of the objects in that has changed. The guard holds the locks."""
        if set(await self._seen_and_newest(settings, freshness.VERSIONS_SQL, *grounds.objects)) != grounds.versions:
            return None
        shape.packed_tree, shape.tree_bytes, shape.refinement = last.packed_tree, last.tree_bytes, last.refinement
        return await offload(shape.tree_bytes // TREE_BYTES_PER_CHARACTER, shape.tree)

    async def _tree(
        self, shape: Shape, settings: SessionSettings, text: str, types: tuple[int, ...], first: Sequence[bytes] = ()
    ) -> Tree | None:
        """Have PostgreSQL print the tree of this text, and keep it in the shape."""
        caller = self._caller
        messages = await printing(caller, settings, self._catalog.scan_password, text, types)
        answer = await caller.exchange([*first, *messages], quiet=True)
        notices = [message.body for message in answer.messages if message.kind == kinds.NOTICE]
        shape.tree_bytes, shape.packed_tree = sum(map(len, notices)), b""

        def read() -> Tree | None:
            # A tree with a context comes from inside the caller's functions.
            reports = (report for report in map(read_report, reversed(notices)) if b"W" not in report)
            details = ((caller.decode(r.get(b"R", b"")), caller.decode(r.get(b"D", b""))) for r in reports)
            if not (printed := printed_tree(details)):
                return None
            shape.keep_tree(printed[0])
            return printed[1]

        return await offload(shape.tree_bytes // TREE_BYTES_PER_CHARACTER, read)

    async def _refined(self, shape: Shape, mask: Mask, tree: Tree, request: Request, settings: SessionSettings) -> Tree:
        """Return a tree in which no two strings of different texts have been merged."""
        size, parameters = shape.tree_bytes // TREE_BYTES_PER_CHARACTER, len(request.bind.values)
        shape.refinement = await offload(size, partial(mask.refine, tree, parameters))
        if not shape.refinement:
            return tree
        types = (*request.types, *(0,) * (parameters - len(request.types)), *shape.refinement.parameter_types)
        try:
            async with self._caller.attempt():
                refined = await self._tree(shape, settings, await offload(size, mask.text), types)
        except Retreat:
            refined = None
        return await offload(size, partial(mask.checked, refined))

    async def _recall(self, shape: Shape, request: Request, settings: SessionSettings, plain: Mask | None) -> _Printed:
        """Return what a kept shape has for another query, or for one whose analysis was not kept."""
        if mask := await self._mask(request, shape.bodies, settings, plain):
            mask.refinement = shape.refinement
        size = shape.tree_bytes // TREE_BYTES_PER_CHARACTER
        return _Printed(await offload(size, shape.tree), Objects(shape.objects), size, mask)

    async def _analyse(self, shape: Shape, printed: _Printed, request: Request, digest: bytes) -> tuple[Guard, int]:
        """Return the query's analysis, and about how many bytes that holds."""
        if mask := printed.mask:
            printed = printed._replace(size=printed.size + mask.tree_bytes // TREE_BYTES_PER_CHARACTER)
            await self._unmask(printed, mask)
        source = with_bodies(guard_sql(request.sql), shape.bodies).encode(errors="surrogateescape")
        analysis = await offload(printed.size, partial(_analysis, printed, shape.bodies, source))
        styled, nodes = await offload(printed.size, partial(_survey, printed.tree))
        size = nodes * _BYTES_PER_NODE + 4 * (len(source) + len(shape.objects)) + analysis.most_constant_bytes
        return Guard(analysis, styled, digest, shape.name), size

    async def _unmask(self, printed: _Printed, mask: Mask) -> None:
        """Give the tree the query's own literals."""
        caller = self._caller
        filling = await offload(printed.size, lambda: Filling(mask.blanks(printed.tree), printed.objects, mask.source))
        messages = []
        for sql in filling.queries:
            messages += [*caller.parse(SCRATCH, sql), *caller.execute(Bind(SCRATCH, SCRATCH, (), (), (1,)))]
        if messages:
            answer = await caller.exchange(messages, quiet=True)

            def to_utf8(text: bytes) -> bytes:
                return caller.decode(text).encode(errors="surrogateescape")

            await offload(printed.size, lambda: filling.take(_first_values(answer), to_utf8))

    async def _wanted_bodies(
        self, shape: Shape, printed: _Printed, refused: set[Use], settings: SessionSettings
    ) -> tuple[FunctionBody, ...]:
        tree, objects, size, _ = printed
        routines = (*objects.functions.values(), *objects.operators.values())
        if all(routine.builtin for routine in routines) or self._caller.encoding not in UNCONVERTED:
            return ()
        functions = await offload(size, lambda: {use.function for use in uses_in(tree, objects)})
        definitions = await self._definitions(functions, settings) if functions else {}
        bodies = await offload(size, partial(wanted_bodies, tree, shape.bodies, objects, definitions, refused))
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
        self, shape: Shape, settings: SessionSettings, fetched: list[Row] | None = None
    ) -> tuple[list[str | None], list[str | None]]:
        """Fingerprint the names' meanings and the types. An old snapshot misses changes, so a new one is asked too."""
        rows = fetched or await self._caller.fetch(freshness.FINGERPRINT_SQL, *shape.watched, keep=True)
        if settings.keeps_snapshot:
            rows += await self._newest(freshness.FINGERPRINT_SQL, shape.watched)
        return [row[0] for row in rows], [row[1] for row in rows]

    async def _seen_and_newest(self, settings: SessionSettings, sql: str, *parameters: str) -> list[Row]:
        rows = await self._caller.fetch(sql, *parameters)
        return rows + await self._newest(sql, parameters) if settings.keeps_snapshot else rows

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


def _is_masked(request: Request, settings: SessionSettings) -> bool:
    return settings.masks_literals or request.has_long_list


def _digest(sql: str, mask: Mask | None) -> bytes:
    return hashlib.sha256((mask.shape if mask else sql).encode(errors="surrogateescape")).digest()


def _first_values(answer: Replies) -> list[bytes]:
    values = []
    for rows in answer.rows:
        body = Body(rows.data)
        for _ in range(rows.count):
            body.take(5)
            values.append(body.values()[0] or b"")
    return values


def _analysis(printed: _Printed, bodies: Sequence[FunctionBody], source: bytes) -> Analysis:
    """Inlining never lowers a query's level: if a body is declined, the calls stay."""
    tree, objects, size, _ = printed
    if bodies:
        with suppress(Declined, RecursionError):
            analysis = Analysis(inline(tree, bodies, objects), objects, source, size)
            if not analysis.blocker:
                return analysis
    return Analysis(tree, objects, source, size)


def _has_views(tree: Tree) -> bool:
    return any(node.get("relkind") == "v" for node in tree.walk())


def _survey(tree: Tree) -> tuple[bool, int]:
    """Say whether the tree has a constant that is read by the session's settings, and count its nodes."""
    styled, nodes = False, 0
    for node in tree.walk():
        styled = styled or (node.kind == "CONST" and node.number("consttype") not in _UNSTYLED)
        nodes += 1
    return styled, nodes
