"""What the patterns accept must be just what reading message by message would find."""

from hypothesis import given, settings
from hypothesis import strategies as st

from pgmoor.wire import routine
from pgmoor.wire.backend import command_complete, data_row, ready
from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import PORTAL, SYNC, Bind, Execute, close, describe

# A body may look like messages itself.
BODIES = st.binary(max_size=8) | st.sampled_from(
    [b"", SYNC, ready(b"I"), b"SELECT 1\0", b"BEGIN\0", bytes(251), bytes(252)]
)


def messages(kinds):
    return st.lists(st.builds(Message, st.sampled_from(kinds.split()), BODIES), max_size=3)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(messages(b"B D E C S P"))
def test_a_run_is_recognised_only_when_whole(sent):
    data = b"".join(message.encode() for message in sent) + SYNC
    expected = bool(sent) and sent[0].kind == b"B" and all(kind in b"BDE" and len(body) < 252 for kind, body in sent)
    assert bool(routine.is_run(data)) == expected
    assert not expected or not any(routine.is_run(data[:cut]) for cut in range(len(data)))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(messages(b"D T 2 C E 3 S Z"))
def test_a_reply_is_recognised_only_when_whole(sent):
    data = b"".join(message.encode() for message in sent) + ready(b"T")
    expected = all(
        (body == b"SELECT 1\0" if kind == b"C" else kind in b"DT2") and len(body) < 252 for kind, body in sent
    )
    assert bool(routine.is_reply(data)) == expected
    assert not expected or not any(routine.is_reply(data[:cut]) for cut in range(len(data)))


def test_what_drivers_send_and_get():
    bind = Bind(b"", b"s1", values=(b"42", None)).encode()
    assert routine.is_run(bind + describe(PORTAL, b"") + Execute(b"").encode() + SYNC)
    assert not routine.is_run(bind + close(PORTAL, b"") + SYNC)
    assert routine.is_reply(data_row([b"1"]) + command_complete("INSERT 0 1") + ready(b"I"))
    assert not routine.is_reply(command_complete("DISCARD ALL") + ready(b"I"))
