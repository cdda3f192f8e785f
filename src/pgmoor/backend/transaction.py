"""A `Transaction` holds the identity, isolation level, pins and portals of the client's transaction.

Under READ COMMITTED each statement gets new pins, and a cursor keeps those of the statement that opened it. At the
higher levels one set serves the whole transaction. The scan endpoint uses whichever are current, also for statements
that the gateway only relays, so they change only while PostgreSQL has nothing left to run. To that end the router
stops at the statements of a transaction that holds pins, except within a batch that cannot change them.
"""

from itertools import takewhile

from pgmoor.backend.caller import SCRATCH, Caller
from pgmoor.backend.portals import Portal
from pgmoor.catalog.catalog import Catalog
from pgmoor.catalog.pins import Pins
from pgmoor.errors import SqlError, SqlState
from pgmoor.sql.reader import clip
from pgmoor.sql.statements import Statement
from pgmoor.wire.state import ABORTED, IDLE, IN_BLOCK, UNKNOWN

_IDENTITY_SQL = (
    "SELECT pg_catalog.timestamptz_send(pg_catalog.transaction_timestamp()),"
    " pg_catalog.current_setting('transaction_isolation')"
)
# A cursor that an earlier transaction has left holds its rows already.
_CURSORS_SQL = (
    "SELECT name, is_holdable FROM pg_catalog.pg_cursor()"
    " WHERE NOT is_holdable OR creation_time OPERATOR(pg_catalog.>=) pg_catalog.transaction_timestamp()"
    " ORDER BY creation_time"
)
_EMPTY_SCAN_SQL = "SELECT pgmoor.claim_fragment('')"  # which finds nothing, and never fails
# These read no table. Asking PostgreSQL anything takes a snapshot, and some of them must come before that.
_READ_NOTHING = ("set", "reset", "show", "lock", "begin", "start", "savepoint", "release", "rollback", "abort")
_COMMITS = ("commit", "end")
ENDS = (*_COMMITS, "rollback", "abort")
_ON_CURSORS = ("fetch", "move", "close")


def control_needing_block(statement: Statement) -> str | None:
    """Return PostgreSQL's name for a savepoint or chain command, which no implicit transaction allows."""
    keys = statement.keys
    if keys[0] in ENDS and keys[-2:] == ("and", "chain"):
        return "COMMIT AND CHAIN" if keys[0] in _COMMITS else "ROLLBACK AND CHAIN"
    if keys[0] == "rollback" and "to" in keys:
        return "ROLLBACK TO SAVEPOINT"
    return {"savepoint": "SAVEPOINT", "release": "RELEASE SAVEPOINT"}.get(keys[0])


def _needing_block(statement: Statement, major: int) -> str | None:
    """Return PostgreSQL's name for a command that it refuses in the middle of a pipeline's implicit transaction."""
    if major < 18 and statement.keys[0] == "lock":
        return "LOCK TABLE"
    if major < 18 and statement.keys[0] == "declare":
        options = tuple(takewhile(lambda key: key != "for", statement.keys))
        return None if options[-2:] == ("with", "hold") else "DECLARE CURSOR"
    return control_needing_block(statement)


