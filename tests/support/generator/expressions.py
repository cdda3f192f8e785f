"""Random typed expressions. None can fail, in whatever order a plan evaluates them, unless a guard is ignored.

PostgreSQL leaves open which of two equal values it prints (1.0 or 1.00, 0 or -0), so whatever is grouped, sorted or
picked as an extreme is first brought to one spelling. Floats are summed only where the sum is exact.
"""

import re
from typing import NamedTuple

from support.generator.tables import COLUMNS, LOCAL_COLUMNS, quoted

KINDS = (*["int"] * 6, *["num", "text"] * 4, *["float", "date", "ts", "tz", "bool"] * 2, "span", "enum")
COMPARISONS = ("=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")
_TYPES = {
    **{"int": "int8", "num": "numeric", "float": "float8", "text": "text", "date": "date", "ts": "timestamp"},
    **{"tz": "timestamptz", "bool": "bool", "span": "interval", "enum": "mood", "json": "jsonb"},
}
_CONSTANTS = [*COLUMNS.values(), *LOCAL_COLUMNS.values()]
_SPANS = ("1 day", "90 minutes", "-3 days -02:00", "0")
_FROM_INTEGER = {
    **{"num": "({}::numeric)", "float": "({}::float8)", "text": "({}::text)", "bool": "({} % 2 = 0)"},
    **{"date": "(date '2024-03-09' + ({} % 4)::int)", "ts": "((date '2024-11-02' + ({} % 3)::int)::timestamp)"},
}

