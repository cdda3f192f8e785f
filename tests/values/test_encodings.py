"""Every type's text, binary and Arrow form, against PostgreSQL's own output for the same values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal

import duckdb
import numpy as np
import psycopg
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgmoor import pgtypes as t
from pgmoor.errors import SqlError
from pgmoor.values import zones
from pgmoor.values.arrow import public
from pgmoor.values.binary import to_binary
from pgmoor.values.formats import has_binary
from pgmoor.values.text import to_text

DAY = 86_400_000_000
JULIAN_1970 = 2_440_588
MAX32, MAX64 = 2**31 - 1, 2**63 - 1


@dataclass(frozen=True)
class Kind:
    oid: int
    arrow: pa.DataType
    values: st.SearchStrategy
    literal: Callable = str  # input for PostgreSQL, in a spelling other than its output where there is one
    typmod: int = -1


def float_literal(value):
    """str() would drop a NaN's sign, which PostgreSQL keeps."""
    return "-NaN" if np.isnan(value) and np.signbit(value) else str(value)


def signed(bits):
    return st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def date_literal(days):
    return {MAX32: "infinity", -MAX32: "-infinity"}.get(days, f"J{days + JULIAN_1970}")


def time_literal(micros):
    seconds, fraction = divmod(micros, 10**6)
    return f"{seconds // 3600}:{seconds // 60 % 60}:{seconds % 60}.{fraction:06d}"


def timestamp_literal(micros):
    finite = f"J{micros // DAY + JULIAN_1970} {time_literal(micros % DAY)} +00"
    return {MAX64: "infinity", -MAX64: "-infinity"}.get(micros, finite)


def decimals(precision, scale):
    unscaled = st.integers(1 - 10**precision, 10**precision - 1) | st.integers(-9, 9)
    values = unscaled.map(lambda number: Decimal(f"{number}e-{scale}"))
    return Kind(t.NUMERIC, pa.decimal128(precision, scale), values, typmod=t.numeric_typmod(precision, scale))


def list_of(kind):
    def quoted(value):
        return '"' + kind.literal(value).replace("\\", "\\\\").replace('"', '\\"') + '"'

    return replace(
        kind,
        oid=t.BUILTINS[kind.oid].array,
        arrow=pa.list_(kind.arrow),
        values=st.lists(st.none() | kind.values, max_size=4),
        literal=lambda values: "{" + ",".join("NULL" if value is None else quoted(value) for value in values) + "}",
    )


EDGE_DAYS = [-JULIAN_1970, -719_163, -719_162, -719_469, -1, 0, 2_932_896, 2_932_897]
DAYS = st.integers(-JULIAN_1970, 2_145_042_905) | st.integers(-800_000, 50_000) | st.sampled_from(EDGE_DAYS)
CLOCKS = st.integers(0, DAY - 1) | st.integers(0, 863_999).map(lambda tenths: tenths * 100_000)
INSTANTS = (
    st.builds(lambda days, clock: days * DAY + clock, st.integers(-99_000, 99_000) | st.sampled_from(EDGE_DAYS), CLOCKS)
    | st.integers(-JULIAN_1970 * DAY, MAX64 - 1)
    | st.sampled_from([MAX64, -MAX64, MAX64 - 1])
)
SMALL = st.sampled_from([0, 0, 1, -1, 12, -12, 13, -25])
SPANS = st.tuples(SMALL | signed(32), SMALL | signed(32), (SMALL | CLOCKS | signed(54)).map(lambda n: n * 1000))
WORDS = (
    st.text(st.characters(codec="utf8", min_codepoint=1))
    | st.text('{},"\\ \t\n\r\v\fa[=', max_size=4)
    | st.sampled_from(["NULL", "null", "nUlL", "NULLS"])
)
KINDS = {
    "bool": Kind(t.BOOL, pa.bool_(), st.booleans()),
    "bytea": Kind(t.BYTEA, pa.binary(), st.binary(), lambda value: "\\x" + value.hex().upper()),
    "int2": Kind(t.INT2, pa.int16(), signed(16)),
    "int4": Kind(t.INT4, pa.int32(), signed(32)),
    "int8": Kind(t.INT8, pa.int64(), signed(64)),
    "float4": Kind(t.FLOAT4, pa.float32(), st.floats(width=32), float_literal),
    "float8": Kind(t.FLOAT8, pa.float64(), st.floats(), float_literal),
    **{f"numeric{size}": decimals(*size) for size in [(4, 0), (15, 2), (19, 9), (38, 0), (38, 11), (38, 38)]},
    "text": Kind(t.TEXT, pa.string(), WORDS),
    "uuid": Kind(t.UUID, pa.string(), st.uuids().map(str)),
    "date": Kind(t.DATE, pa.date32(), DAYS | st.sampled_from([MAX32, -MAX32]), date_literal),
    "time": Kind(t.TIME, pa.time64("us"), CLOCKS | st.just(DAY), time_literal),
    "timestamp": Kind(t.TIMESTAMP, pa.timestamp("us"), INSTANTS, timestamp_literal),
    "timestamptz": Kind(t.TIMESTAMPTZ, pa.timestamp("us", "UTC"), INSTANTS, timestamp_literal),
    "interval": Kind(
        t.INTERVAL,
        pa.month_day_nano_interval(),
        SPANS,
        lambda span: f"{span[0]:+} months {span[1]:+} days {span[2] // 1000:+} microseconds",
    ),
}
KINDS |= {f"{name}[]": list_of(kind) for name, kind in KINDS.items()}


