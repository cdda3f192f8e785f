"""The bounds on the guards that sessions keep."""

from types import SimpleNamespace

from pgmoor.execute.shapes.kept import MAX_SHAPES, MAX_TREE_BYTES, KeptShapes, Shape


def session():
    closed = []
    return KeptShapes(SimpleNamespace(discard=closed.append)), closed


def test_postgres_keeps_a_sessions_guards_up_to_a_size_and_a_count():
    shapes, closed = session()
    for name in (b"a", b"b", b"c"):
        shapes.put(name, Shape(name, tree_bytes=MAX_TREE_BYTES // 2))
        assert shapes.get(b"a")
    shapes.put(b"huge", Shape(b"huge", tree_bytes=MAX_TREE_BYTES + 1))
    assert closed == [b"b", b"huge"] and not shapes.get(b"huge")
    for number in range(MAX_SHAPES - 1):
        shapes.put(number, Shape(b"small"))
    assert closed == [b"b", b"huge", b"c"]


def test_sessions_share_one_budget_and_still_close_what_it_dropped():
    sessions, packed = [session() for _ in range(50)], bytes(2 << 20)
    for shapes, _ in sessions:
        shapes.put("key", Shape(b"old", packed_tree=packed))
    assert 16 < sum(bool(shapes.get("key")) for shapes, _ in sessions) <= 32
    shapes, closed = sessions[0]
    shapes.put("key", Shape(b"new"))
    assert closed == [b"old"]
