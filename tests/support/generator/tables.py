"""The generator's tables: a few edge values in each column, and integer keys that keep joins small."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from pgmoor.column_cache.lake import MIN_ROWS


class Pool(NamedTuple):
    kind: str
    type: str
    values: str  # separated by |


COLUMNS = {
    "k": Pool("int", "int4", "0|1|2|3|4|5"),
    "i": Pool("int", "int4", "0|1|-1|2|7|-13|100|4000"),
    "s": Pool("int", "int2", "0|1|2|-3|12|300"),
    "l": Pool("int", "int8", "0|1|-5|3|5000000000|9007199254740993"),
    "n": Pool("num", "numeric(12,2)", "0|1|-2.5|0.05|3|99.99|1234.56|-0.1"),
    "m": Pool("num", "numeric(20,5)", "0|1|0.33333|-7.5|2|100000.00001"),
    "f": Pool("float", "float8", "0|-0|1|0.5|-2.25|3|1024|0.30000000000000004|NaN|Infinity"),
    "t": Pool("text", "text", "|a|b|A|ab|a b|abc |Zebra|é|_x|50%|10|9|a\\b"),
    "d": Pool("date", "date", "2024-03-10|2024-02-29|2023-12-31|2024-11-03|1999-01-01|2024-03-11"),
    "ts": Pool("ts", "timestamp", "2024-03-10 02:30|2024-02-29|2024-11-03 01:30:00.5|1969-12-31 23:59:59.25"),
    "tz": Pool("tz", "timestamptz", "2024-03-10 06:59:59+00|2024-11-03 05:30+00|2024-11-03 06:30+00|2024-02-29 05:00"),
    "b": Pool("bool", "bool", "t|f"),
    "doc": Pool("json", "jsonb", '{"a":"b","c":[1]}|{"a":"1","c":[]}|{"a":null,"c":[2,null,1]}|{"a":"","c":null}'),
}
LOCAL_COLUMNS = {
    "c": Pool("text", "char(4)", "|a|ab|A|b|abc"),
    "v": Pool("text", "varchar(6)", "a|ab |b|🙂|Zebra"),
    "u": Pool("num", "numeric", "0|1|1.0|1.00|2.5|-0.125|3"),
    "e": Pool("enum", "mood", "sad|ok|happy"),
    "j": Pool("json", "jsonb", '{"a":1}|{"a":"b","c":[1]}|{"a":null}|[1]'),
}
# The most rows that share a value. `p` is a parent's id, `g` a group that is spread over the table, `o` a shuffled id.
KEYS = {"id": 1, "p": 2, "g": 4, "o": 1}
SIZES = ("tiny", "medium", "large")
# All but the last are inlined. That one reads a table, and is evaluated first.
_FUNCTIONS = (
    "CREATE FUNCTION either(anycompatible, anycompatible) RETURNS anycompatible LANGUAGE sql"
    " AS 'SELECT coalesce($2, $1)'",
    "CREATE FUNCTION ratio(a numeric, b numeric DEFAULT 3) RETURNS numeric LANGUAGE sql IMMUTABLE"
    " AS 'SELECT CASE WHEN b <> 0 THEN a / b END'",
    "CREATE FUNCTION before(a text, b text) RETURNS bool LANGUAGE sql STRICT RETURN a < b OR b IS NULL",
    "CREATE FUNCTION pivot() RETURNS int LANGUAGE sql STABLE AS 'SELECT max(id) % 5 FROM ps'",
    # No rule can ever cover these.
    "CREATE FUNCTION opaque(anyelement) RETURNS anyelement LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1; END'",
    "CREATE FUNCTION spelled(anyelement) RETURNS text LANGUAGE plpgsql STABLE AS 'BEGIN RETURN $1::text; END'",
)
_PRIME = 1_000_003  # above any table's size


@dataclass(frozen=True)
class Table:
    name: str
    rows: int

    @property
    def attached(self):
        return self.name.startswith("l")

    @property
    def pools(self):
        return COLUMNS if self.attached else COLUMNS | LOCAL_COLUMNS


class Tables:
    """One seed's. `la`, `lb` and `ls` are attached, `pa` and `ps` local. `ls` and `ps` always have a few rows.

    Medium tables are copied, and have many row groups. A large `la` also fills more than one of DuckDB's own row
    groups and several chunks of a result, and its `pa` is large enough to be copied by itself.
    """

    def __init__(self, seed, size):
        rng = random.Random(f"tables {seed}")
        counts = {name: rng.choice((5, 9, 14)) for name in ("la", "lb", "ls", "pa", "ps")}
        if size != "tiny":
            counts |= {"la": rng.randint(1200, 2600), "lb": rng.randint(1000, 1200), "pa": rng.randint(200, 900)}
        if size == "large":
            counts |= {"la": rng.randint(130_000, 140_000), "pa": 9000}
        self.size = size
        self.all = [Table(name, rows) for name, rows in counts.items()]
        self.lake = [table.name for table in self.all if table.attached]
        self.largest = max(counts.values())
        self.copied = self.largest >= MIN_ROWS
        self.row_group_size = max(3, self.largest // rng.choice((4, 8, 16)))
        statements = ["CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy')"]
        for table in self.all:
            statements += self._create(table, rng)
        self.script = ";\n".join([*statements, *_FUNCTIONS])
        # Each table has a barrier view, named with a v before it.
        view = "CREATE VIEW v{0} WITH (security_barrier) AS SELECT * FROM {0} WHERE id % 5 <> 3"
        self.views = ";\n".join(view.format(table.name) for table in self.all)

    def _create(self, table, rng):
        def draw(count):
            return f"(hashint4extended(id, {rng.getrandbits(31)}) & 2147483647)::int4 % {count}"

        def sometimes_null(sql, shares=(0, 15, 15, 40)):
            return f"CASE WHEN {draw(100)} >= {rng.choice(shares)} THEN {sql} END"

        shuffled = f"(id::int8 * {rng.randrange(1000, _PRIME)} % {_PRIME})::int4"
        targets = {
            "id": "id",
            "p": "nullif(id / 2, 0)",
            "g": sometimes_null(f"id % {-(-table.rows // KEYS['g'])}", (0, 0, 2)),
            "o": sometimes_null(shuffled, (15, 40)),
        }
        for name, pool in table.pools.items():
            values = pool.values.split("|")
            if self.copied and table.name != "ls":  # a column that holds -0 is never copied
                values = [value for value in values if value != "-0"]
            array = f"ARRAY[{', '.join(map(quoted, values))}]::{pool.type}[]"
            targets[name] = f"({sometimes_null(f'({array})[1 + {draw(len(values))}]')})::{pool.type}"
        named = ", ".join(f"{sql} AS {name}" for name, sql in targets.items())
        rows = f"SELECT {named} FROM generate_series(0, {table.rows - 1}) id"
        statements = [f"CREATE TABLE {table.name} WITH (autovacuum_enabled = off) AS {rows}"]
        if not table.attached and rng.random() < 0.5:
            statements.append(f"ALTER TABLE {table.name} ADD PRIMARY KEY (id)")
        return [*statements, f"ANALYZE {table.name}"]


def quoted(text):
    return f"'{text}'"