def outputs(pg, literals, oid, typmod=-1):
    """What PostgreSQL sends for these values: a string array and a binary array."""
    query = f"SELECT x::{t.type_sql(oid, typmod)} FROM unnest(%s::text[]) x"
    results = [pg.execute(query, [literals], binary=binary).pgresult for binary in (False, True)]
    text, binary = ([result.get_value(row, 0) for row in range(len(literals))] for result in results)
    return pa.array(text, pa.binary()).cast(pa.string()), pa.array(binary, pa.binary())


def use_zone(pg, name):
    pg.execute("SELECT set_config('TimeZone', %s, false)", [name])
    return zones.parse(pg.execute(zones.TRANSITIONS_SQL).fetchone())


def layouts(array):
    padded = pa.concat_arrays([array[-1:], array, array[:1]])
    return [array, padded.slice(1, len(array)), pa.chunked_array([array[:1], array[:0], array[1:]])]


def check(array, oid, typmod, zone, text, binary):
    assert to_text(array, oid, zone).to_pylist() == text.to_pylist()
    assert to_binary(array, oid).to_pylist() == binary.to_pylist()
    shown = public(array, oid, typmod, zone)
    shown.validate(full=True)
    assert shown.type == public(text, oid, typmod, zone).type
    assert to_text(shown, oid, zone).to_pylist() == text.to_pylist()


@pytest.fixture(scope="module")
def engine():
    config = {"memory_limit": "200MB", "threads": 1, "autoinstall_known_extensions": False}
    with duckdb.connect(config=config) as connection:
        yield connection


@pytest.mark.parametrize("name", KINDS)
def test_engine_values_and_text_encode_as_postgres_does(pg, engine, name):
    kind = KINDS[name]
    zone = use_zone(pg, "America/St_Johns") if "tz" in name else zones.UTC

    def compare(values):
        literals = [None if value is None else kind.literal(value) for value in values]
        text, binary = outputs(pg, literals, kind.oid, kind.typmod)
        source = engine.from_arrow(pa.table({"x": pa.array(values, kind.arrow)}))
        exported = source.project(f"x::{t.engine_type(kind.oid, kind.typmod)}").to_arrow_table().column(0)
        for array in layouts(exported.combine_chunks()):
            check(array, kind.oid, kind.typmod, zone, text, binary)
        if t.ELEMENTS.get(kind.oid, kind.oid) in t.FLOATS:  # a printed NaN has no sign
            _, binary = outputs(pg, text.to_pylist(), kind.oid, kind.typmod)
        for array in layouts(text):
            check(array, kind.oid, kind.typmod, zone, text, binary)

    compare([])
    compare([None, None])
    settings(max_examples=25)(given(st.lists(st.none() | kind.values, min_size=3, max_size=30))(compare))()


@pytest.mark.parametrize(("oid", "dtype"), [(t.FLOAT4, np.float32), (t.FLOAT8, np.float64)])
def test_floats_at_every_magnitude_and_boundary(pg, oid, dtype):
    random = np.random.default_rng(1)
    with np.errstate(over="ignore", invalid="ignore"):
        rounds = [float(f"{digit}e{exponent}") for digit in (1, 2, 5, 9) for exponent in range(-324, 309)]
        rounds += [float(f"{digits}e{exponent}") for digits in range(1, 300) for exponent in range(5, 26)]
        edges = np.concatenate([rounds, 2.0 ** np.arange(-1074, 1024)]).astype(dtype)
        values = np.concatenate(
            [
                *(edges, -edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)),
                np.frombuffer(random.bytes(160_000), dtype),
                (10 ** random.uniform(-8, 24, 60_000)).astype(dtype),
            ]
        )
    text, _ = outputs(pg, [repr(value) for value in values.tolist()], oid)
    ours = to_text(pa.array(values), oid).to_pylist()
    assert [pair for pair in zip(ours, text.to_pylist(), strict=True) if pair[0] != pair[1]] == []
    assert to_text(public(text, oid), oid).equals(text)


