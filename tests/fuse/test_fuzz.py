"""Fuse's files with their bytes changed, inside the compression and outside it."""

import struct
from contextlib import suppress
from functools import cache
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fuzzing import fuzz, mutations

from pgmoor.errors import SqlError
from pgmoor.lake.fuse import files
from pgmoor.lake.fuse.segments import parse_segment
from pgmoor.lake.fuse.snapshots import parse_snapshot

FIXTURES = Path(__file__).with_name("fixtures")
TABLES = sorted({path.parents[1] for path in FIXTURES.glob("*/bucket/*/*/_sg/*_v4.mpk")})
# MessagePack's marks, with lengths that promise much.
BYTES = st.binary(min_size=1, max_size=3) | st.sampled_from(
    [
        b"\xc0",
        b"\x80",
        b"\x90",
        b"\xa0",
        b"\xff",
        b"\xdd\xff\xff\xff\xff",
        b"\xcf" + b"\xff" * 8,
        b"\xd6\xff",
        b"\x91" * 2000,
    ]
)


@cache
def hint_named(name):
    return min(FIXTURES.rglob(name)).read_bytes()


@cache
def sample(table, folder, parts):
    data = min((table / folder).glob("*_v4.mpk")).read_bytes()
    body = data[10 + 8 * parts :][: struct.unpack_from("<Q", data, 10)[0]]
    return data, pa.input_stream(memoryview(body), "zstd").read()


def changed(data, table, folder, parts):
    whole, body = sample(table, folder, parts)
    if data.draw(st.integers(0, 4)) == 4:
        return data.draw(mutations(whole, BYTES))
    body = data.draw(mutations(body, BYTES))
    return struct.pack(f"<QBB{parts}Q", 4, 2, 0, len(body), *[0] * (parts - 1)) + body


@fuzz(300)
@given(st.data(), st.sampled_from(TABLES))
def test_snapshots(data, table):
    with suppress(SqlError):
        snapshot = parse_snapshot("x_v4.mpk", changed(data, table, "_ss", 1), "")
        assert all(path.startswith("_sg/") and path.count("/") == 1 for path, _ in snapshot.segments)


@fuzz(300)
@given(st.data(), st.sampled_from(TABLES))
def test_segments(data, table):
    members = parse_snapshot("x_v4.mpk", sample(table, "_ss", 1)[0], "").members
    with suppress(SqlError):
        blocks = parse_segment("x_v4.mpk", changed(data, table, "_sg", 2), members)
        assert all(block.path.startswith("_b/") and block.rows >= 0 for block in blocks)


@pytest.mark.parametrize("name", [files.HINT, files.OLD_HINT])
@fuzz(100)
@given(data=st.data())
def test_hints(name, data):
    with suppress(SqlError):
        hint = files.parse_hint(name, data.draw(mutations(hint_named(name), BYTES)))
        assert hint.snapshot.startswith("_ss/")