# {kind} stands for any expression of that kind, and each {kind#1} in a form for the same one.
_FORMS = {
    "int": (
        *("{int} + {int}", "{int} - {int}", "{int} % 7 * ({int} % 1000)", "{int} / nullif({int}, 0)", "{int} % 3"),
        *("abs({int})", "-{int}", "length({text})", "{date} - {date}", "({num} % 1000000)::int8", "{bool}::int"),
        *("regexp_count({text}, '[a-z]+')", "array_position(ARRAY[{int}, {int}]::int8[], ({int})::int8)"),
        *("(SELECT max(n) FROM unnest(ARRAY[{int}, {int}]) WITH ORDINALITY u(x, n) WHERE x > 0)",),
        *("strpos({text}, {text})", "{int} & 5", "gcd({int}::int8, 12)", "either({int}, {int})", "{int} + pivot()"),
        *("opaque({int})", "hashtext({text}) % 5", "cardinality((ARRAY[{int}, {int}])[({int} % 3)::int:])"),
        *("width_bucket({num}, -3, 100, 7)", "width_bucket({int}, 50, 0, 10)"),
        *("num_nulls({json}, {int})", "lower(int8range({int} % 5, 9))"),
        *("({json} #>> '{c,0}')::int", "(('[' || {int} || ']')::jsonb ->> 0)::int8"),
    ),
    "num": (
        *("{num} + {num}", "{num} - {int}", "{num} * {num}", "{num} / nullif({num}, 0)", "{int} / 3.0"),
        *("round({num}, 1)", "round({num})", "trunc({num}, 3)", "floor({num})", "abs({num})", "{num} % 2.5"),
        *("{int}::numeric", "({num} % 1000)::numeric(30,1)", "extract(month FROM {date})", "extract(epoch FROM {ts})"),
        *("extract(hour FROM {tz})", "extract(second FROM {ts})", "sqrt(abs({num}))", "sign({num})"),
        *("extract(epoch FROM {span})", "extract(day FROM {span})", "floor(extract(epoch FROM {tz}) / 900)"),
        *("ratio({num})", "ratio(b => {int}, a => {num})", "either({num}, {num})"),
        *("round({num} / 7, 2)", "floor({num} / 0.3)", "({int} / 8::float8)::numeric", "div({num}, 1.5)"),
        *("{num}::numeric(65,0)", "('x' || md5({text}))::bit(64)::bigint::numeric * 18446744073709551616 + {int}"),
    ),
    "float": (
        *("{float} + {float}", "{float} * 2", "{float} - {int}", "{float} / 4", "{int}::float8", "{num}::float8"),
        *("abs({float})", "round({float})", "date_part('dow', {date})", "-{float}"),
        *("ln(abs({int}) + 1)", "atan({float})"),
    ),
    "text": (
        *("spelled({float})", "spelled({num})", "spelled({span})", "opaque({text})"),
        *("{text} || {text}", "upper({text})", "lower({text})", "substr({text}, 2)", "left({text}, 2)", "trim({text})"),
        *("{int}::text", "{num}::text", "{date}::text", "concat({text}, {int}, {bool})", "replace({text}, 'a', 'xy')"),
        *("to_char({ts}, 'YYYY-MM')", "{text}::char(3)::text", "{text}::varchar(2)::text", "initcap({text})"),
        *("lpad({text}, 3, '0')", "{enum}::text", "{json} ->> 'a'", "split_part({text}, ' ', 1)", "{tz}::text"),
        """to_char({tz}, 'FMDay DDth "Q"Q IW HH12 am')""",
        *("substring({text}::text FROM '([a-z]+) ?')", r"regexp_replace({text}, '(\w)\s+', '\1_', 'gi')"),
        *("reverse({text})", "format('%s %L', {int}, {text})", "(regexp_split_to_array({text}, ' +'))[2]"),
        *("array_to_string(array_remove(string_to_array({text}, ' '), 'a') || {text}::text, '+')",),
        *("array_to_string(ARRAY(SELECT upper(w) FROM string_to_table({text}, ' ') w WHERE w <> 'a'), '')",),
        *("jsonb_path_query_first({json}, '$.c[*]') #>> '{}'", "coalesce({json} -> 'c', {json}) ->> 0"),
        *("{json}['c'][-1] #>> '{}'", "jsonb_typeof({json} -> 'c')", "({json} -> 'a')::text"),
    ),
    "date": ("{date} + ({int} % 50)::int", "{ts}::date", "{tz}::date", "date_trunc('month', {date})::date"),
    "ts": (
        *("{ts} + interval '1 month 3 hours'", "{date} - interval '36 hours'", "date_trunc('week', {ts})"),
        *("{tz}::timestamp", "{date}::timestamp", "{tz} AT TIME ZONE 'UTC'", "{ts} + {span}"),
        *("{tz} AT TIME ZONE 'Europe/Berlin'", "date_bin('7 hours', {ts}, '2001-01-01')", "{ts}::timestamp(0)"),
        *(
            "{tz} AT TIME ZONE CASE WHEN {bool} THEN 'Asia/Kathmandu' ELSE 'America/St_Johns' END",
            "{ts}::text::timestamp",
        ),
    ),
    "tz": (
        *("{tz} + interval '1 day'", "{tz} - interval '90 minutes'", "date_trunc('day', {tz})"),
        *("date_trunc('hour', {tz})", "{ts}::timestamptz", "{ts} AT TIME ZONE 'America/Sao_Paulo'", "{tz} + {span}"),
        *("date_trunc('week', {tz}, 'Asia/Tokyo')", "to_timestamp({int} % 100000)"),
    ),
    "span": (
        *("{ts} - {ts}", "{tz} - {tz}", "age({ts}, {ts})", "{span} / 4", "{int} % 99 * interval '1 day'"),
        *("justify_interval({span})", "date_trunc('hour', {span})", "make_interval(days => ({int} % 99)::int)"),
    ),
    "bool": (
        *("{bool} AND {bool}", "{bool} OR {bool}", "NOT {bool}", "{bool} IS NOT TRUE", "{text} LIKE 'a%'"),
        *("{text} ILIKE '%B_'", "{text} ~ '^[a-z]+$'", "{int} BETWEEN {int} AND 7", "{int} IN (1, 2, NULL)"),
        *("{int} NOT IN (0, 3)", "{text} IN ('a', 'b')", "{num} IN (1, 2.5)", "{date} < {ts}", "{tz} >= {date}"),
        *("{int} < {num}", "{float} > {int}", "({int}, {text}) < ({int}, {text})", "{enum} < {enum}", "{enum} = 'ok'"),
        *("{int} IN ({int}, {int})", "({ts}, {ts}) OVERLAPS ({ts}, {span})", "{tz}::date >= date '2024-03-10'"),
        *("{json} @? '$.c ? (@ > 1)'", "{json} @@ '$.a != null'", "ARRAY[{int}, {int}]::int8[] && '{1,3}'"),
        *("{int} < ANY ((ARRAY[{int}, {int}, {int}])[2:3])", "lower({text}) = 'é'"),
        *("({int})::int8 <@ int8range(1, 7)", "numrange({num}, NULL, '()') && '[1,2.5]'"),
        "daterange(NULL, {date}) @> {date}",
        "before({text}, {text})",
        *("{json} ? 'a'", "{json} -> 'a' = '1'", "{json} -> 'a' = {json} -> 'a'"),
        *("""{json} @> '{"a":"b"}'""", """{json} @> '{"c":[1.0]}'""", "{json} -> 'c' IS NULL"),
    ),
}
# These fail in the branch that is not taken. A bare AND would not do: in WHERE, a plan may reorder its terms.
_GUARDED = {
    "int": (
        "CASE WHEN {int#1} <> 0 THEN {int} / {int#1} END",
        "CASE WHEN opaque({int#1}) <> 0 THEN opaque({int} / {int#1}) END",
        "CASE {int#1} WHEN 0 THEN {int} ELSE {int} % {int#1} END",
        "CASE WHEN {int#1} BETWEEN -300 AND 300 THEN ({int#1}::int2 * 100::int2)::int4 ELSE {int} END",
        "CASE WHEN {text#1} ~ '^[0-9][0-9]?$' THEN {text#1}::text::int END",
        "coalesce(nullif({int#1}, 1), 7 / {int#1})",
    ),
    "num": (
        "CASE WHEN {num#1} = 0 THEN {num} ELSE {num} / {num#1} END",
        "CASE WHEN abs({num#1}) < 99 THEN {num#1}::numeric(4,2) END",
    ),
    "float": ("CASE WHEN {float#1} >= 0 THEN sqrt({float#1}) END", "CASE WHEN {int#1} <> 0 THEN {float} / {int#1} END"),
    "text": ("CASE WHEN {int#1} BETWEEN 0 AND 9 THEN substr({text}, 1, {int#1}::int) END",),
    "date": ("CASE WHEN {int#1} BETWEEN -400 AND 400 THEN {date} + {int#1}::int END",),
    "bool": ("({int#1} <> 0 AND {int} / {int#1} > 1) IS TRUE", "coalesce({int#1} = 0 OR {int} % {int#1} = 1, false)"),
}