@pytest.mark.parametrize(
    "name",
    [
        *("UTC", "Europe/Amsterdam", "Europe/Dublin", "Africa/Casablanca", "Africa/Monrovia", "Africa/Freetown"),
        *("Asia/Gaza", "Asia/Manila", "Asia/Kathmandu", "Australia/Lord_Howe", "Pacific/Apia", "America/Juneau"),
        *("<+0530>-5:30", "AAA3BBB,M3.2.0,M11.1.0"),
    ],
)
def test_zones_around_every_transition_and_in_far_years(pg, name):
    zone = use_zone(pg, name)
    random = np.random.default_rng(2)
    edges = np.array([*zone.transitions, zones.TABLE_START, zones.TABLE_END]) * 10**6
    edges = np.concatenate([edges + cycles * zones.CYCLE_SECONDS * 10**6 for cycles in (-3, 0, 5)])
    anywhere = random.integers(-JULIAN_1970 * DAY, MAX64, 2000), random.integers(-70_000 * DAY, 50_000 * DAY, 4000)
    micros = np.concatenate([edges - 1, edges, *anywhere])
    text, binary = outputs(pg, [timestamp_literal(value) for value in micros.tolist()], t.TIMESTAMPTZ)
    check(pa.array(micros, pa.timestamp("us", "UTC")), t.TIMESTAMPTZ, -1, zone, text, binary)
    assert to_binary(text, t.TIMESTAMPTZ).equals(binary)


def test_intervals_whose_nanoseconds_overflow(pg, engine):
    spans = [2**54, -(2**54), 3_000_000 * 3_600_000_000, 2**60 - 1, -(2**60)]
    text, binary = outputs(pg, [f"{micros} microseconds" for micros in spans], t.INTERVAL)
    exported = engine.sql(f"SELECT to_microseconds(unnest({spans}))").to_arrow_table().column(0)
    check(exported, t.INTERVAL, -1, zones.UTC, text, binary)


def test_zone_query_is_too_cheap_to_be_compiled(pg):
    ((plan,),) = pg.execute(f"EXPLAIN (FORMAT JSON) {zones.TRANSITIONS_SQL}").fetchone()
    assert plan["Plan"]["Total Cost"] < float(pg.execute("SHOW jit_above_cost").fetchone()[0])


def test_zone_query_ignores_the_search_path(pg):
    expected = use_zone(pg, "Europe/Paris")
    with pg.transaction(force_rollback=True):
        pg.execute("CREATE SCHEMA shadow; SET LOCAL search_path = shadow, pg_catalog")
        pg.execute("CREATE FUNCTION shadow.never(int4, int4) RETURNS bool RETURN false")
        for operator in ("=", "<>"):
            pg.execute(f"CREATE OPERATOR shadow.{operator} (function = shadow.never, leftarg = int4, rightarg = int4)")
        assert zones.parse(pg.execute(zones.TRANSITIONS_SQL).fetchone()) == expected


def test_numeric_text_of_any_scale(pg):
    ordinary = st.from_regex(r"-?[0-9]{1,50}(\.[0-9]{1,50})?|-?[01]{1,9}(\.[01]{1,9})?", fullmatch=True)

    @given(st.lists(st.none() | ordinary | st.sampled_from(["NaN", "Infinity", "-Infinity", "1e300", "1e-300"])))
    def compare(literals):
        text, binary = outputs(pg, literals, t.NUMERIC)
        assert to_binary(text, t.NUMERIC).equals(binary)
        shown = public(text, t.NUMERIC)
        assert shown.equals(text) or shown.to_pylist() == [value and Decimal(value) for value in text.to_pylist()]

    compare()


@pytest.mark.parametrize(
    ("oid", "literals"),
    [
        (t.JSON, ['{"a":  1}', None]),
        (t.JSONB, ['{"b":1, "a":[]}', None]),
        (3807, ['{"{\\"a\\": 1}",NULL}']),
        (t.BPCHAR, ["a  ", ""]),
        (t.TIMESTAMP, ["294276-12-31 23:59:59.999999"]),
        (t.INTERVAL, [f"{MAX64} microseconds", f"-{MAX64} microseconds"]),
        (1007, ["{{1,2,3},{4,NULL,6}}", "[0:1]={1,2}", "[-2:-1][3:3]={{1},{2}}", "{{{1},{2}},{{3},{4}}}", "{}", None]),
        (1009, ['{{"{x","x}"},{"","[1:2]="}}', '{"[1:2]=",=}']),
    ],
)
def test_values_that_only_text_can_carry(pg, oid, literals):
    text, binary = outputs(pg, literals, oid)
    check(text, oid, -1, zones.UTC, text, binary)


