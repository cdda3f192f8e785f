from decimal import Decimal

import pyarrow as pa
import pytest

from pgmoor.values.narrowing import narrow, widen

EDGES = sorted({sign * 2**bits + step for bits in (0, 7, 15, 31, 59, 63) for sign in (1, -1) for step in (-1, 0)})


def column(kind, values):
    if pa.types.is_decimal(kind):
        return pa.array([None if value is None else Decimal(value).scaleb(-kind.scale) for value in values], kind)
    return pa.array(values, pa.int32()).view(kind) if kind == pa.date32() else pa.array(values, kind)


@pytest.mark.parametrize(
    ("kind", "limit"),
    [
        (pa.int16(), 2**15),
        (pa.int64(), 2**63),
        (pa.date32(), 2**31),
        (pa.decimal128(4, 4), 10**4 - 1),
        (pa.decimal128(18, 2), 10**18 - 1),
        (pa.decimal128(38, 2), 10**38 - 1),
    ],
)
def test_values_at_the_edge_of_each_width_come_back(kind, limit):
    for values in [[], [None], *([1, None, edge] for edge in EDGES if -limit <= edge < limit)]:
        batch = pa.record_batch([column(kind, [2, *values]), pa.array(["a"] * (len(values) + 1))], ["n", "n"]).slice(1)
        assert widen(narrow(batch)).equals(batch), values


def test_small_values_take_fewer_bytes():
    batch = pa.record_batch([column(kind, [300, -5]) for kind in (pa.int64(), pa.decimal128(15, 2))], ["a", "b"])
    assert narrow(batch).schema.types == [pa.int16(), pa.int16()]
