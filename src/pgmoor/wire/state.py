"""This module follows a PostgreSQL session's state from the messages that pass, and touches no socket.

A client may send requests ahead of their replies, so there are two halves. Its messages say what PostgreSQL still owes.
PostgreSQL's messages move the mode, by `TRANSITIONS`, and the transaction status, by `STATUS_AFTER`.
"""

from enum import StrEnum, auto

from pgmoor.wire import kinds

# ReadyForQuery reports one of the first three statuses. The last follows COMMIT or ROLLBACK until the next report,
# since their command tags are the same with AND CHAIN and TO SAVEPOINT.
IDLE = b"I"
IN_BLOCK = b"T"
ABORTED = b"E"
UNKNOWN = b"?"

STATUS_AFTER = {
    b"BEGIN\0": IN_BLOCK,
    b"START TRANSACTION\0": IN_BLOCK,
    b"COMMIT\0": UNKNOWN,
    b"ROLLBACK\0": UNKNOWN,
    b"PREPARE TRANSACTION\0": UNKNOWN,
}


class ProtocolMode(StrEnum):
    NORMAL = auto()
    SKIPPING = auto()  # after an error, PostgreSQL discards messages up to the next Sync
    COPY_OUT = auto()
    COPY_IN = auto()  # lasts until ReadyForQuery, since the client's data and Sync must get through until then
    COPY_IN_FAILED = auto()  # PostgreSQL is skipping, and the client may still be sending data


NORMAL, SKIPPING, COPY_OUT, COPY_IN, COPY_IN_FAILED = ProtocolMode

# Other kinds of message never change the mode. Nor does one that is illegal in its mode: it is the client's to refuse.
TRANSITIONS = {
    (NORMAL, kinds.READY): NORMAL,
    (NORMAL, kinds.ERROR): SKIPPING,
    (NORMAL, kinds.COPY_IN_RESPONSE): COPY_IN,
    (NORMAL, kinds.COPY_OUT_RESPONSE): COPY_OUT,
    (SKIPPING, kinds.READY): NORMAL,
    (COPY_OUT, kinds.COPY_DONE): NORMAL,
    (COPY_OUT, kinds.ERROR): SKIPPING,
    (COPY_IN, kinds.READY): NORMAL,
    (COPY_IN, kinds.ERROR): COPY_IN_FAILED,
    (COPY_IN, kinds.COPY_IN_RESPONSE): COPY_IN,  # these three come from a later COPY of the same request
    (COPY_IN, kinds.COPY_OUT_RESPONSE): COPY_IN,
    (COPY_IN, kinds.COPY_DONE): COPY_IN,
    (COPY_IN_FAILED, kinds.READY): NORMAL,
}


class ProtocolState:
    """Anyone may read these attributes. Only the methods write them, and each method names what has happened."""

    def __init__(self) -> None:
        self.mode = NORMAL
        self.status = IDLE
        self.started = False  # the client has bound or run something since the last Sync
        self.unsynced = False  # messages have been relayed since then, and their replies may be outstanding
        self.awaited = 0  # ReadyForQuery messages that PostgreSQL owes the client
        self.readies = 0  # those that it has sent the client
        self.errors = 0
        self.endings = 0  # how often a transaction has ended, or may have
        self.just_ended = False  # the last command tag was such an ending
        self.in_gateway_block = False  # the client believes this transaction to be implicit
        self.awaits_barrier = False
        self._syncs_since_run = 0
        self._closes_sent = self._closes_seen = 0

    @property
    def failed(self) -> bool:
        return self.mode is SKIPPING or self.mode is COPY_IN_FAILED

    @property
    def copying_in(self) -> bool:
        return self.mode is COPY_IN or self.mode is COPY_IN_FAILED

    @property
    def is_outside_transaction(self) -> bool:
        """Say whether the client has begun no transaction, as far as PostgreSQL has answered."""
        return self.status == IDLE and not self.started

    @property
    def is_idle(self) -> bool:
        return self.is_outside_transaction and not self.awaited and not self.unsynced

    def sent(self, kind: bytes) -> None:
        """Account for a message of the client's that is being relayed."""
        if kind == kinds.SYNC:
            self.sent_request(self._syncs_since_run + 1)
        elif kind == kinds.QUERY or kind == kinds.FUNCTION_CALL:
            self.sent_request(0)
        elif kind == kinds.BIND or kind == kinds.EXECUTE:
            self.unsynced = self.started = True
            self._syncs_since_run = 0
        elif kind == kinds.COPY_DONE or kind == kinds.COPY_FAIL:
            if self._syncs_since_run:  # PostgreSQL ignored those during COPY FROM
                self.awaited = max(self.awaited - self._syncs_since_run, 0)
                self.unsynced = True
                self._syncs_since_run = 0
        elif kind != kinds.COPY_DATA:
            self.unsynced = True
            if kind == kinds.CLOSE:
                self._closes_sent += 1

    def sent_request(self, syncs_since_run: int) -> None:
        """Account for relayed messages, of which only the last asks for a ReadyForQuery."""
        self.awaited += 1
        self._syncs_since_run = syncs_since_run
        self.unsynced = self.started = False
        self._closes_sent = 0

    def received(self, kind: bytes, body: bytes) -> None:
        """Account for a message of PostgreSQL's, other than the two that have methods of their own."""
        if kind == kinds.COMMAND_COMPLETE:
            status = STATUS_AFTER.get(body)
            self.just_ended = status == UNKNOWN
            if status:
                self.status = status
                self.in_gateway_block = False
            if self.just_ended:
                self.endings += 1
        else:
            self.mode = TRANSITIONS.get((self.mode, kind), self.mode)
            if kind == kinds.ERROR:
                self.errors += 1

    def received_ready(self, status: bytes, for_client: bool = True) -> None:
        self.mode = NORMAL  # as in every such row of the table, which the relay's fast path need not look up
        self.status = status
        self._closes_seen = 0
        if status == IDLE:
            self.endings += 1
        if for_client:
            self.readies += 1
            if self.awaited:
                self.awaited -= 1

    def received_close_complete(self) -> bool:
        """Return whether it answers the barrier, and not a Close of the client's."""
        if self.awaits_barrier and self._closes_seen >= self._closes_sent:
            self.awaits_barrier = False
            return True
        self._closes_seen += 1
        return False

    def sent_barrier(self) -> None:
        """The gateway has sent a Close of its own, whose reply will show that all before it has been answered."""
        self.awaits_barrier = True

    def settled(self) -> None:
        self.awaits_barrier = self.unsynced = False

    def gateway_bound(self) -> None:
        """The gateway has answered a Bind itself, which begins the client's implicit transaction all the same."""
        self.started = True

    def gateway_synced(self) -> None:
        self.started = False

    def gateway_began_block(self) -> None:
        self.status = IN_BLOCK
        self.in_gateway_block = True

    def gateway_left_block(self) -> None:
        self.in_gateway_block = False

    def gateway_restored_savepoint(self) -> None:
        self.status = IN_BLOCK
