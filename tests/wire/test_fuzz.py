"""Whatever bytes arrive, in whatever pieces, they give messages or a SqlError, and are relayed unchanged."""

from contextlib import suppress
from itertools import pairwise
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fuzzing import fuzz, mutations

from pgmoor.backend import relay as backend
from pgmoor.errors import SqlError
from pgmoor.wire import backend as replies
from pgmoor.wire import framing, frontend, routine
from pgmoor.wire.framing import HEADER, Framer, Message
from pgmoor.wire.frontend import PORTAL, SYNC, Bind, Execute, Parse

BIND = Bind(b"p", b"s", (0, 1), (b"42", None), (1,))
RUN = BIND.encode() + frontend.describe(PORTAL, b"p") + Execute(b"p", 5).encode() + SYNC
FIELDS = replies.row_description([replies.Field(b"a"), replies.Field(b"b")])
REPLY = FIELDS + replies.data_row([b"1", None]) + replies.command_complete("SELECT 1") + replies.ready(b"T")
BYTES = st.binary(max_size=4) | st.sampled_from([b"\0", b"\xff" * 4, SYNC, replies.ready(b"I"), b"\0\0\0\x03"])
CUTS = st.lists(st.integers(0, 150), max_size=12)


def framed(pieces, framer=None):
    framer, found = framer or Framer(), []
    for piece in pieces:
        framer.feed(piece)
        found += iter(framer.next, None)
    return found, bytes(framer.buffer)


def cut(data, places):
    return [data[start:end] for start, end in pairwise([0, *sorted(places), None]) if data[start:end]]


def outcome(pieces):
    try:
        return framed(pieces)
    except SqlError as error:
        return error.sqlstate


@fuzz(200)
@given(mutations(RUN, BYTES), CUTS)
def test_where_the_bytes_are_cut_changes_nothing(data, places):
    assert outcome(cut(data, places)) == outcome([data])


@fuzz(300)
@given(st.data(), st.sampled_from([Parse(b"s", b"SELECT $1", (23, 0)), BIND, Execute(b"p", 3)]))
def test_a_request_that_decodes_means_what_it_encodes_to(data, request):
    with suppress(SqlError):
        decoded = request.decode(data.draw(mutations(request.encode()[5:], BYTES)))
        assert request.decode(decoded.encode()[5:]) == decoded


@fuzz(100)
@given(mutations(FIELDS[5:], BYTES))
def test_other_bodies(body):
    assert all(frontend.startup_parameters(body))
    assert all(len(code) == 1 for code in replies.read_report(body))
    with suppress(SqlError):
        assert body.startswith(replies.row_description(replies.read_row_description(body))[5:])


@fuzz(300)
@given(mutations(RUN, BYTES))
def test_a_routine_request_is_one_by_the_slow_path(data):
    if routine.is_run(data):
        (*messages, last), rest = framed([data])
        assert ({kind for kind, _ in messages} <= {b"B", b"D", b"E"}, last.encode(), rest) == (True, SYNC, b"")


class Client:
    def __init__(self):
        self.received = b""

    def is_closing(self):
        return False

    def write(self, data):
        self.received += data


def relayed(pieces):
    events = []
    relay = backend.Backend(client := Client(), events.append)
    for piece in pieces:
        relay.data_received(piece)
    state = relay.state
    return client.received, state.status, state.readies, state.failed, state.copying_in, events


@fuzz(300)
@given(mutations(REPLY, BYTES))
def test_a_routine_reply_leaves_the_state_that_the_slow_path_does(data):
    if routine.is_reply(data):
        assert relayed([data]) == relayed([bytes([byte]) for byte in data])


BODIES = st.binary(max_size=40) | st.sampled_from([replies.ready(b"I") * 5, SYNC * 6])


@fuzz(200)
@given(st.lists(st.builds(Message, st.sampled_from([b"D", b"d", b"N", b"E"]), BODIES), max_size=5), CUTS)
def test_long_replies_are_relayed_as_they_arrive(messages, places):
    data = b"".join(message.encode() for message in messages) + replies.ready(b"T")
    with mock.patch.object(backend, "PIECE_BYTES", 8):
        assert relayed(cut(data, places)) == (data, b"T", 1, False, False, [])
        row = replies.data_row([bytes(30)])
        assert relayed([row[:20]])[0] == row[:20]


@fuzz(300)
@given(st.lists(st.builds(Message, st.sampled_from([b"B", b"Q", b"d"]), BODIES), max_size=5), CUTS)
def test_long_requests_go_in_pieces_unless_they_are_needed_whole(messages, places):
    def merged(found):
        """COPY's data means the same however it is divided."""
        return [each for kind, body in found for each in (body if kind == b"d" else [(kind, body)])]

    framer = Framer()
    framer.needs_whole = lambda message: message.kind == b"Q"
    with mock.patch.object(framing, "PIECE_BYTES", 8):
        found, rest = framed(cut(b"".join(message.encode() for message in messages), places), framer)
    assert not rest
    assert [each for each in found if each.kind == b"Q"] == [each for each in messages if each.kind == b"Q"]
    assert merged(framed([b"".join(each.encode() for each in found)])[0]) == merged(messages)


def test_a_message_too_long_to_hold_is_refused_at_its_start():
    framer = Framer()
    framer.needs_whole = lambda message: True
    with pytest.raises(SqlError, match="at most 256 MB") as caught:
        framed([HEADER.pack(b"Q", framing.MAX_HELD_BYTES + 1), bytes(framing.PIECE_BYTES + 1)], framer)
    assert caught.value.sqlstate == "54000"
