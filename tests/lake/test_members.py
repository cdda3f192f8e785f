"""Each aspect of a member, from every kind of leaf and from JSON text, against jsonb's own operators."""

import psycopg
import pytest
from support.documents import INVALID, TEXTS, nested_table
from support.lake import rows_of, snapshot_of, write

from pgmoor import pgtypes as pg
from pgmoor.lake.nested.members import Aspect, Member, PathStep
from pgmoor.lake.scanner import Wanted, scan

A, B = PathStep("a"), PathStep("b")
PATHS = {
    "d": (),
    "d->'a'": (A,),
    "d->'a'->'a'": (A, A),
    "d->0": (PathStep(None, 0),),
    "d->'a'->-1": (A, PathStep(None, -1)),
    "d#>'{0,a}'": (PathStep("0", 0), A),
    "d#>'{-1}'": (PathStep("-1", -1),),
    "d->'é\"'": (PathStep('é"'),),
}
ASPECTS = {
    "{}": {"aspect": Aspect.JSON},
    "{} #>> '{{}}'": {"aspect": Aspect.TEXT},
    "jsonb_typeof({})": {"aspect": Aspect.KIND},
    "{} ? 'a'": {"aspect": Aspect.HAS, "operand": "a"},
}
FURTHER = {  # only for the first paths
    "jsonb_array_length({})": {"aspect": Aspect.LENGTH},
    "ARRAY(SELECT jsonb_object_keys({}))": {"aspect": Aspect.KEYS},
    "ARRAY(SELECT jsonb_array_elements({}) ->> 'a')": {"aspect": Aspect.ITEMS, "each": Member((A,), Aspect.TEXT)},
    "ARRAY(SELECT value FROM jsonb_each_text({}))": {"aspect": Aspect.VALUES, "each": Member((), Aspect.TEXT)},
    **{
        f"({{}} #>> '{{{{}}}}')::{pg.BUILTINS[oid].name}": {"aspect": Aspect.PARSED, "target": oid}
        for oid in (pg.INT4, pg.FLOAT8, pg.FLOAT4, pg.NUMERIC, pg.BOOL)
    },
    **{f"{{}}::{pg.BUILTINS[oid].name}": {"aspect": Aspect.CAST, "target": oid} for oid in (pg.INT8, pg.FLOAT8)},
    **{
        "{} @> '" + constant.replace("{", "{{").replace("}", "}}") + "'": {
            "aspect": Aspect.CONTAINS,
            "operand": constant,
        }
        for constant in ("1.5", "null", "[]", '[{"a":1,"b":"x"}]', "[[1.0]]", '{"a":["x"]}')
    },
}
JUDGE = """CREATE FUNCTION pg_temp.judge(query text, documents text[]) RETURNS SETOF jsonb LANGUAGE plpgsql AS $$
DECLARE document text; result jsonb;
BEGIN
    FOREACH document IN ARRAY documents LOOP
        BEGIN
            EXECUTE query INTO result USING document::jsonb;
            RETURN NEXT jsonb_build_array(result);
        EXCEPTION WHEN data_exception THEN RETURN NEXT '[]';
        END;
    END LOOP;
END $$"""
TABLE = nested_table(len(TEXTS) + 1)


@pytest.fixture(scope="module")
def judge(moor):
    with psycopg.connect(moor.direct_url, autocommit=True) as connection:
        connection.execute(JUDGE)
        yield connection


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    return snapshot_of(write(tmp_path_factory.mktemp("members") / "nested.parquet", TABLE))


def settled(noted):
    """The value, or `...` where it is in doubt."""
    value = noted["value"]
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = [*map(settled, value)]
    return ... if noted["doubt"] or (isinstance(value, list) and ... in value) else value


def read(snapshot, name, members):
    column = next(each for each in snapshot.columns if each.name == name)
    wanted = [Wanted(f"c{n}", column.id, column.oid, member=member) for n, member in enumerate([None, *members])]
    return {document: [*map(settled, notes)] for document, *notes in rows_of(scan(snapshot, wanted, (), "lake"))}


@pytest.mark.parametrize("name", TABLE.column_names[1:])
def test_members_are_those_of_jsonb(judge, snapshot, name):
    cases = {
        template.format(f"({start})"): Member(path, parses=name == "written", **details)
        for start, path in PATHS.items()
        for template, details in (ASPECTS | FURTHER if path in ((), (A,)) else ASPECTS).items()
    }
    found = read(snapshot, name, cases.values())
    for number, (sql, member) in enumerate(cases.items()):
        as_text = member.oid in (pg.JSONB, pg.NUMERIC, *pg.FLOATS)
        query = f"SELECT to_jsonb(({sql}){'::text' * as_text}) FROM (SELECT $1 AS d) t"
        verdicts = judge.execute("SELECT pg_temp.judge(%s, %s)", [query, [*found]]).fetchall()
        values = [row[number] for row in found.values()]
        if as_text:
            printing = f"SELECT unnest(%s::text[])::{pg.BUILTINS[member.oid].name}::text"
            texts = [None if value in (None, ...) else str(value) for value in values]
            printed = [text for (text,) in judge.execute(printing, [texts])]
            values = [value if value is ... else text for value, text in zip(values, printed, strict=True)]
        for document, value, (verdict,) in zip(found, values, verdicts, strict=True):
            if value is ...:
                assert member.doubt, f"{sql} on {document}"
                is_scalar = member.aspect is Aspect.TEXT and (verdict[0] or " ")[0] not in "[{"
                assert not is_scalar, f"{sql} is in doubt on {document}"
            else:
                assert [[] if value is None and member.is_list else value] == verdict, f"{sql} on {document}"


def test_text_that_postgresql_refuses_is_in_doubt(judge, tmp_path):
    assert judge.execute("SELECT pg_temp.judge('SELECT $1', %s)", [INVALID]).fetchall() == [([],)] * len(INVALID)
    snapshot = snapshot_of(write(tmp_path / "invalid.parquet", {"written": INVALID}))
    members = [Member((A,), Aspect.TEXT, parses=True), Member((), Aspect.KIND, parses=True)]
    assert read(snapshot, "written", members) == {text: [..., ...] for text in INVALID}
