"""Local rows go through the engine and must come back as PostgreSQL would have sent them."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg import sql

from pgmoor import pgtypes
from pgmoor.engine.errors import EngineError
from pgmoor.engine.inputs import IN_RANGE, fetch_sql
from pgmoor.engine.jobs import InputColumn, Job, LocalInput, OutputColumn, Spool
from pgmoor.wire.backend import data_row

SAMPLES = {
    "bool": ["t", "f"],
    "int2": ["-32768", "32767"],
    "int4": ["-2147483648", "2147483647"],
    "int8": ["-9223372036854775808", "9223372036854775807"],
    "float4": ["NaN", "-Infinity", "-0", "1e-45"],
    "float8": ["NaN", "Infinity", "-0", "0.1"],
    "numeric(2,2)": ["0", "-0.99"],
    "numeric(15,2)": ["1234567890123.45", "-0.01"],
    "numeric(38,0)": ["9" * 38, "-" + "9" * 38],
    "text": ["", "né\U0001f986", "a,b\\ \x01", ""],
    "varchar(5)": ["a "],
    "char(3)": ["a", ""],
    "json": ['{"a" : 1}'],
    "bytea": ["", "\\x0006ff"],
    "date": ["infinity", "-infinity", "4713-01-01 BC", "5874897-12-31", "2024-02-29"],
    "time": ["00:00", "24:00", "12:34:56.000001"],
    "timestamp": ["infinity", "-infinity", "4713-01-01 BC", "294246-01-01", "1999-12-31 23:59:59.999999"],
    "timestamptz": ["infinity", "-infinity", "2024-06-01 12:00+02"],
    "interval": ["-178000000 years", "1 mon -2 days 00:00:00.000001", "2000000 hours"],
    "uuid": ["00000000-0000-0000-0000-000000000001", "ffeeddcc-bbaa-9988-7766-554433221100"],
}


def rows_of(pg, query):
    result = pg.pgconn.exec_params(query.encode(), [], result_format=1)
    assert not result.error_message
    return b"".join(data_row([result.get_value(r, c) for c in range(result.nfields)]) for r in range(result.ntuples))


def local(pg, name, *selects, nullable=True):
    result = pg.execute(selects[0] + " LIMIT 0").pgresult
    columns = tuple(InputColumn(f"v{c}", result.ftype(c), result.fmod(c), nullable) for c in range(result.nfields))
    return LocalInput(name, columns, selects)


@pytest.fixture
def through(pg, finish, tmp_path):
    def through(query, outputs, *inputs):
        (tmp_path / "spool").write_bytes(rows_of(pg, fetch_sql(inputs)))
        outputs = tuple(OutputColumn(oid, binary=True) for oid in outputs)
        spool = Spool(str(tmp_path / "spool"), {local.name: position for position, local in enumerate(inputs)})
        chunks, _ = finish(Job(query, outputs, inputs=inputs, local_rows=spool))
        return b"".join(rows.data for rows in chunks)

    return through


@pytest.fixture
def round_trip(pg, through):
    def round_trip(kind, values, nullable=True):
        cells = ", ".join(sql.quote(value) for value in values)
        select = f"SELECT v::{kind} FROM unnest(ARRAY[{cells}]::text[]) v"
        source = local(pg, "t", select, nullable=nullable)
        return through("FROM t", [source.columns[0].oid], source), rows_of(pg, select)

    return round_trip


@pytest.mark.parametrize("kind", SAMPLES)
def test_every_type_round_trips(pg, round_trip, kind):
    pg.execute("SET DateStyle = 'German'; SET TimeZone = 'Asia/Kolkata'; SET extra_float_digits = -5")
    values = SAMPLES[kind]
    array = pg.execute("SELECT %s::text[]::text", [[None, *values]]).fetchone()[0]
    for case in [
        (kind, values, False),
        (kind, [None, *values, None]),
        (kind, [None]),
        (kind, values[:1]),
        (kind, []),
        (f"{kind}[]", [array, None, "{}", "{NULL}", array]),
        (f"{kind}[]", ["{}"], False),
        (f"{kind}[]", [None]),
    ]:
        actual, expected = round_trip(*case)
        assert actual == expected, case


@given(st.lists(st.none() | st.lists(st.none() | st.text('a,é \\"{', max_size=3), max_size=3), max_size=5))
def test_text_arrays_round_trip(pg, round_trip, arrays):
    literals = [pg.execute("SELECT %s::text[]::text", [array]).fetchone()[0] for array in arrays]
    actual, expected = round_trip("text[]", literals)
    assert actual == expected


@pytest.mark.parametrize(
    "case",
    [
        ("numeric(5,2)", ["NaN"]),
        ("int4[]", ["{{1},{2}}"]),
        ("int4[]", ["[0:0]={1}"]),
        ("text", ["a\x06b", None]),
        ("text[]", ["{a\x06b}"]),
        ("timestamp", ["294276-01-01"]),
        ("interval", ["3000000 hours"]),
        ("int4", ["1", None], False),
        ("text", ["a", None], False),
    ],
)
def test_what_the_engine_cannot_hold_is_declined(round_trip, case):
    with pytest.raises(EngineError, match="cannot hold"):
        round_trip(*case)


def test_text_arrives_as_utf8_whatever_the_client_encoding(pg, through):
    source = local(pg, "t", "SELECT chr(233)")
    pg.execute("SET client_encoding = 'LATIN1'")
    assert through("FROM t", [pgtypes.TEXT], source) == data_row(["é".encode()])


def test_several_inputs_in_several_chunks(pg, through):
    chunks = [f"SELECT i, i::text FROM generate_series({n}, 999, 3) i" for n in range(3)]
    inputs = local(pg, "a b", *chunks), local(pg, "none", "SELECT FROM generate_series(1, 5)")
    query = 'SELECT count(*), count(DISTINCT v0) FROM "a b", "none" WHERE v0::VARCHAR = v1'
    assert through(query, [pgtypes.INT8] * 2, *inputs) == data_row([(5000).to_bytes(8), (1000).to_bytes(8)])


def test_tables_do_not_outlive_their_job(pg, through, finish):
    through("FROM t", [pgtypes.INT4], local(pg, "t", "SELECT 1"))
    with pytest.raises(EngineError, match="does not exist"):
        finish(Job("FROM t", ()))


def test_chunks_can_be_packed_in_parallel(direct):
    direct.execute("CREATE TABLE big AS SELECT i, i::text t FROM generate_series(1, 4000) i; ANALYZE big")
    source = local(direct, "t", "SELECT i, t FROM big")
    ranges = ((0, 9), (9, 99))
    source = replace(source, selects=(f"SELECT i, t FROM big WHERE {IN_RANGE}",), ranges=ranges, most_lanes=2)
    assert "Parallel Append" in str(direct.execute("EXPLAIN " + fetch_sql([source])).fetchall())
