"""Conversations recorded from PostgreSQL leave the right state, wherever their bytes are split. No socket is opened."""

import json
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from pgmoor.backend.relay import Backend
from pgmoor.wire import kinds
from pgmoor.wire.framing import Framer
from pgmoor.wire.state import (
    ABORTED,
    COPY_IN,
    COPY_IN_FAILED,
    IDLE,
    IN_BLOCK,
    NORMAL,
    SKIPPING,
    TRANSITIONS,
    UNKNOWN,
    ProtocolMode,
    ProtocolState,
)

# Each turn is what the client sent, and what the server sent before it waited again.
CONVERSATIONS = {
    name: [(turn["client"].encode("latin-1"), turn["server"].encode("latin-1")) for turn in turns]
    for name, turns in json.loads(Path(__file__).with_name("conversations.json").read_text()).items()
}
# After each turn: the mode, the status, the ReadyForQuery messages still owed, and whether a Sync is still to come.
DONE = (NORMAL, IDLE, 0, False)
EXPECTED = {
    "simple query": [DONE, (NORMAL, IN_BLOCK, 0, False), (NORMAL, ABORTED, 0, False), DONE],
    "extended query": [(NORMAL, IN_BLOCK, 0, True), (NORMAL, IN_BLOCK, 0, False), (NORMAL, UNKNOWN, 0, True), DONE],
    "error in a pipeline": [(SKIPPING, IDLE, 0, True), DONE],
    "copy in": [(COPY_IN, IDLE, 1, False), DONE],
    "extended copy in": [(COPY_IN, IDLE, 1, False), DONE],
    "failed copy in": [(COPY_IN, IDLE, 1, False), (COPY_IN_FAILED, IDLE, 0, True), DONE],
    "copies in one query": [(COPY_IN, IDLE, 1, False), (COPY_IN, IDLE, 1, False), DONE],
    "copy out": [DONE],
    "failed copy out": [DONE],
    "suspended portal": [(NORMAL, IDLE, 0, True), DONE],
}


def messages(framer, data):
    framer.feed(data)
    return list(iter(framer.next, None))


def pieces(data, offset, cuts):
    places = [cut - offset for cut in cuts if 0 < cut - offset < len(data)]
    return [data[start:end] for start, end in pairwise([0, *places, None])]


def play(turns, cuts):
    """Return all of the state after each turn. The cuts count through both sides' bytes, in their order."""
    relayed = bytearray()
    backend = Backend(SimpleNamespace(is_closing=lambda: False, write=relayed.extend), lambda event: None)
    framer = Framer()
    states = []
    offset = 0
    for request, reply in turns:
        for piece in pieces(request, offset, cuts):
            for message in messages(framer, piece):
                backend.state.sent(message.kind)
        for piece in pieces(reply, offset + len(request), cuts):
            backend.data_received(piece)
        offset += len(request) + len(reply)
        states.append(dict(vars(backend.state)))
    assert relayed == b"".join(reply for _, reply in turns)
    return states


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_every_split_of_a_conversation_leaves_the_same_state(name):
    turns = CONVERSATIONS[name]
    whole = play(turns, [])
    assert [(each["mode"], each["status"], each["awaited"], each["unsynced"]) for each in whole] == EXPECTED[name]
    places = range(1, sum(len(request) + len(reply) for request, reply in turns))
    for place in places:
        assert play(turns, [place]) == whole, f"split at byte {place}"
    assert play(turns, places) == whole


def test_the_conversations_take_every_transition_and_no_illegal_one():
    changing = {kind for _, kind in TRANSITIONS}
    taken = set()
    for turns in CONVERSATIONS.values():
        state = ProtocolState()
        for kind, body in messages(Framer(), b"".join(reply for _, reply in turns)):
            if kind in changing:
                taken.add((state.mode, kind))
            state.received(kind, body)
    assert taken == set(TRANSITIONS)


@pytest.mark.parametrize("mode", ProtocolMode)
def test_the_fast_path_agrees_with_the_table(mode):
    state = ProtocolState()
    state.mode = mode
    state.received_ready(IDLE)
    assert state.mode is TRANSITIONS.get((mode, kinds.READY), NORMAL)


def test_an_illegal_message_leaves_the_mode_alone():
    state = ProtocolState()
    state.received(kinds.ERROR, b"\0")
    state.received(kinds.COPY_OUT_RESPONSE, b"\0\0\0")
    assert state.mode is SKIPPING


def test_the_barrier_is_told_from_the_clients_own_closes():
    state = ProtocolState()
    state.sent(kinds.CLOSE)
    state.sent(kinds.CLOSE)
    assert not state.received_close_complete()
    state.sent_barrier()
    assert [state.received_close_complete(), state.received_close_complete()] == [False, True]
    assert not state.awaits_barrier


def test_a_captured_ready_is_not_one_that_the_client_awaits():
    state = ProtocolState()
    state.sent(kinds.QUERY)
    state.received_ready(IN_BLOCK, for_client=False)
    assert (state.status, state.awaited, state.readies) == (IN_BLOCK, 1, 0)
