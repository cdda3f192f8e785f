"""Each cast of a stored value gives what PostgreSQL's assignment gives, or fails as that does."""

import random

import duckdb
import psycopg
import pyarrow as pa
import pytest
from support.lake import duck

from pgmoor import pgtypes
from pgmoor.engine.errors import convert
from pgmoor.errors import SqlError
from pgmoor.lake.declared.casts import CastTarget, cast
from pgmoor.lake.types import PgType
from pgmoor.values.text import to_text


def digits(rng, most):
    return "".join(rng.choices("0123456789059", k=rng.randint(1, most)))


def number(rng):
    fraction = rng.choice(["", "", ".", f".{digits(rng, 6)}", f".{digits(rng, 45)}"])
    exponent = rng.choice(["", "", "", f"e{rng.randint(-45, 45)}", f"E+{digits(rng, 1)}"])
    return rng.choice(["", "", "-", "+", " "]) + digits(rng, rng.choice([2, 5, 20])) + fraction + exponent


def clock(rng):
    seconds = rng.choice(["", f":{rng.randint(0, 61):02}", f":{rng.randint(0, 59):02}.{digits(rng, 9)}"])
    return f"{rng.randint(0, 24):02}:{rng.randint(0, 60):02}{seconds}"


def moment(rng):
    day = f"{rng.choice([1, 1969, 1999, 2024, 9999]):04}-{rng.randint(1, 13):02}-{rng.randint(1, 31):02}"
    zone = rng.choice(["", "", "Z", " UTC", "+02", "-0330", "+05:45", "+16"])
    return rng.choice([day, day.replace("-", ""), f"{day} BC", f"{day}{rng.choice('T ')}{clock(rng)}{zone}"])


def interval(rng):
    units = [f"{rng.randint(-40, 40)} {unit} " for unit in ("years", "mons", "days") if rng.random() < 0.5]
    return "".join(units) + rng.choice([f"-{clock(rng)[:4]}0", f"{digits(rng, 3)} hours 1.5 seconds", "100:02:03.25"])


MOST_FAILURES = 12  # each needs a query of its own
NUMBERS = ["", "x", ".5", "-.5e1", "1,000", "1e", "NaN", "-inf", "Infinity", "1e400", "1e-400", "0e-400", "-0"]
NUMBERS += ["32767", "32768", "-32768", "9223372036854775808", "999.995", "999.994", "0.995", "1e-42", "\t1\n", "1 1"]
MOMENTS = ["", "x", "infinity", "-infinity", "0000-01-01", "2024-1-5", "2024/01/05 1:2", "12345-01-01", "2024-02-30"]
MOMENTS += ["2024-01-01 24:00:00", "1999-12-31 23:59:59.9995", "2000-01-01 00:00:00.0005"]
MOMENTS += [f"2024-01-01T23:02:03.5{zone}" for zone in ("Z", "+00", "-03:30", "+15:59", "+16:00")]
DOCUMENTS = [
    '{"a": 1, "a": [1.50, "\\u00e9"]}',
    " null ",
    "[1,]",
    '{"a":1,}',
    "NaN",
    "-Infinity",
    "",
    "01",
    "1e5",
    "{a:1}",
]
DOCUMENTS += ['"\\\\u0000"', '["a,]"]', '"\t"', "[1] 2", "tru", "[ {} , [ ] ]", "1.", "+1"]
ARRAYS = ["{}", "{1, NULL,3}", '{"1"," 2"}', "{1,}", "1", '{a b,"c\\"d",\\,,"NULL",""}', "{1.50,1e2}"]
# The types, some texts, and what makes more.
TEXTS = [
    (["int2", "int4", "int8", "float4", "float8", "numeric", "numeric(5,2)", "numeric(2,2)"], NUMBERS, number),
    (["numeric(18,0)", "numeric(38,10)"], NUMBERS, number),
    (["date", "timestamp", "timestamptz", "timestamp(3)", "timestamptz(0)"], MOMENTS, moment),
    (["time", "time(1)"], ["24:00:00", "23:59:59.96", "x", "1:2:3+02"], clock),
    (["interval"], ["", "x", "P1Y2M3DT4H5M6.5S", "P2W", "PT-1.5S", "1 week", "5 min", "0 days 01:02:03"], interval),
    (["bool"], ["t", "TRUE", " yes ", "of", "o", "2", "0", ""], None),
    (["uuid"], ["A" * 32, "{" + "0a1b-" * 7 + "0a1b}", "a" * 31, "-" + "a" * 32, " " + "a" * 32, "g" * 32], None),
    (["varchar(2)", "char(2)"], ["", "a ", "éé", "éé  ", "abc", "ab\t", "e\u0301 ", "e\u0301e"], None),
    (["json"], DOCUMENTS, None),
    (["jsonb"], [*DOCUMENTS, '"\\u0000"'], None),
    (["bytea"], ["", "é", "\\x00fF", "\\x0", "\\x 0a 0b", "a\\\\b\\001", "\\9"], None),
    (["int4[]", "text[]", "numeric[]"], ARRAYS, None),
]
FLOATS = ["0.1", "-0", "2", "1e15", "1e20", "1.5e-7", "0.30000000000000004", "NaN", "-Infinity", "1e30", "16777217"]
STAMPS = ["2024-03-10 02:30:00.1235", "1969-12-31 23:59:59.5", "infinity", "-infinity", "0044-03-15 12:00:00"]
# A stored type, its values, and the types that they are given.
STORED = [
    (
        "int8",
        ["0", "-32769", "999", "9007199254740993"],
        ["int2", "float4", "float8", "numeric(5,2)", "numeric", "text"],
    ),
    ("float8", [*FLOATS, "1e300", "1e-300"], ["float4", "numeric", "numeric(20,3)", "text", "varchar(4)"]),
    ("float4", FLOATS, ["numeric", "text"]),
    ("float8", ["2", "-0", "1e15", "1e20", "4611686018427387904"], ["int8", "int4"]),
    ("numeric(4,4)", ["0.0050", "-0.9999", "0"], ["numeric(2,2)", "numeric", "float8", "text"]),
    ("numeric(8,2)", ["12.00", "-40000.00", "100"], ["int2"]),
    ("bool", ["true", "false"], ["text"]),
    ("date", ["2024-02-29", "infinity"], ["timestamp", "timestamptz", "text"]),
    ("timestamp", STAMPS, ["date", "timestamptz", "timestamp(3)", "text"]),
    ("timestamptz", STAMPS, ["date", "timestamp", "timestamptz(0)", "text"]),
    ("time", ["01:02:03.25"], ["time(1)", "interval", "text"]),
    ("interval", ["14 months 2 days"], ["text"]),
]


