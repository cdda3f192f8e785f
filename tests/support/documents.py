"""Nested columns full of edge values, as Arrow and as JSON text."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import cycle, islice

import pyarrow as pa

NAN, INFINITY = float("nan"), float("inf")
_PAIR = pa.struct([("a", pa.int64()), ("b", pa.string())])
# Each is the type and the values of the member `a` of a struct.
LEAVES = {
    "text": (pa.string(), ["x", "", "12", "-0", " 7", "true", 'q"\\\n', "é🙂", "1.50", "null", "{", "1e3"]),
    "big": (pa.int64(), [0, 1, -7, 40000, 2**31, 2**63 - 1, -(2**63)]),
    "huge": (pa.uint64(), [1, 2**64 - 1]),
    "double": (pa.float64(), [1.0, -0.0, 1.5, 0.1, 1e-7, -1.25e21, 1e15, 123456789.125, 5e-324, NAN, -INFINITY]),
    "single": (pa.float32(), [1.0, -0.0, 0.1, 1e10, 1.5, NAN]),
    "decimal": (pa.decimal128(4, 2), [Decimal("1.00"), Decimal("-0.05"), Decimal("1.50"), Decimal(0)]),
    "flag": (pa.bool_(), [True, False]),
    "day": (pa.date32(), [date(2024, 2, 29)]),
    "instant": (pa.timestamp("us", "UTC"), [datetime(2024, 3, 10, 1, 2, 3, 500000, UTC)]),
    "bytes": (pa.binary(), [b"", b"\x00x"]),
    "nothing": (pa.null(), []),
    "pair": (_PAIR, [{"a": 1, "b": "x"}, {"a": None, "b": None}]),
    "words": (pa.list_(pa.string()), [[], ["x", None, "a"], [None]]),
}
OTHERS = {
    "map": (
        pa.map_(pa.string(), pa.string()),
        [[], [("a", "x")], [("a", None), ("0", "z")], [("a", "1"), ("bb", "2"), ("b", "3"), ("a", "x")]],
    ),
    "numbered": (pa.map_(pa.int32(), _PAIR), [[(0, {"a": 1, "b": "x"}), (-1, None)], [(10, None), (2, None)]]),
    "dated": (pa.map_(pa.date32(), pa.int32()), [[(date(2024, 1, 1), 1)]]),
    "pairs": (pa.list_(_PAIR), [[], [None], [{"a": 1, "b": "x"}, {"a": 2**40, "b": None}], [{"a": 1, "b": "y"}]]),
    "grid": (pa.list_(pa.list_(pa.float64())), [[[1.0, 1.5], [], None], [[None, NAN]]]),
}
TEXTS = [
    *("1", " -1.50 ", '"a"', '"x"', "null", "true", "[]", "{}", '[1.50,"x",null]', '[{"a":1.0,"b":"x"},{"a":2}]'),
    *("[[1,1.5],1]", '["a"]', '{"a":"x"}', '{"a":null}', '{"a":true}', '{"a":-0}', '{"a":-0.00}', '{"a" : 1.50}'),
    *('{"a":1E+2}', '{"a":-12.50e-3}', '{"a":0.0e5}', '{"a":1.234e1}', '{"a":1e400}', '{"a":1,"a":"x"}'),
    *('{"a":1,"\\u0061":2.0}', '{"a":{"a":1},"a":{"b":"x"}}', '{"a":{"a":1.10,"b":"x"}}', '{"a":["x",1.0]}'),
    *('{"b":"\\"a\\": 5.5","a":0.10}', '{"a":"\\u00e9\\ud83d\\ude42\\/\\n"}', '{"a":123456789012345678901234567890}'),
    *('{"a":"12"}', '{"a":"1.5e"}', '{"a":"[x"}', '{"a":"\\"x\\""}', '{"0":1,"é\\"":2,"":3}', '{"a":"2024-01-01"}'),
    *('{"a":"b, ] : nan"}', '{"a":2147483648}', '{"a":2.5}'),
]
INVALID = ["", "{", '{"a":1,}', "[1, ]", '{"a":NaN}', "-Infinity", '{"a":1,"b":"\\u0000"}', '{"a":1,"b":1e999999}']


def nested_table(rows):
    columns = {
        name: (pa.struct([("a", kind), ("b", pa.string())]), [{"a": value, "b": "x"} for value in (*values, None)])
        for name, (kind, values) in LEAVES.items()
    }
    columns |= OTHERS | {"written": (pa.string(), TEXTS)}
    arrays = {name: pa.array(islice(cycle([*values, None]), rows), kind) for name, (kind, values) in columns.items()}
    return pa.table({"id": pa.array(range(rows), pa.int32()), **arrays})


class RandomPaths:
    """Makes small SQL/JSON paths over the keys and values of these documents."""

    STEPS = (".a", ".a", ".a", ".b", "[*]", "[0]", "[1]", "[last]")
    CONSTANTS = (
        "0",
        "1",
        "1.5",
        "1.50",
        "-1",
        "-0.25",
        "100",
        "123456789.125000001",
        '"x"',
        '"a"',
        '""',
        '"é"',
        "true",
        "false",
        "null",
    )

    def __init__(self, seed):
        self.random = random.Random(seed)

    def path(self, root):
        steps = self._steps(root)
        return f"{steps} ? ({self.predicate('@')})" if self.random.random() < 0.7 else steps

    def predicate(self, root):
        one, other = self._simple(root), self._simple(root)
        return self.random.choice([one, one, f"!({one})", f"{one} && {other}", f"!({one} || {other})"])

    def _steps(self, root):
        return root + "".join(self.random.choices(self.STEPS, k=self.random.choice((0, 1, 1, 2)[: 3 + (root == "$")])))

    def _simple(self, root):
        steps, constant = self._steps(root), self.random.choice(self.CONSTANTS)
        operator = self.random.choice(("==", "!=", "<", "<=", ">", ">="))
        comparisons = [f"{steps} {operator} {constant}", f"{constant} {operator} {steps}"] * 3
        return self.random.choice([*comparisons, f"exists({steps})", f'{steps} starts with "x"'])