@pytest.mark.parametrize(
    ("oid", "typmod", "texts", "expected"),
    [
        (t.NUMERIC, -1, ["1.5", "-0.125"], pa.decimal128(38, 3)),
        (t.NUMERIC, -1, ["9" * 38], pa.decimal128(38, 0)),
        (t.NUMERIC, -1, ["9" * 38, "0.5"], pa.decimal256(76, 1)),
        (t.NUMERIC, -1, ["9" * 100], pa.string()),
        (t.NUMERIC, t.numeric_typmod(5, 2), ["NaN"], pa.string()),
        (t.NUMERIC, t.numeric_typmod(50, 2), ["1.50"], pa.decimal256(50, 2)),
        (t.NUMERIC, t.numeric_typmod(2, -3), ["99000"], pa.decimal128(5, 0)),
        (t.NUMERIC, t.numeric_typmod(2, 4), ["0.0099"], pa.decimal128(4, 4)),
        (t.DATE, -1, ["0044-03-15 BC"], pa.date32()),
        (t.DATE, -1, ["2020-01-01", "infinity"], pa.string()),
        (t.TIME, -1, ["24:00:00"], pa.string()),
        (t.TIMESTAMPTZ, -1, ["2020-01-01 00:00:00+05:30"], pa.timestamp("us", "UTC")),
        (t.INTERVAL, -1, ["1 day"], pa.month_day_nano_interval()),
        (t.INTERVAL, -1, ["-infinity"], pa.string()),
        (1007, -1, ["{1,NULL}"], pa.list_(pa.int32())),
        (600, -1, ["(1,2)"], pa.string()),
    ],
)
def test_public_types(oid, typmod, texts, expected):
    assert public(pa.array(texts), oid, typmod).type == expected


def test_public_shares_the_engines_memory():
    for oid, array in [(t.INT8, [1]), (t.DATE, [date(2020, 1, 1)]), (t.NUMERIC, [Decimal("1.5")]), (t.TEXT, ["a"])]:
        array = pa.array(array)
        assert public(array, oid).buffers()[1].address == array.buffers()[1].address


@pytest.mark.parametrize("encode", [to_text, to_binary, public])
@pytest.mark.parametrize(
    ("oid", "array", "sqlstate"),
    [
        (t.TEXT, pa.array(["a", "b\0"]), "22021"),
        (1009, pa.array([["\0"]]), "22021"),
        (t.DATE, pa.array([-JULIAN_1970 - 1], pa.date32()), "22008"),
        (t.DATE, pa.array([2_145_042_906], pa.date32()), "22008"),
        (t.DATE, pa.array([-MAX32 - 1], pa.date32()), "22008"),
        (t.TIMESTAMP, pa.array([-JULIAN_1970 * DAY - 1], pa.timestamp("us")), "22008"),
    ],
)
def test_values_that_postgres_cannot_hold(encode, oid, array, sqlstate):
    with pytest.raises(SqlError) as raised:
        encode(array, oid)
    assert raised.value.sqlstate == sqlstate


def test_the_range_of_dates_is_postgres_own(pg):
    for days in (-JULIAN_1970, 2_145_042_905):
        with pytest.raises(psycopg.errors.DatetimeFieldOverflow):
            pg.execute("SELECT %s::date + %s", [date_literal(days), 1 if days > 0 else -1])


def test_what_lies_under_a_null_is_ignored():
    validity = pa.py_buffer(b"\x02")
    for oid, array, expected in [
        (t.DATE, pa.array([MAX32 - 1, 0], pa.date32()), "1970-01-01"),
        (t.TEXT, pa.array(["\0", "a"]), "a"),
    ]:
        masked = pa.Array.from_buffers(array.type, 2, [validity, *array.buffers()[1:]])
        assert to_text(masked, oid).to_pylist() == [None, expected]


def test_text_in_another_style_is_refused_not_misread():
    for oid, text in [(t.DATE, "02/01/2020"), (t.TIMESTAMP, "Wed Jan 01 00:00:00 2020"), (t.INTERVAL, "P1D")]:
        with pytest.raises(SqlError, match="DateStyle"):
            public(pa.array([text]), oid)


def test_types_without_a_binary_form():
    assert not any(map(has_binary, [t.TIMETZ, t.BIT, 1270, t.FIRST_USER_OID]))
    with pytest.raises(SqlError, match="text format"):
        to_binary(pa.array(["00:00:00+00"]), t.TIMETZ)
