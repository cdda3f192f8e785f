"""No built-in is a cliff: each, as a grouping key over few values, runs above table-scan with PostgreSQL's answer."""

import itertools

import psycopg
import pytest
from support.oracle import Twins, answer, level, unordered

ROWS = """
CREATE TABLE few (int2 int2, int4 int4, int8 int8, float4 float4, float8 float8, "numeric" numeric(6,2), text text,
    bool bool, date date, "time" time, "timestamp" timestamp, timestamptz timestamptz, uuid uuid, bytea bytea,
    _int4 int4[], _text text[], span text, document text);
INSERT INTO few VALUES
    (1, 2, 3, 0.5, 0.25, 1.50, 'Ab', true, '2024-02-29', '12:30:01.5', '2024-03-10 02:30', '2024-11-03 05:30Z',
     'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'abcd', '{1,2}', '{a,b}', '1 day 02:00', '{"Ab": [1, 2.50], "a": null}'),
    (2, 1, 1, 0.75, 1, 2.00, 'école', false, '1999-12-31', '00:00', '1999-12-31 23:59:59', '2001-07-01 00:00Z',
     'b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a12', 'wxyz', '{3,NULL}', '{0,c}', '-3 mons', '{"a": {"b": "x"}}');
INSERT INTO few DEFAULT VALUES;
INSERT INTO few SELECT few.* FROM few, generate_series(1, 3)"""
STORED = "int2 int4 int8 float4 float8 numeric text bool date time timestamp timestamptz uuid bytea _int4 _text"
ARGUMENTS = {name: [f'"{name}"'] for name in STORED.split()} | {
    # What is not a column is a constant that some functions need, such as a unit, a zone or a format.
    "text": ["text", "'day'", "'UTC'", "'hex'", "'990D9'", "'g'"],
    "bpchar": ["text::char(6)"],
    "varchar": ["text::varchar"],
    "interval": ["span::interval"],
    "json": ["document::json"],
    "jsonb": ["document::jsonb", "document::jsonb -> 'Ab'"],
    **dict.fromkeys(("anyarray", "anycompatiblearray"), ("_int4",)),
    **dict.fromkeys(("anyelement", "anycompatible", "anynonarray", "any"), ("int4",)),
}
# The functions named pg_* and current_schemas tell of the session, so the twins' would differ.
BUILTINS = """
SELECT name, is_operator, ARRAY(SELECT typname::text FROM unnest(arguments) WITH ORDINALITY a(oid, n)
                                JOIN pg_type USING (oid) ORDER BY n)
FROM (SELECT oid, proname, false, proargtypes::oid[] FROM pg_proc p
      WHERE NOT EXISTS (SELECT FROM pg_operator WHERE oprcode = p.oid AND obj_description(p.oid) ~ '^implementation')
      UNION ALL SELECT oprcode, oprname, true, ARRAY[oprleft, oprright] FROM pg_operator
     ) b(oid, name, is_operator, arguments)
JOIN pg_proc p USING (oid) JOIN pg_type r ON r.oid = prorettype
WHERE pronamespace = 'pg_catalog'::regnamespace AND provolatile <> 'v' AND prokind = 'f' AND NOT proretset
  AND (r.typtype <> 'p' OR r.typname LIKE 'any%') AND name !~ '^(pg_|current_schemas)' AND pronargs > 0
ORDER BY 3, 1"""
KEYS_PER_QUERY = 12


@pytest.fixture(scope="module")
def twins(moor, tmp_path_factory):
    made = Twins(moor, tmp_path_factory.mktemp("few"), ROWS, ["few"])
    yield made
    made.drop()


def spellings(name, is_operator, types):
    for arguments in itertools.islice(itertools.product(*(ARGUMENTS[each] for each in types)), 36):
        if not all(argument.startswith("'") for argument in arguments):
            typed = [f"({argument})" + "::text" * argument.startswith("'") for argument in arguments]
            call = f"{' '.join(typed[:-1])} {name} {typed[-1]}" if is_operator else f'"{name}"({", ".join(typed)})'
            yield from (f"({call})", f"({call})::text")  # the second is for a result that has no equality


def valid_key(plain, name, is_operator, types):
    """The first call that PostgreSQL can group by. Some functions take none of these values."""
    for key in spellings(name, is_operator, types):
        try:
            plain.execute(f"SELECT FROM few GROUP BY {key}")
        except psycopg.Error:
            continue
        return key
    return None


def test_each_builtin_is_a_grouping_key_above_table_scan(twins):
    common = [row for row in twins.plain.execute(BUILTINS) if ARGUMENTS.keys() >= set(row[2])]
    keys = list(filter(None, (valid_key(twins.plain, *row) for row in common)))
    assert len(keys) > 0.9 * len(common) > 800

    def fault(some):
        sql = f"SELECT {', '.join(some)}, count(*) FROM few GROUP BY {', '.join(map(str, range(1, len(some) + 1)))}"
        if unordered(answer(twins.moored, sql)) != unordered(answer(twins.plain, sql)):
            return "differs"
        (reached,) = twins.direct.execute("SELECT level FROM pgmoor.stat_statements").fetchone()
        twins.direct.execute("SELECT pgmoor.stat_statements_reset()")
        return reached == "table-scan" and level(twins.moored, sql)

    twins.direct.execute("SELECT pgmoor.stat_statements_reset()")
    batches = [keys[start : start + KEYS_PER_QUERY] for start in range(0, len(keys), KEYS_PER_QUERY)]
    assert not [(batch, [(key, why) for key in batch if (why := fault([key]))]) for batch in batches if fault(batch)]
