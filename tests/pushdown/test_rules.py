"""Every rule, on every combination of edge values, against PostgreSQL.

Each combination is judged alone: in a whole query one failing row would send all the others to PostgreSQL unchecked.
"""

import asyncio
import itertools
import random
import re
import subprocess
import sys

import duckdb
import psycopg
import pytest
from support import ROOT
from support.lake import duck
from support.oracle import Twins, level

from pgmoor import pgtypes
from pgmoor.engine.errors import convert
from pgmoor.engine.worker import output
from pgmoor.plan.analysis import slots_sql
from pgmoor.query.blockers import Declined
from pgmoor.scan.filters import analyse_expressions
from pgmoor.translate.inputs import local_value
from pgmoor.translate.literals import literal
from pgmoor.translate.relations import RelationTranslator
from pgmoor.translate.rules import RULES
from pgmoor.translate.rules.aggregates import hypothetical, ordered_sets, spreads
from pgmoor.translate.rules.mathematics.arithmetic import EXPERIMENTS
from pgmoor.translate.values import Environment, Form, for_output
from pgmoor.values import zones
from pgmoor.values.text import to_text

TEXTS = "|a|abc|ABC|abc |b|a_c|50%|é|Éa|ß🙂|x\\y|x\ny| a |NULL|a,b,,c|-|Zebra|a b|ab|2024"
INSTANTS = (
    "2024-03-10 02:30:00.5|2024-11-03 01:30|2024-11-03 05:30:00.25+00|2024-03-10 07:00+00|2024-01-31 23:59:59.999999|"
    "1969-12-31 23:59:59.5|2000-02-29|2021-01-03 12:34:56.789|1900-06-01|1883-11-18 12:01|0001-01-01|9999-12-31 23:00|"
    "2099-12-31 23:00|1582-10-10|infinity|-infinity"
)
FLOATS = "0|-0|1|-1.5|0.5|2.5|0.1|0.49999997|32767.5|16777217|2147483647.5|9.3e18|1e-38|3e38|NaN|Infinity|-Infinity"
EDGES = {
    "bool": "t|f",
    "int2": "0|1|-1|2|-7|100|32767|-32768",
    "int4": "0|1|-1|2|-7|40000|16777217|2147483647|-2147483648",
    "int8": "0|1|-1|3|-7|2147483648|9007199254740993|1152921573326323713|9223372036854775807|-9223372036854775808",
    "float4": FLOATS,
    "float8": FLOATS + "|1e-320|1e-200|1.7e308|4503599627370497|0.49999999999999994|3",
    "numeric(12,2)": "0|1|-1|0.05|-0.05|2.5|-2.5|3|9999.99|10000|0.1|1234.56|32767.5|9999999999.99|-9999999999.99",
    "numeric(26,7)": "0|1|0.0000001|-0.5|3|0.3333333|12345678.1234567|9999999999999999999.9999999|7.7777775",
    "numeric": "0|0.00|1|1.50|-2.125|100|0.000000001|123456789012.345|NaN|1e30",
    **dict.fromkeys(("text", "varchar", "name"), TEXTS),
    "char(4)": "|a|a |abc|ABC|é| a|abcd|50%",
    "bytea": "\\x|\\x00|\\x61|\\x6100|\\xff5c|\\x80",
    "date": "|".join(instant[:10] for instant in INSTANTS.split("|")),
    "timestamp": INSTANTS,
    "timestamptz": INSTANTS,
    "time": "00:00|12:34:56.789|23:59:59.999999|24:00",
    "timetz": "12:00+01|11:00+00|12:00:00.5-05:30",
    "interval": "0|1 mon|30 days|720 hours|1 mon -1 day|-1 year 2 days -03:04:05.5|0.000001 s|25 hours|178000000 years",
    "uuid": "|".join(digit * 32 for digit in "078f"),
    "inet": "10.0.0.1|10.0.0.1/32|10.0.0.1/8|::1",
    "macaddr": "08:00:2b:01:02:03|0800.2b01.0203|ff:00:00:00:00:00",
    "money": "0|1|-1.5|1.00",
    "bit(3)": "000|101|011",
    "varbit": "|0|1|10|01|100000001",
    "mood": "sad|ok|happy",
    "jsonb": '1|"a"|null|[]|[1.50,"é"]|[null,{}]|{"a":"x\\n"}|{"a":{"a":true},"b c":-7}|{"a":1e30}|{"a":[1.0]}|{"a":null}|true',
    "json": '1|{"a" : 1.50}|{"a":1,"a":"x"}|{"a":[ 1 ]}|{"a":-0}|{"b c":1e2}',
    "int4[]": "{}|{1}|{1,2}|{2,1,1}|{1,NULL}|{NULL}",
}
VARIANTS = {
    "numeric": ("numeric(12,2)", "numeric(26,7)", "numeric"),
    "bpchar": ("char(4)",),
    "bit": ("bit(3)",),
    "anyenum": ("mood",),
    "anycompatible": ("int4",),
    **dict.fromkeys(("anyarray", "anycompatiblearray"), ("int4[]",)),
    **dict.fromkeys(("any", "anynonarray"), ("int8", "bool", "numeric(12,2)", "char(4)", "timestamp", "time", "uuid")),
}
JUDGE = """
CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
CREATE FUNCTION judge(query text, cases text[]) RETURNS SETOF text[] LANGUAGE plpgsql AS $$
DECLARE arguments text[]; result text;
BEGIN
    FOREACH arguments SLICE 1 IN ARRAY cases LOOP
        BEGIN
            EXECUTE query INTO result USING arguments;
            RETURN NEXT ARRAY[result];
        EXCEPTION WHEN data_exception OR feature_not_supported OR program_limit_exceeded THEN
            RETURN NEXT ARRAY[NULL, SQLSTATE];
        END;
    END LOOP;
END $$"""
FAILED = object()


