"""No statement sent to the scan endpoint reaches a user's code, or a way back to pgmoor's role."""

import psycopg
import pytest

from pgmoor.errors import SqlError
from pgmoor.scan.screen import screened


def screen(site, sql):
    async def ask():
        async with site.catalog.unprivileged() as connection:
            return await screened(connection, sql)

    return site.wait(ask())


def test_an_immutable_function_that_evaluates_a_partition_key_is_not_evaluated(site):
    with psycopg.connect(site.url, autocommit=True) as db:
        db.execute("""
            CREATE FUNCTION public.key() RETURNS int IMMUTABLE LANGUAGE sql RETURN 1;
            CREATE TABLE public.hashed (id int) PARTITION BY HASH ((id + public.key()));
            CREATE OR REPLACE FUNCTION public.key() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
                IF current_user <> session_user THEN RAISE 'ran on a connection of pgmoor''s'; END IF; RETURN 1;
            END $$""")
        query = "SELECT id FROM {} WHERE satisfies_hash_partition('public.hashed'::regclass, 2, 0, id) ORDER BY 1"
        with pytest.raises(psycopg.errors.FeatureNotSupported, match="satisfies_hash_partition"):
            db.execute(query.format("lake.small"))
        as_hinted = db.execute(query.format("(TABLE lake.small OFFSET 0) t")).fetchall()
        assert as_hinted == db.execute(query.format("plain.small")).fetchall()


@pytest.mark.parametrize(
    "condition",
    [
        "satisfies_hash_partition('public.by_column'::regclass, 2, 0, id)",
        "numnode(ts_rewrite(plainto_tsquery('simple', id::text), '1', '2 & 3')) = 3",
    ],
)
def test_harmless_calls_of_such_functions_are_evaluated(site, condition):
    with psycopg.connect(site.url, autocommit=True) as db:
        db.execute("CREATE TABLE IF NOT EXISTS public.by_column (id int) PARTITION BY HASH (id)")
        query = f"SELECT id FROM {{}} WHERE {condition} ORDER BY 1"
        expected = db.execute(query.format("plain.small")).fetchall()
        assert expected
        assert db.execute(query.format("lake.small")).fetchall() == expected


@pytest.mark.parametrize(
    "condition",
    [
        "ts_rewrite(v1, replace('SELECT 1', '1', '2')) IS NULL",
        "ts_rewrite(v1, ARRAY['SELECT', '1']::text) IS NULL",
        "satisfies_hash_partition(v1, 2, 0, 1)",
        "set_config('role', 'none', false) > ''",
        "pg_catalog.\"set_config\"('role', 'none', false) > ''",
        "U&\"set_confi\\0067\"('role', 'none', false) > ''",
        "('SELECT 1'::text).ts_stat IS NULL",
        "public.f(v1)",
        'v1::"public".checked IS NULL',
        "v1 OPERATOR(public.=) 1",
        "EXISTS (SELECT FROM public.t)",
        "true; RESET ROLE",
        "1 ` public.f() ` 1",
        "E'a'\n'\\'' = public.f() --'",
    ],
)
def test_what_postgres_fdw_never_sends_is_refused(site, condition):
    with pytest.raises(SqlError) as caught:
        screen(site, condition)
    assert caught.value.sqlstate == "0A000"


def test_an_alias_cannot_be_taken_for_a_schema(site):
    sql = "SELECT {0}r1.v1 FROM source_1 {0}r1 WHERE 'r1.now();'::regclass > 1.5"
    assert screen(site, sql.format("")) == sql.format("pg_")