def described(pg, kind):
    result = pg.execute(f"SELECT NULL::{kind}").pgresult
    return PgType(result.ftype(0), result.fmod(0))


def assigned(pg, expression, value):
    try:
        return pg.execute(f"INSERT INTO target VALUES ({expression}) RETURNING format('%%s', v)", [value]).fetchone()[0]
    except psycopg.Error as error:
        return SqlError(error.sqlstate, "")


def results(sql, engine, values, oid):
    rows = pa.table({"v": pa.array(values, pa.string())})
    typed = f"CAST(v || CASE WHEN v[1] IN ('i', '-') THEN '' ELSE '+00' END AS {engine})"
    source = typed if engine == "TIMESTAMPTZ" else f"CAST(v AS {engine})"
    relation = duck().from_arrow(rows).project(f"{source} AS v").project(sql)
    return to_text(relation.to_arrow_table().column(0), oid).to_pylist()


def compare(pg, source, values, kind, expression):
    pg.execute(f"SET timezone = UTC; DROP TABLE IF EXISTS target; CREATE TEMP TABLE target (v {kind})")
    stored, wanted = described(pg, source), described(pg, kind)
    sql, engine = cast("v", stored, CastTarget(wanted, "c")), pgtypes.engine_type(*stored)
    expected = {value: assigned(pg, expression, value) for value in values}
    if wanted.oid == pgtypes.NUMERIC and wanted.typmod >= 0 and "NaN" in expected:
        expected["NaN"] = SqlError("0A000", "")  # which no DECIMAL holds
    valid = [value for value in expected if isinstance(expected[value], str)]
    *texts, null = results(sql, engine, [*valid, None], wanted.oid)
    assert null is None
    for value, text in zip(valid, texts, strict=True):
        # For these, the engine holds a text that PostgreSQL reads as the value.
        reread = wanted.oid in (pgtypes.JSONB, pgtypes.BPCHAR) or kind == "numeric[]"
        assert (assigned(pg, "%s", text) if reread else text) == expected[value], (kind, value)
    invalid = [value for value in expected if value not in valid]
    for value in invalid[:MOST_FAILURES]:
        with pytest.raises((duckdb.Error, OSError)) as caught:
            results(sql, engine, [value], wanted.oid)
        error = convert(caught.value)
        assert (error.sqlstate, 'column "c"' in error.message) == (expected[value].sqlstate, True), (kind, value)
        assert source != "text" or "[]" in kind or f'"{value}"' in error.message


@pytest.mark.parametrize(("kind", "samples", "more"), [(kind, *rest) for kinds, *rest in TEXTS for kind in kinds])
def test_text_is_read_as_by_the_input_function(pg, kind, samples, more):
    rng = random.Random(kind)
    compare(pg, "text", [*samples, *(more(rng) for _ in range(60 if more else 0))], kind, "%s")


@pytest.mark.parametrize(("source", "values", "kinds"), STORED)
def test_other_values_are_cast_as_by_assignment(pg, source, values, kinds):
    for kind in kinds:
        compare(pg, source, values, kind, f"%s::text::{source}")
