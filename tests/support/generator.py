"""Random typed queries and data, each with exactly one right answer.

PostgreSQL leaves open which of two equal values it prints (1.0 or 1.00, 0 or -0), so whatever is grouped, sorted or
picked as an extreme is first brought to one spelling. Floats are summed only where the sum is exact.
"""

import random
import re

COLUMNS = {
    "k": ("int", "int4", "0|1|2|3|4|5"),
    "i": ("int", "int4", "0|1|-1|2|7|-13|100|4000"),
    "s": ("int", "int2", "0|1|2|-3|12|300"),
    "l": ("int", "int8", "0|1|-5|3|5000000000|9007199254740993"),
    "n": ("num", "numeric(12,2)", "0|1|-2.5|0.05|3|99.99|1234.56|-0.1"),
    "m": ("num", "numeric(20,5)", "0|1|0.33333|-7.5|2|100000.00001"),
    "f": ("float", "float8", "0|-0|1|0.5|-2.25|3|1024|NaN|Infinity"),
    "t": ("text", "text", "|a|b|A|ab|a b|abc |Zebra|é|_x|50%|10|9"),
    "d": ("date", "date", "2024-03-10|2024-02-29|2023-12-31|2024-11-03|1999-01-01|2024-03-11"),
    "ts": ("ts", "timestamp", "2024-03-10 02:30|2024-02-29|2024-11-03 01:30:00.5|1969-12-31 23:59:59.25"),
    "tz": ("tz", "timestamptz", "2024-03-10 06:59:59+00|2024-11-03 05:30+00|2024-11-03 06:30+00|2024-02-29 05:00+00"),
    "b": ("bool", "bool", "t|f"),
}
LOCAL_COLUMNS = {
    "c": ("text", "char(4)", "|a|ab|A|b|abc"),
    "v": ("text", "varchar(6)", "a|ab |b|🙂|Zebra"),
    "u": ("num", "numeric", "0|1|1.0|1.00|2.5|-0.125|3"),
    "e": ("enum", "mood", "sad|ok|happy"),
    "j": ("json", "jsonb", '{"a":1}|{"a":"b","c":[1]}|{"a":null}|[1]'),
}
LAKE, LOCAL = ("la", "lb"), ("pa", "pb")
_CASTS = {"int": "int8", "num": "numeric", "float": "float8", "ts": "timestamp", "tz": "timestamptz", "enum": "mood"}
_KINDS = ("int", "int", "num", "num", "float", "text", "text", "date", "ts", "tz", "bool")
_COMPARISONS = ("=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")
_FORMS = {
    "int": "{int} + {int}|{int} - {int}|{int} % 7 * {int}|{int} / nullif({int}, 0)|{int} % 3|abs({int})|-{int}|"
    "length({text})|{date} - {date}|{num}::int8|strpos({text}, {text})|{bool}::int|{int} & 5|gcd({int}::int8, 12)",
    "num": "{num} + {num}|{num} - {int}|{num} * {num}|{num} / nullif({num}, 0)|{int} / 3.0|round({num}, 1)|round({num})|"
    "trunc({num}, 3)|floor({num})|abs({num})|{num} % 2.5|{int}::numeric|{num}::numeric(30,1)|extract(month FROM {date})|"
    "extract(epoch FROM {ts})|extract(hour FROM {tz})|extract(second FROM {ts})|sqrt(abs({num}))|sign({num})",
    "float": "{float} + {float}|{float} * 2|{float} - {int}|{float} / 4|{int}::float8|{num}::float8|abs({float})|"
    "round({float})|date_part('dow', {date})|-{float}",
    "text": "{text} ~~~ {text}|upper({text})|lower({text})|substr({text}, 2)|left({text}, 2)|trim({text})|{int}::text|"
    "{num}::text|{date}::text|concat({text}, {int}, {bool})|replace({text}, 'a', 'xy')|to_char({ts}, 'YYYY-MM')|"
    "{text}::char(3)::text|{text}::varchar(2)::text|initcap({text})|lpad({text}, 3, '0')|{enum}::text|{json} ->> 'a'|"
    "split_part({text}, ' ', 1)",
    "date": "{date} + ({int} % 50)::int|{ts}::date|{tz}::date|date_trunc('month', {date})::date",
    "ts": "{ts} + interval '1 month 3 hours'|{date} - interval '36 hours'|date_trunc('week', {ts})|{tz}::timestamp|"
    "{date}::timestamp|{tz} AT TIME ZONE 'UTC'|{ts} + ({ts} - {ts})",
    "tz": "{tz} + interval '1 day'|{tz} - interval '90 minutes'|date_trunc('day', {tz})|date_trunc('hour', {tz})|{ts}::timestamptz",
    "bool": "{bool} AND {bool}|{bool} OR {bool}|NOT {bool}|{bool} IS NOT TRUE|{text} LIKE 'a%'|{text} ILIKE '%B_'|"
    "{text} ~ '^[a-z]+$'|{int} BETWEEN {int} AND 7|{int} IN (1, 2, NULL)|{int} NOT IN (0, 3)|{text} IN ('a', 'b')|"
    "{num} IN (1, 2.5)|{date} < {ts}|{tz} >= {date}|{int} < {num}|{float} > {int}|({int}, {text}) < ({int}, {text})|"
    "{enum} < {enum}|{enum} = 'ok'|{int} IN ({int}, {int})",
}