class Transaction:
    def __init__(self, caller: Caller, catalog: Catalog) -> None:
        self._caller = caller
        self._state = caller.state
        self._catalog = catalog
        self.portals: dict[bytes, Portal] = {}  # those that the gateway serves
        self._portal_pins: dict[bytes, Pins] = {}  # also of PostgreSQL's own portals and cursors
        self._resumed: Pins | None = None  # the last to be taken from a cursor or a named portal
        self._identity: str | None = None
        self._repeatable = False
        self._endings = -1  # the backend's count when those two were read
        self._is_scanning = False  # postgres_fdw has joined this transaction

    @property
    def pins(self) -> Pins:
        """Return the pins of the running statement."""
        return self._catalog.pins(self._caller.pid)

    @property
    def holds_pins(self) -> bool:
        return self._catalog.has_pins(self._caller.pid) or bool(self._portal_pins)

    @property
    def is_followed(self) -> bool:
        """Say whether the router must stop at every statement."""
        return self.holds_pins or self._state.in_gateway_block

    @property
    def is_steady(self) -> bool:
        """Say whether `begin_statement` has nothing to do for a query or a write, going by the replies so far."""
        if self._endings != self._state.endings or self._state.status != IN_BLOCK:
            return not self.holds_pins
        return self._repeatable or not (self._catalog.has_pins(self._caller.pid) and self.pins.used)

    @property
    def needs_block(self) -> bool:
        """Say whether `allow_retreat` would begin a block."""
        return self._state.status == IDLE and self._state.started

    def has_pins_for(self, portal: bytes) -> bool:
        return portal in self._portal_pins

    def follows(self, statement: Statement) -> bool:
        """Say whether this statement's text must be known when it runs, although it names no attached table."""
        return self.is_followed and statement.keys[0] in (*_READ_NOTHING, *_ON_CURSORS, *_COMMITS, "declare")

    async def begin_statement(self, statement: Statement | None) -> None:
        """Choose the pins for a statement, which is None if its text is unknown. PostgreSQL must have caught up."""
        if statement and self._state.in_gateway_block:
            command = _needing_block(statement, self._caller.backend.major)
            if command:
                raise SqlError(SqlState.NO_ACTIVE_SQL_TRANSACTION, f"{command} can only be used in transaction blocks")
        if not self.holds_pins:
            return
        await self._resolve_status()
        if self._state.is_outside_transaction:
            self.release_pins()
            return
        verb = statement.keys[0] if statement else ""
        if verb in _READ_NOTHING or self._state.status == ABORTED:
            return
        await self.identify()
        if not self._repeatable:
            await self._retire_pins()
        if statement and verb in _ON_CURSORS:
            self._on_cursor(verb, statement)
        if self._portal_pins and not self._repeatable:
            await (self._finish_held_cursors() if verb in _COMMITS else self._tell_scans_apart())

    async def _finish_held_cursors(self) -> None:
        """COMMIT runs each cursor WITH HOLD to its end."""
        names = [name for name, is_holdable in await self._cursors() if is_holdable and name in self._portal_pins]
        held = {self._portal_pins[name] for name in names}
        if len(held) > 1:
            await self._tell_scans_apart()
            self.pins.finishing = tuple(held)
        elif held:
            self.resume(names[0])

    async def _tell_scans_apart(self) -> None:
        """Let the scans of open cursors keep to their own pins under the coming statement."""
        cursors = {pins for name, pins in self._portal_pins.items() if name and name not in self.portals}
        current = self.pins if self._catalog.has_pins(self._caller.pid) else None
        if unmarked := [pins for pins in cursors if pins.last_scan is None and pins is not current]:
            last_scan = 0
            if self._is_scanning:
                await self._caller.fetch(_EMPTY_SCAN_SQL, keep=True)
                last_scan = self.pins.newest_scan
            for pins in unmarked:
                pins.last_scan = last_scan
        if earlier := [pins for pins in cursors if pins.last_scan]:
            self.pins.earlier = earlier

    async def _retire_pins(self) -> None:
        """The last statement's pins stay only with the cursors that have none, such as one that a function opened."""
        pins = self.pins
        if pins.used and pins is not self._resumed:
            for name, _ in await self._cursors():
                self._portal_pins.setdefault(name, pins)
        pins.earlier = ()
        self._use(None)

    def _use(self, pins: Pins | None) -> None:
        self._is_scanning |= self.pins.began_scanning
        self._catalog.use_pins(self._caller.pid, pins)

    async def _cursors(self) -> list[tuple[bytes, bool]]:
        """List the client's cursors and named portals, the oldest first, and whether each is WITH HOLD."""
        rows = await self._caller.fetch(_CURSORS_SQL, keep=True)
        cursors = [(self._caller.encode(name or ""), holdable == "t") for name, holdable in rows]
        return [cursor for cursor in cursors if cursor[0] not in (b"", SCRATCH)]

    async def identify(self) -> None:
        """Drop the pins of earlier transactions, and mark the current ones as this transaction's.

        A command tag does not tell ROLLBACK AND CHAIN from ROLLBACK TO, but the transaction's identity does.
        """
        if self._state.is_outside_transaction:
            return
        if self._endings != self._state.endings:
            ((identity, isolation),) = await self._caller.fetch(_IDENTITY_SQL, keep=True)
            self._is_scanning &= identity == self._identity
            self._identity = identity
            self._repeatable = not (isolation or "").startswith("read")
            self._endings = self._state.endings
        own = (None, self._identity)
        self._portal_pins = {name: pins for name, pins in self._portal_pins.items() if pins.transaction in own}
        if self.pins.transaction in own:
            self.pins.transaction = self._identity
        else:
            self._catalog.release(self._caller.pid)

    def may_end_unseen(self) -> None:
        """A procedure is about to run, whose COMMIT or ROLLBACK shows in no reply."""
        self._endings = -1

    def _on_cursor(self, verb: str, statement: Statement) -> None:
        last = statement.tokens[-1]
        name = self._caller.encode(clip(last.value))
        if verb != "close":
            self.resume(name)
        elif last.key == "all":
            self._portal_pins.clear()
        else:
            self._portal_pins.pop(name, None)

    async def _resolve_status(self) -> None:
        """Right after COMMIT or ROLLBACK there is no implicit transaction that a Sync would end."""
        if self._state.status == UNKNOWN and self._state.just_ended:
            await self._caller.sync()

    def keep_pins(self, portal: bytes) -> None:
        """The portal has been opened by the running statement, and may read the lake after later ones."""
        self._portal_pins[portal] = self.pins

    def resume(self, portal: bytes) -> None:
        if pins := self._portal_pins.get(portal):
            self._use(pins)
            if portal:
                self._resumed = pins

    def close_portal(self, name: bytes) -> None:
        self._portal_pins.pop(name, None)
        if portal := self.portals.pop(name, None):
            portal.source.close()

    def close_portals(self) -> None:
        while self.portals:
            self.portals.popitem()[1].source.close()

    def release_pins(self) -> None:
        self._portal_pins.clear()
        self._resumed = None
        self._catalog.release(self._caller.pid)

    async def allow_retreat(self) -> bool:
        """See that a failed attempt at a statement in a pipeline can be undone. Return False if it cannot.

        An implicit transaction has no savepoints, so it is made a block, which `end_block` ends at the next Sync.
        """
        await self._resolve_status()
        if self.needs_block:
            await self._caller.exchange(self._caller.call("BEGIN", keep=True))
            self._state.gateway_began_block()
        return self._caller.can_retreat

    async def end_block(self) -> None:
        """End the block that `allow_retreat` began, as PostgreSQL would have ended the implicit transaction."""
        failed = self._state.failed
        self._state.gateway_left_block()
        if failed:
            await self._caller.sync()
        await self._caller.exchange(self._caller.call("ROLLBACK" if failed else "COMMIT"))