def signature_parts(rule):
    name, _, arguments = rule.signature[:-1].partition("(")
    return name, [argument for argument in arguments.split(",") if argument]


def call_sql(name, operands):
    if name.startswith("jsonb_extract_path"):
        operands = [operands[0], f"VARIADIC {operands[1]}"]
    if name[0].isalpha():
        return f'pg_catalog."{name}"({", ".join(operands)})'
    return f"({' '.join([*operands[:-1], name, operands[-1]])})"


def calls(rule):
    """SQL for each way of calling the rule, with the types of the columns a0, a1, ... that it uses."""
    name, arguments = signature_parts(rule)
    options = [
        [(f"({sample})::{kind}" if not kind.startswith("any") else sample, None) for sample in rule.samples[n]]
        if n in rule.samples
        else [(f"a{n}", variant) for variant in VARIANTS.get(kind, [kind])]
        for n, kind in enumerate(arguments)
    ]
    for chosen in itertools.product(*options):
        yield call_sql(name, [sql for sql, _ in chosen]), {sql: kind for sql, kind in chosen if kind}


class Bench:
    def __init__(self, url, schema):
        self.runner = asyncio.Runner()
        options = f"-c search_path={schema}"
        self.pg = psycopg.connect(url, autocommit=True, options=options)
        self.analyst = self.runner.run(psycopg.AsyncConnection.connect(url, autocommit=True, options=options))
        self.pg.execute(f"CREATE SCHEMA {schema}; {JUDGE}")
        self.zone = zones.parse(self.pg.execute(zones.TRANSITIONS_SQL).fetchone())
        facts = (each.facts(self.pg.execute(each.sql).fetchone()) for each in set(EXPERIMENTS.values()))
        self.server = {"version": self.pg.info.server_version // 10000, "arithmetic": frozenset().union(*facts)}
        self.duck = duck().cursor()
        self.duck.execute("SET timezone = 'UTC'")

    def close(self):
        self.pg.close()
        self.runner.run(self.analyst.close())
        self.runner.close()

    def canonical(self, kind):
        sql = f"SELECT DISTINCT pgmoor.canonical_text(v::{kind}) FROM unnest(%s::text[]) v ORDER BY 1"
        texts = [text for (text,) in self.pg.execute(sql, [[*EDGES[kind].split("|"), None]])]
        return [text for text in texts if not re.search(r"BC|^\d{5}-", text or "")]

    def check(self, sql, columns):
        """Says on how many combinations DuckDB gave a value."""
        stand_ins = ", ".join(f"NULL::{kind} AS {name}" for name, kind in columns.items())
        cursor = psycopg.AsyncRawCursor(self.analyst)
        query, inputs = self.runner.run(analyse_expressions(cursor, f"SELECT {sql} FROM (SELECT {stand_ins}) t", []))
        slots = [row[0] for row in self.pg.execute(slots_sql(query.slots))] if query.slots else []
        relations = RelationTranslator({}, Environment(tuple(slots), self.zone, **self.server))
        held = [local_value(relations.context, column)[1] for column in inputs]
        relations.expressions.columns = {column.id: value for column, value in zip(inputs, held, strict=True)}
        relations.context.gambles = False
        value = relations.expressions.value(query.rel.bindings[0].expr)

        cases = [list(case) for case in itertools.product(*map(self.canonical, columns.values()))]
        typed = ", ".join(f"$1[{n}]::{kind} AS {name}" for n, (name, kind) in enumerate(columns.items(), 1))
        printing = f"SELECT CASE WHEN v IS NOT NULL THEN format('%s', v) END FROM (SELECT {sql} v FROM (SELECT {typed} OFFSET 0) t) t"
        verdicts = [row for (row,) in self.pg.execute("SELECT judge(%s, %s)", [printing, cases])]
        sqlstates = {n: row[1] for n, row in enumerate(verdicts) if row[1:]}
        expected = [FAILED if n in sqlstates else row[0] for n, row in enumerate(verdicts)]

        for macro in relations.context.macros.values():
            self.duck.execute(macro.definition)
        rows = ", ".join(f"({n}, {', '.join(map(self.stored, case, held))})" for n, case in enumerate(cases))
        names = ", ".join(column.name for column in inputs)
        self.duck.execute(f"CREATE OR REPLACE TEMP TABLE cases AS FROM (VALUES {rows}) t(n, {names})")
        actual = self.evaluate(value)
        context = relations.context
        for n, case in enumerate(cases):
            allowed = actual[n] is FAILED and context.risks
            assert allowed or actual[n] == expected[n], (
                f"{sql} on {dict(zip(columns.values(), case, strict=True))} {case}"
            )
            assert actual[n] is not FAILED or context.raises or context.risks, f"{sql} raises without saying so"
        if not context.risks:  # so rows may have been sent, and the client gets the engine's error
            for sqlstate, n in {sqlstate: n for n, sqlstate in sqlstates.items()}.items():
                with pytest.raises(duckdb.Error) as failure:
                    self.duck.execute(f"SELECT {value.sql} FROM cases WHERE n = {n}").fetchall()
                assert convert(failure.value).sqlstate == sqlstate, f"{sql} on {cases[n]}: {failure.value}"
        return sum(result not in (None, FAILED) for result in actual)

    def stored(self, text, value):
        if value.form is Form.PRINTED:
            return "NULL::VARCHAR" if text is None else "'" + text.replace("'", "''") + "'"
        return f"CAST({literal(text, value.ty).sql} AS {pgtypes.engine_type(value.oid, value.ty.typmod)})"

    def evaluate(self, value):
        if value.form is Form.NATIVE and value.oid != pgtypes.NUMERIC:  # else the next operator would compute wrongly
            kind = self.duck.sql(f"SELECT {value.sql} FROM cases").types[0]
            assert kind == self.duck.type(pgtypes.engine_type(value.oid))
        # TRY catches each row's failure, but does not take error().
        sql = for_output(value)
        if value.oid == pgtypes.INTERVAL:  # the engine's own check, since Arrow's nanoseconds wrap around
            sql = output._checked(sql, "INTERVAL", output._ENCODED_HOURS)
        sql = re.sub(r"error\('[^']*'\)", "CASE WHEN CAST('row ' || n AS BOOLEAN) THEN NULL END", sql)
        tried = self.duck.sql(f"SELECT r IS NULL, r.v FROM (SELECT n, TRY({{'v': {sql}}}) r FROM cases) ORDER BY n")
        failed, results = tried.to_arrow_table().combine_chunks().columns
        texts = to_text(results.chunk(0), value.oid, self.zone).to_pylist()
        if value.form is Form.RAW:
            texts = [row[0] for row in self.pg.execute("SELECT unnest(%s::text[])::jsonb::text", [texts])]
        return [FAILED if failure else text for failure, text in zip(failed.to_pylist(), texts, strict=True)]


@pytest.fixture(scope="module")
def bench(moor):
    made = Bench(moor.direct_url, "rules")
    yield made
    made.close()


@pytest.mark.parametrize(
    "signature", [signature for signature, rule in RULES.items() if not rule.aggregates and not rule.expands]
)
def test_scalar_rule(bench, signature):
    name, arguments = signature_parts(RULES[signature])
    kinds = ",".join(f'"{argument}"' for argument in arguments)
    lookup = "to_regprocedure" if name[0].isalpha() else "to_regoperator"
    known = f'"{name}"({kinds})' if name[0].isalpha() else f"{name}({'NONE,' * (len(arguments) == 1)}{kinds})"
    assert bench.pg.execute(f"SELECT {lookup}(%s)", [known]).fetchone()[0], "PostgreSQL has no such signature"
    exercised = 0
    for sql, columns in calls(RULES[signature]):
        try:
            exercised += bench.check(sql, columns)
        except Declined:
            continue
    assert exercised, "no sample reached DuckDB"


@pytest.mark.parametrize(
    ("sql", "kinds"),
    [
        *(
            (f"a0::{target}", [kind])
            for kind in ("int8", "numeric(12,2)", "numeric", "date", "uuid")
            for target in ("text",)
        ),
        *((f"a0::text::{kind}", [kind]) for kind in ("int4", "date", "uuid")),
        *(
            (sql, kinds)
            for kinds in (["numeric(12,2)", "numeric(26,7)"], ["numeric", "numeric(12,2)"], ["float8", "float8"])
            for sql in (
                "greatest(a0, a1)",
                "least(a0, a1, 1)",
                "coalesce(a0, a1, 0)",
                "nullif(a0, a1)",
                "a0 IN (a1, 1)",
            )
        ),
        *((sql, ["text", "text"]) for sql in ("least(a0, a1)", "a0 IS DISTINCT FROM a1", "a0 LIKE a1", "a0 ILIKE a1")),
        ("greatest(a0, a1)", ["interval", "interval"]),
        ("CASE WHEN a1 THEN a0 ELSE 'xy' END", ["char(4)", "bool"]),
        ("a0::bpchar", ["text"]),
        ("(a0 / 7) * a1 + a0 / 3", ["numeric(12,2)", "int2"]),
        *(
            (sql, ["numeric(12,2)", "numeric(26,7)"])
            for sql in ("a0 / (a1 / 7)", "(a0 / 3) / (a1 / 0.7)", "(a0 / 7) / a1", "(a0 / 9 - a1) / (a0 / 9 * 1.2)")
        ),
        *(
            (sql, ["date"])
            for sql in (
                "a0::timestamptz::date",
                "date_trunc('week', a0)::date",
                "date_trunc('month', a0)",
                "extract(doy FROM date_trunc('quarter', a0))",
            )
        ),
        *(
            (f"a0 / {divisor}", [kind])
            for divisor in ("2", "-100", "0.25", "1.00", "1000000", "0.0000001")
            for kind in ("numeric(12,2)", "numeric(26,7)")
        ),
        *((sql, ["int8", "numeric(12,2)"]) for sql in ("a0 / 8.0", "(a0 / 2.0) / (a1 / 100)", "round(a1 / 4, 3) * a0")),
        ("round(a0 / a1, 2)", ["numeric(12,2)", "numeric(12,2)"]),
        ("(a0, a1) <= (1, 2)", ["int4", "int4"]),
        *((sql, ["int4", "int4[]"]) for sql in ("a0 = ANY (a1)", "a0 <> ALL (a1)", "a1[a0]", "ARRAY[a0, 1] || a1")),
        *((f"a0 {test}", ["int4"]) for test in ("IN (1, NULL)", "NOT IN (1, 2)", "> ALL ('{0,1}')", "= ANY ('{}')")),
        *((f"a0 IS {test}", ["bool"]) for test in ("TRUE", "NOT TRUE", "FALSE", "NOT FALSE", "UNKNOWN", "NOT UNKNOWN")),
        *((f"a0 {operation} > 5", ["int4"]) for operation in ("+ 1", "- 1", "* 20000")),
    ],
)
def test_syntax(bench, sql, kinds):
    assert bench.check(sql, {f"a{n}": kind for n, kind in enumerate(kinds)})


def test_division_of_random_numbers(bench, monkeypatch):
    """Leading digits and magnitudes decide a quotient's scale, so both vary."""
    draw = random.Random(7)
    numbers = [
        f"{draw.choice('+-')}{draw.choice([1, 9999, 10001, draw.randrange(10**9)])}e{draw.randint(-6, 2)}"
        for _ in range(30)
    ]
    monkeypatch.setitem(EDGES, "numeric(20,6)", "|".join(numbers))
    for sql in ("a0 / a1", "a0 / (a1 / 3)", "(a0 / 3) / a1", "(a0 / 7) / (a1 / 3)", "(a0 / 4) / (a1 / 10)"):
        assert bench.check(sql, {"a0": "numeric(20,6)", "a1": "numeric(20,6)"}) > 400


GROUPS = """
CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
CREATE TABLE keys AS SELECT id, id % 4 AS g FROM generate_series(1, 20) id;
CREATE TABLE vals AS SELECT id, v % 3 = 0 AS "bool", (v * 4000 - 20000)::int2 AS "int2", v * -200000000 AS "int4",
    v * 900000000000000000 AS "int8", (v / 4.0)::float4 AS "float4", CASE v WHEN 1 THEN 'NaN' ELSE -v / 8.0::float8 END AS "float8",
    CASE WHEN v % 2 = 0 THEN v ELSE v * 1.25 END AS "numeric", (ARRAY['a', 'B', 'é', '', 'a b', '_'])[v % 6 + 1] AS "text",
    chr(97 + v)::char(3) AS "bpchar", date '2024-02-27' + v AS "date", time '12:00' + v * interval '1.5 s' AS "time",
    timestamp '2024-03-10' + v * interval '1 h' AS "timestamp", timestamptz '2024-03-10' + v * interval '1 h' AS "timestamptz",
    v * interval '1 mon -29 days' AS "interval", (enum_range(NULL::mood))[v % 3 + 1] AS "anyenum", v AS "anyelement"
FROM generate_series(1, 20) id, LATERAL (SELECT CASE WHEN id % 4 > 0 THEN nullif(id * 7 % 11, 3) END AS v) t"""


@pytest.fixture(scope="module")
def groups(moor, tmp_path_factory):
    with Twins(moor, tmp_path_factory.mktemp("groups"), GROUPS, ["keys"]) as made:
        yield made


# These have another syntax, or open last bits: see test_aggregates.py.
TESTED_APART = {rule.signature for module in (hypothetical, ordered_sets, spreads) for rule in module.rules()}


@pytest.mark.parametrize("signature", [s for s, rule in RULES.items() if rule.aggregates and s not in TESTED_APART])
def test_aggregate_rule(groups, signature):
    rule = RULES[signature]
    name, arguments = signature_parts(rule)
    polymorphic = {"any": "numeric", "anynonarray": "text", "anycompatible": "numeric"}
    options = [rule.samples.get(n) or [f'"{polymorphic.get(kind, kind)}"'] for n, kind in enumerate(arguments)]
    for operands in map(", ".join, itertools.product(*options)):
        frames = ("", "ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING", "RANGE BETWEEN 9 PRECEDING AND 1 PRECEDING")
        call = f"{name}({operands or '*' * (name == 'count')})"
        queries = [
            f"SELECT id, {call} OVER (PARTITION BY g ORDER BY id {frame}) FROM {{}} ORDER BY id" for frame in frames
        ]
        if not rule.window_only:
            order = " ORDER BY id DESC" * name.endswith("_agg")
            forms = [f"{call[:-1]}{order})", f"{call[:-1]}{order}) FILTER (WHERE id > 5)"]
            forms += [f"{name}(DISTINCT {operands})"] * bool(operands and not order and signature != "sum(interval)")
            queries += [f"SELECT g, {', '.join(forms)} FROM {{}} GROUP BY g ORDER BY g"]
        for query in queries:
            sql = query.format("keys JOIN vals USING (id)")
            assert groups.check(sql).sqlstate is None
            assert level(groups.moored, sql, analyze=True) == "full", sql


@pytest.mark.parametrize(
    "signature", [signature for signature, rule in RULES.items() if rule.expands and "jsonb" not in signature]
)
def test_set_returning_rule(twins, signature):
    name, arguments = signature_parts(RULES[signature])
    if arguments[-1] == "interval":
        operands = "to_timestamp(id)::{0}, to_timestamp(id * 9000)::{0}, '1 hour'".format(arguments[0])
    elif name == "generate_series":
        operands = ", ".join([f"(id % 4)::{arguments[0]}", f"(i2 % 5)::{arguments[1]}", "-2"][: len(arguments)])
    else:
        given = {"anyarray": ["arr"] * 2, "int4": ["1"] * 2, "text": ["id::text", "'1'", "'i'"]}
        operands = ", ".join(given[kind][n] for n, kind in enumerate(arguments))
    call = f"{name}({operands})"
    for sql in (f"SELECT id, {call}, unnest(arr) FROM lk", f"SELECT id, v FROM lk LEFT JOIN {call} v ON true"):
        assert twins.check(sql).rows
        assert level(twins.moored, sql, analyze=True) == "full"


def test_the_documented_list_is_current():
    generated = subprocess.run([sys.executable, "-m", "pgmoor.translate.rules"], capture_output=True, text=True).stdout
    assert (ROOT / "docs/rules.md").read_text() == generated, "run: python -m pgmoor.translate.rules > docs/rules.md"
