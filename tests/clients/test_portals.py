"""SQL's FETCH and MOVE on a portal that Bind made."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.drivers import exchanges

from pgmoor.wire import frontend
from pgmoor.wire.framing import Message

COUNTS = st.sampled_from(["0", "1", "2", "+3", "5", "9", "-1", "-2"])
DIRECTIONS = st.one_of(
    st.sampled_from(["", "NEXT", "PRIOR", "FIRST", "LAST", "ALL", "FORWARD", "FORWARD ALL", "BACKWARD ALL", "1.5"]),
    st.builds("{} {}".format, st.sampled_from(["", "FORWARD", "BACKWARD", "ABSOLUTE", "RELATIVE"]), COUNTS),
)
MOVES = st.builds("{} {} {} p".format, st.sampled_from(["FETCH", "MOVE"]), DIRECTIONS, st.sampled_from(["", "IN"]))


def query(sql):
    return Message(b"Q", sql.encode() + b"\0").encode(), b"Z"


def opening(sql, binary=False):
    bind = frontend.Bind(b"p", b"", (), (), (int(binary),))
    return query("BEGIN"), (frontend.Parse(b"", sql.encode()).encode() + bind.encode() + frontend.SYNC, b"Z")


def execute(rows):
    return frontend.Execute(b"p", rows).encode() + frontend.SYNC, b"Z"


@pytest.mark.parametrize("rows", [0, 5])
def test_any_series_of_moves(pair, rows):
    @settings(max_examples=25)
    @given(st.lists(st.one_of(MOVES.map(query), st.just(execute(2))), min_size=1, max_size=4))
    def check(steps):
        pair.same(exchanges(*opening(f"SELECT id, note FROM sale WHERE id <= {rows} ORDER BY id"), *steps, execute(0)))

    with pair.without_table_scans():
        check()


def test_a_closed_portal_is_gone(pair):
    steps = query("FETCH 2 p"), query("CLOSE p"), query("FETCH 2 p")
    assert b"C34000" in pair.pushed(exchanges(*opening("SELECT avg(id) FROM sale"), *steps))[-2][1]


def test_rows_that_were_bound_as_binary_are_not_fetched_as_text(pair):
    replies = exchanges(*opening("SELECT id FROM sale ORDER BY id", binary=True), query("FETCH 2 p"))(pair.moor.url)
    assert b"C0A000" in replies[-2][1]