class Column(NamedTuple):
    kind: str
    sql: str
    repeats: float = float("inf")  # the most rows that share one of its values


def one_spelling(kind, sql):
    return {"num": f"round({sql}, 3)", "float": f"({sql} + 0)"}.get(kind, sql)


class Expressions:
    """A scope is a list of the columns in sight."""

    def __init__(self, rng, depth):
        self.rng = rng
        self.depth = depth

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *options):
        return self.rng.choice(options)

    def kind(self):
        return "int" if not self.depth and self.chance(0.5) else self.rng.choice(KINDS)

    def direction(self, sql):
        return sql + self.pick("", "", " DESC", " NULLS FIRST", " DESC NULLS LAST")

    def constant(self, kind):
        if kind == "span":
            return f"'{self.rng.choice(_SPANS)}'::interval"
        pool = self.rng.choice([pool for pool in _CONSTANTS if pool.kind == kind])
        text = self.rng.choice(pool.values.split("|"))
        if kind == "int" and self.chance(0.8):
            return f"({text})"
        return f"{'NULL' if self.chance(0.08) else quoted(text)}::{_TYPES[kind]}"

    def column(self, kind, scope):
        """If there is none, something made from an integer column, or else a constant."""
        columns = [column.sql for column in scope if column.kind == kind]
        if not columns and kind in _FROM_INTEGER:
            columns = [_FROM_INTEGER[kind].format(column.sql) for column in scope if column.kind == "int"]
        return self.rng.choice(columns) if columns else self.constant(kind)

    def any(self, kind, scope, depth=None, subquery=None):
        """`subquery(kind)` gives a subquery that may stand here, or None."""
        depth = self.depth if depth is None else depth
        if subquery and self.chance(0.15 if kind == "bool" else 0.04) and (found := subquery(kind)):
            return found
        if depth <= 0 or kind not in _FORMS or self.chance(0.25):
            return self.column(kind, scope) if self.chance(0.9) else self.constant(kind)

        def sub(other=kind):
            return self.any(other, scope, depth - 1, subquery)

        roll = self.rng.random()
        if kind == "bool" and roll < 0.5:
            other = self.kind()
            test = f"{self.rng.choice(COMPARISONS)} {sub(other)}" if self.chance(0.85) else "IS NULL"
            return f"({sub(other)} {test})"
        if roll < 0.1:
            otherwise = f" ELSE {sub()}" if self.chance(0.8) else ""
            return f"CASE WHEN {sub('bool')} THEN {sub()}{otherwise} END"
        if roll < 0.2:
            return f"{self.pick('coalesce', 'greatest', 'least', 'nullif')}({sub()}, {sub()})"
        forms = _GUARDED[kind] if kind in _GUARDED and self.chance(0.2) else _FORMS[kind]
        if any("(" in column.sql for column in scope):  # FROM takes no aggregate
            forms = [form for form in forms if "FROM unnest" not in form]
        repeated = {}

        def fill(match):
            if not match["same"]:
                return f"({sub(match['kind'])})"
            return repeated.setdefault(match[0], f"({sub(match['kind'])})")

        return "(" + re.sub(r"\{(?P<kind>\w+)(?P<same>#1)?\}", fill, self.rng.choice(forms)) + ")"

    def condition(self, scope, subquery=None):
        """Often a column against a constant, which statistics can decide."""
        if self.depth and self.chance(0.7):
            return self.any("bool", scope, self.depth, subquery)
        column = self.rng.choice([column for column in scope if column.kind != "json"])
        if self.chance(0.1):
            return f"{column.sql} {self.pick('IS NULL', 'IS NOT NULL')}"
        return f"{column.sql} {self.rng.choice(COMPARISONS)} {self.constant(column.kind)}"

    def aggregate(self, kind, scope, over=""):
        def argument(other=kind):
            return self.any(other, scope, min(self.depth, 1))

        rest = f" FILTER (WHERE {self.condition(scope)}){over}" if self.chance(0.12) else over
        distinct = "DISTINCT " if not over and self.chance(0.15) else ""
        if kind == "int" and self.chance(0.05):
            return f"count({distinct}({argument()}, {argument(self.kind())})){rest}"
        if not over and kind != "json" and self.chance(0.15):
            call = self.pick("mode()", "percentile_disc(0.5)", "percentile_disc(0.9)")
            value = one_spelling(kind, argument())
            if kind in ("float", "span") and self.chance(0.6):
                call = f"percentile_cont({self.pick(0.5, 0.95)})"
            return f"{call} WITHIN GROUP (ORDER BY {self.direction(value)}){rest}"
        if kind == "text" and not over and self.chance(0.15):
            call = self.pick("array_agg", "json_agg", "jsonb_agg")
            return f"left(({call}(DISTINCT {argument(self.pick('int', 'date'))}){rest})::text, 200)"
        if kind == "int" and self.chance(0.8):
            counts = (f"count(*){rest}", f"count({distinct}{argument(self.kind())}){rest}")
            return self.pick(*counts, f"(sum({distinct}{argument()} % 1000){rest})::int8")
        if kind == "num" and self.chance(0.85):
            name = self.pick("sum", "sum", "sum", "sum", "avg", "avg", self.pick("variance", "stddev", "var_pop"))
            if self.chance(0.5):
                return f"{name}({argument()}){rest}"
            return f"({name}({argument('int')}){rest})::numeric"
        if kind == "float" and self.chance(0.5):
            return f"(sum(({argument('int')} % 1000) / 4::float8){rest} + 0)"
        if kind == "text" and not over and self.chance(0.2):
            text = f"{argument()}::text || ''"
            return f"left(string_agg({text}, ',' ORDER BY {self.direction(text)}){rest}, 200)"
        if kind == "bool":
            return f"{self.pick('bool_and', 'bool_or')}({argument()}){rest}"
        return f"{self.pick('min', 'max')}({one_spelling(kind, argument())}){rest}"