def data_sql(seed):
    rng = random.Random(seed)
    script = ["CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy')"]
    for table in LAKE + LOCAL:
        columns = COLUMNS | (LOCAL_COLUMNS if table in LOCAL else {})
        script.append(
            f"CREATE TABLE {table} (id int, {', '.join(f'{n} {kind}' for n, (_, kind, _) in columns.items())})"
        )
        for number in range(rng.choice((5, 9, 14))):
            values = (rng.choice(pool.split("|")) if rng.random() > 0.15 else None for _, _, pool in columns.values())
            row = ", ".join("NULL" if value is None else f"'{value}'" for value in values)
            script.append(f"INSERT INTO {table} VALUES ({number}, {row})")
    return "; ".join([*script, f"ANALYZE {', '.join(LAKE + LOCAL)}"])


class Generator:
    """A scope is a list of (kind, SQL) for the columns in sight."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.names = 0
        self.ctes = []

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self):
        self.names += 1
        return f"r{self.names}"

    def statement(self):
        prefix = ""
        if self.chance(0.12):
            kinds = ["int", *self.kinds()]
            prefix = f"WITH w AS ({self.query(kinds, [], 1)}) "
            self.ctes = [kinds]
        kinds = self.kinds()
        sql = prefix + self.query(kinds, [], 2)
        if not re.search(r"\bl[ab] r", sql):
            self.ctes = []
            return self.statement()
        if self.chance(0.3):
            keys = ", ".join(self.direction(f"x{n}") for n in range(len(kinds)))
            return f"SELECT {self.spelled(kinds)} FROM ({sql}) z ORDER BY {keys}"
        return sql

    def kinds(self):
        return self.rng.choices(_KINDS, k=self.rng.randint(1, 3))

    def direction(self, sql):
        return sql + self.rng.choice(("", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"))

    def one_spelling(self, kind, sql):
        return {"num": f"round({sql}, 3)", "float": f"({sql} + 0)"}.get(kind, sql)

    def spelled(self, kinds):
        return ", ".join(f"{self.one_spelling(kind, f'x{n}')} AS x{n}" for n, kind in enumerate(kinds))

    def constant(self, kind):
        pools = [pool for each, _, pool in (COLUMNS | LOCAL_COLUMNS).values() if each == kind]
        text = self.rng.choice(self.rng.choice(pools).split("|"))
        if kind == "int" and self.chance(0.9):
            return f"({text})"
        return f"{'NULL' if self.chance(0.08) else repr(text)}::{_CASTS.get(kind, kind).replace('json', 'jsonb')}"

    def expr(self, kind, scope, depth, nest=0):
        columns = [sql for each, sql in scope if each == kind]
        if depth <= 0 or kind not in _FORMS or self.chance(0.25):
            return self.rng.choice(columns) if columns and self.chance(0.85) else self.constant(kind)

        def sub(other=kind):
            return self.expr(other, scope, depth - 1, nest)

        roll = self.rng.random()
        if kind == "bool" and nest and roll < 0.25:
            return self.predicate(scope, nest - 1)
        if kind == "bool" and roll < 0.7:
            other = self.rng.choice(_KINDS)
            test = f"{self.rng.choice(_COMPARISONS)} {sub(other)}" if self.chance(0.85) else "IS NULL"
            return f"({sub(other)} {test})"
        if nest and roll < 0.06:
            sql, inner = self.source(scope, 0)
            return f"(SELECT {self.aggregate(kind, inner)} FROM {sql} WHERE {self.link(scope, inner)})"
        if roll < 0.14:
            return f"CASE WHEN {sub('bool')} THEN {sub()}{f' ELSE {sub()}' if self.chance(0.8) else ''} END"
        if roll < 0.24:
            return f"{self.rng.choice(('coalesce', 'greatest', 'least', 'nullif'))}({sub()}, {sub()})"
        form = self.rng.choice(_FORMS[kind].split("|")).replace("~~~", "||")
        return "(" + re.sub(r"\{(\w+)\}", lambda match: f"({sub(match[1])})", form) + ")"

    def link(self, left, right):
        if not left or self.chance(0.15):
            return self.expr("bool", left + right, 1)
        kind = self.rng.choice(("int", "int", "int", "text", "num", "date"))
        operator = "=" if self.chance(0.85) else self.rng.choice(_COMPARISONS)
        condition = f"{self.expr(kind, left, 0)} {operator} {self.expr(kind, right, self.chance(0.2))}"
        return condition + (f" AND {self.expr('bool', left + right, 1)}" if self.chance(0.25) else "")

    def predicate(self, scope, nest):
        sql, inner = self.source(scope, nest)
        where = f" WHERE {self.link(scope, inner)}"
        if self.chance(0.4):
            return f"{self.rng.choice(('', 'NOT '))}EXISTS (SELECT FROM {sql}{where})"
        kind = self.rng.choice(("int", "int", "text", "num"))
        test = self.rng.choice(("IN", "IN", "NOT IN", "> ANY", "<= ALL", "<> ANY", "= ALL"))
        rows = f"SELECT {self.expr(kind, inner, 1)} FROM {sql}{where * self.chance(0.5)}"
        return f"({self.expr(kind, scope, 0)} {test} ({rows}))"

    def aggregate(self, kind, scope, over=""):
        def arg(other=kind):
            return self.expr(other, scope, 1)

        rest = (f" FILTER (WHERE {arg('bool')})" if self.chance(0.15) else "") + over
        distinct = "DISTINCT " * (not over and self.chance(0.2))
        if kind == "int" and self.chance(0.8):
            other = self.rng.choice(_KINDS)
            return self.rng.choice(
                (
                    f"count(*){rest}",
                    f"count({distinct}{arg(other)}){rest}",
                    f"(sum({distinct}{arg()} % 1000){rest})::int8",
                )
            )
        if kind == "num" and self.chance(0.8):
            name = self.rng.choice(("sum", "sum", "avg", "avg", "variance", "stddev", "var_pop"))
            return f"{name}({arg() if self.chance(0.7) else arg('int') + '::int8'}){rest}"
        if kind == "float" and self.chance(0.5):
            return f"(sum(({arg('int')} % 1000) / 4::float8){rest} + 0)"
        if kind == "text" and not over and self.chance(0.3):
            text = f"{arg()}::text || ''"
            return f"string_agg({text}, ',' ORDER BY {self.direction(text)}){rest}"
        if kind == "bool":
            return f"{self.rng.choice(('bool_and', 'bool_or'))}({arg()}){rest}"
        return f"{self.rng.choice(('min', 'max'))}({self.one_spelling(kind, arg())}){rest}"

    def source(self, outer, nest):
        alias = self.name()
        if self.ctes and self.chance(0.5):
            return f"w {alias}", [(kind, f"{alias}.x{n}") for n, kind in enumerate(self.ctes[0])]
        if nest > 0 and self.chance(0.25):
            kinds = ["int", *self.kinds()]
            lateral = "LATERAL " * bool(outer)
            scope = [(kind, f"{alias}.x{n}") for n, kind in enumerate(kinds)]
            return f"{lateral}({self.query(kinds, outer, nest - 1)}) {alias}", scope
        table = self.rng.choice(LAKE + LAKE[:1] + LOCAL)
        columns = COLUMNS | (LOCAL_COLUMNS if table in LOCAL else {})
        scope = [(kind, f"{alias}.{name}") for name, (kind, _, _) in columns.items()]
        return f"{table} {alias}", [*scope, ("int", f"{alias}.id"), ("int", f"{alias}.k")]

    def tables(self, outer, nest):
        sql, scope = self.source(outer if self.chance(0.3) else [], nest)
        for _ in range(self.rng.choice((0, 0, 1, 1, 1, 2))):
            kind = self.rng.choice(("", "", "LEFT", "LEFT", "RIGHT", "FULL"))
            other, added = self.source(scope if kind in ("", "LEFT") and self.chance(0.3) else [], nest)
            keys = (self.rng.choice([c for k, c in side if k == "int"]) for side in (scope, added))
            sql += f" {kind} JOIN {other} ON {' = '.join(keys) if kind == 'FULL' else self.link(scope, added)}"
            scope = scope + added
        return sql, scope

    def query(self, kinds, outer, nest):
        roll = self.rng.random()
        if nest and roll < 0.1:
            operation = self.rng.choice(
                ("UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT", "EXCEPT ALL", "INTERSECT ALL")
            )
            sides = (self.query(kinds, outer, nest - 1) for _ in "lr")
            plain = operation == "UNION ALL"
            return f" {operation} ".join(
                f"({s})" if plain else f"SELECT {self.spelled(kinds)} FROM ({s}) z" for s in sides
            )
        if nest and roll < 0.22:
            rows = f"{self.spelled(kinds)} FROM ({self.query(kinds, outer, nest - 1)}) z"
            keys = ", ".join(self.direction(str(n + 1)) for n in range(len(kinds)))
            return self.rng.choice(
                (
                    f"SELECT DISTINCT {rows}",
                    f"SELECT DISTINCT ON (1) {rows} ORDER BY {keys} OFFSET 0",
                    f"SELECT {rows} ORDER BY {keys} LIMIT {self.rng.randint(0, 5)} OFFSET {self.rng.randint(0, 2)}",
                    f"SELECT {rows} ORDER BY {self.direction('1')} FETCH FIRST (2) ROWS WITH TIES",
                )
            )
        sql, scope = self.tables(outer, nest)
        if self.chance(0.6):
            sql += (
                f" WHERE {self.link(outer, scope) if outer and self.chance(0.7) else self.expr('bool', scope, 2, nest)}"
            )
        if roll < 0.55:
            return self.grouped(kinds, sql, scope)
        targets = [self.window(kind, scope) if self.chance(0.12) else self.expr(kind, scope, 2, nest) for kind in kinds]
        return f"SELECT {self.named(kinds, targets)} FROM {sql}"

    def named(self, kinds, targets):
        pairs = enumerate(zip(kinds, targets, strict=True))
        return ", ".join(f"({target}){'::text' * (kind == 'text')} AS x{n}" for n, (kind, target) in pairs)

    def window(self, kind, scope):
        partition = f"PARTITION BY {self.expr(self.rng.choice(_KINDS), scope, 0)}" * self.chance(0.6)
        order = f" ORDER BY {self.direction(self.expr(self.rng.choice(_KINDS), scope, 1))}"
        frame = self.rng.choice(
            ("", "", " GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING", " RANGE CURRENT ROW EXCLUDE GROUP")
        )
        if kind == "int" and self.chance(0.5):
            return f"{self.rng.choice(('rank', 'dense_rank'))}() OVER ({partition}{order})"
        return self.aggregate(kind, scope, f" OVER ({partition}{(order + frame) * self.chance(0.7)})")

    def grouped(self, kinds, sql, scope):
        """Keys and arguments come from a subquery, so that no constant or outer column stands in for one."""
        alias = self.name()
        used = self.rng.sample(scope, min(len(scope), 6))
        key_kinds = self.rng.choices([*kinds, "int", "text"], k=self.rng.choice((0, 1, 1, 2)))
        inner = [sql for _, sql in used] + [self.one_spelling(kind, self.expr(kind, scope, 1)) for kind in key_kinds]
        all_kinds = [kind for kind, _ in used] + key_kinds
        columns = [(kind, f"{alias}.x{n}") for n, kind in enumerate(all_kinds)]
        keys = columns[len(used) :]
        names = ", ".join(sql for _, sql in keys)
        groups = self.rng.choice(("{}", "{}", "{}", "ROLLUP ({})", "CUBE ({})")).format(names) if keys else "()"
        visible = keys + [(kind, self.aggregate(kind, columns)) for kind in (*kinds, "int")]
        targets = [self.expr(kind, visible, self.chance(0.4)) for kind in kinds]
        having = f" HAVING {self.expr('bool', visible, 1)}" if self.chance(0.2) else ""
        rows = f"SELECT {self.named(all_kinds, inner)} FROM {sql}"
        return f"SELECT {self.named(kinds, targets)} FROM ({rows}) {alias} GROUP BY {groups}{having}"
