"""Queries on an attached table among ordinary traffic: a client sees what it would if the table were ordinary."""

from datetime import date, timedelta
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest
from psycopg import errors
from support.drivers import (
    cancelling,
    connect,
    exchanges,
    in_schema,
    outcome,
    results,
    run,
    statements,
    with_asyncpg,
    with_psql,
)
from support.lake import write
from support.servers import fresh_name, with_login

from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import FLUSH, PORTAL, STATEMENT, SYNC, Bind, Execute, Parse, close, describe, query

COLUMNS = {
    "id": pa.int32(),
    "shop": pa.int32(),
    "amount": pa.decimal128(9, 2),
    "day": pa.date32(),
    "note": pa.string(),
}
ROWS = [
    (n, n % 5, Decimal(n * 7) / 4, date(2024, 1, 1) + timedelta(n % 90), [None, "", "né"][n % 3]) for n in range(3000)
]
SHOPS = "CREATE TABLE shop (id int PRIMARY KEY, name text); INSERT INTO shop VALUES (1, 'one'), (2, 'two')"
JOIN = "SELECT p.id, count(*), sum(amount) FROM sale s JOIN shop p ON p.id = s.shop GROUP BY 1 ORDER BY 1"
FIRST = "SELECT * FROM sale WHERE id < $1 ORDER BY id"
FAILING = "SELECT 1 / (id - 7) FROM sale WHERE id = 7"
ENDLESS = "SELECT count(*) FROM sale a, sale b, sale c, sale d WHERE a.id + b.id < c.id + d.id"
ADD, ADD_ANOTHER = "INSERT INTO shop VALUES (3, 'three')", "INSERT INTO shop VALUES (4, 'four')"


@pytest.fixture(scope="module")
def sale_file(tmp_path_factory):
    table = pa.table(list(zip(*ROWS, strict=True)), schema=pa.schema(COLUMNS))
    return write(tmp_path_factory.mktemp("lake") / "sale.parquet", table)


@pytest.fixture
def attached(db, sale_file):
    db.execute(SHOPS)
    db.execute(f"ATTACH TABLE sale '{sale_file}'")
    return db


@pytest.fixture
def same(moor, attached, schema, plain_url, pg):
    """Runs a scenario through the gateway and on plain PostgreSQL with the same rows, and returns what it saw."""
    pg.execute(f"CREATE SCHEMA {schema}; SET search_path = {schema}; {SHOPS}")
    pg.execute("CREATE TABLE sale (id int, shop int, amount numeric(9,2), day date, note text)")
    with pg.cursor().copy("COPY sale FROM STDIN") as copy:
        for row in ROWS:
            copy.write_row(row)

    def compare(scenario):
        expected = scenario(in_schema(plain_url, schema))
        assert scenario(in_schema(moor.url, schema)) == expected
        return expected

    return compare


@pytest.fixture
def role(direct):
    name = fresh_name("role")
    direct.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'secret'")
    return name


def simple(*texts):
    return exchanges(*((query(text.encode()), b"Z") for text in texts))


@pytest.mark.parametrize("sql", [JOIN, FIRST.replace("$1", "5"), FAILING, ENDLESS])
def test_these_queries_are_pushed_down(attached, sql):
    """Or the other tests here would only try the relay."""
    assert "Pushdown: full" in [line.strip() for (line,) in attached.execute(f"EXPLAIN {sql}")]


@pytest.mark.parametrize("binary", [False, True], ids=["text results", "binary results"])
@pytest.mark.parametrize("mark", ["%t", "%b"], ids=["text parameters", "binary parameters"])
def test_parameters_of_a_reused_statement(same, binary, mark):
    sql = f"SELECT * FROM sale WHERE id < {mark} AND amount >= {mark} AND day > {mark} AND note <> {mark} ORDER BY id"
    day = date(2024, 1, 3)
    cases = [(n, Decimal("1.755"), day, note) for n in (0, 9, 20, 70000) for note in ("", "né", "'; --", None)]

    def scenario(url):
        with connect(url) as connection:
            return [outcome(connection, sql, case, binary=binary, prepare=True) for case in cases]

    assert any(rows for [(_, rows, _)], _ in same(scenario))


def test_a_prepared_statement_follows_changes(same):
    changes = [ADD, "ALTER TABLE shop ADD extra int", "TRUNCATE shop", "CREATE TEMP TABLE shop AS SELECT 4 AS id"]
    execute = Bind(b"", b"s").encode() + Execute(b"").encode() + SYNC
    steps = [(query(sql.encode()) + execute, b"ZZ") for sql in [*changes, "DROP TABLE shop, sale", "DEALLOCATE s"]]
    same(exchanges((Parse(b"s", JOIN.encode()).encode() + execute, b"Z"), *steps))


def test_descriptions_and_bad_binds(same):
    def bind(*fields):
        return Bind(b"", b"s", *fields).encode() + describe(PORTAL, b"") + Execute(b"").encode() + SYNC, b"Z"

    prepare = Parse(b"s", FIRST.encode()).encode() + describe(STATEMENT, b"s")
    same(
        exchanges(
            (prepare + FLUSH, b"T"),
            bind((), (b"2",), (0, 1, 1, 0, 1)),
            bind((), (b"two",)),
            bind((), ()),
            bind((1,), (b"\0",)),
            bind((), (b"2",), (0, 1)),
            (prepare + SYNC, b"Z"),
            (close(STATEMENT, b"s") + SYNC, b"Z"),
            bind((), (b"2",)),
            (run("SELECT nothing FROM sale") + SYNC + query(b"SELECT 1; SELECT nothing FROM sale"), b"ZZ"),
            (run(f"{JOIN}; {JOIN}") + SYNC, b"Z"),
        )
    )


def test_portals_give_rows_in_turns(same):
    def fetch(portal, count):
        return Execute(portal, count).encode()

    binds = Bind(b"a", b"s", (), (b"4",)).encode() + Bind(b"b", b"s", (), (b"2500",), (1,)).encode()
    seen = same(
        exchanges(
            (query(b"BEGIN") + Parse(b"s", FIRST.encode()).encode() + binds + fetch(b"a", 2) + FLUSH, b"Zs"),
            (fetch(b"b", 2100) + SYNC + query(JOIN.encode()), b"ZZ"),
            (fetch(b"a", 2) + fetch(b"a", 2) + fetch(b"a", 2) + fetch(b"b", 1) + SYNC, b"Z"),
            (query(b"COMMIT") + fetch(b"b", 1) + SYNC, b"ZZ"),
            (binds + fetch(b"a", 1) + SYNC + fetch(b"a", 1) + SYNC, b"ZZ"),  # outside a block, Sync ends a portal
            (binds + fetch(b"a", 1) + close(PORTAL, b"a") + fetch(b"a", 1) + SYNC, b"Z"),
        )
    )
    assert seen.count((b"E", [b"VERROR", b"C34000"])) == 3


def test_a_portal_keeps_the_snapshot_of_its_bind(same):
    bind = Parse(b"s", JOIN.encode()).encode() + Bind(b"p", b"s").encode()
    seen = same(exchanges((query(b"BEGIN") + bind + run(ADD) + Execute(b"p").encode() + SYNC, b"ZZ")))
    assert seen[-2] == (b"C", b"SELECT 2\0")


@pytest.mark.parametrize("ending", ["SELECT 1 / 0", "ROLLBACK TO s", "CLOSE p", "CLOSE ALL", "COMMIT AND CHAIN"])
def test_a_portal_ends_with_what_holds_it(same, ending):
    fetch = Execute(b"p", 1).encode() + SYNC
    bind = Parse(b"", FIRST.encode()).encode() + Bind(b"p", b"", (), (b"9",)).encode()
    seen = same(
        exchanges((query(b"BEGIN; SAVEPOINT s") + bind + fetch, b"ZZ"), (query(ending.encode()) + fetch, b"ZZ"))
    )
    assert seen[-2][0] == b"E"


@pytest.mark.parametrize("middle", [JOIN, FAILING, "SELECT 1 / 0", "SELECT nothing FROM sale"])
def test_a_pipeline_is_one_transaction(same, middle):
    batch = run(ADD) + run(JOIN, binary=True) + run(middle) + run(ADD_ANOTHER) + run(JOIN) + SYNC
    seen = same(exchanges((batch + run(JOIN) + SYNC, b"ZZ")))
    assert seen[-2] == (b"C", b"SELECT 4\0" if middle == JOIN else b"SELECT 2\0")


def test_psycopg_pipeline_and_cursors(same):
    def scenario(url):
        with connect(url) as connection:
            with connection.pipeline():
                cursors = [connection.execute(sql) for sql in [JOIN, "SELECT 1"] * 8 + [ADD, JOIN]]
            streamed = list(connection.cursor().stream(JOIN))
            with connection.transaction(), connection.cursor("named") as cursor:
                return [results(each) for each in cursors], streamed, cursor.execute(JOIN).fetchmany(2)

    assert len(same(scenario)[1]) == 3


@pytest.mark.parametrize(
    "script",
    [
        f"{ADD}; {JOIN}; {ADD_ANOTHER}; {JOIN};",
        f"{ADD}; {JOIN}; SELECT 1 / 0",
        f"{ADD}; {FAILING}; {ADD_ANOTHER}",
        f"{ADD}; COMMIT; {ADD_ANOTHER}; {JOIN}; {FAILING}",
        f"{ADD}; {JOIN}; BEGIN; {ADD_ANOTHER}; {JOIN}",
        f"{ADD}; {JOIN}; ROLLBACK; {JOIN}",
        f"BEGIN; {ADD}; {FAILING}; COMMIT",
        f"BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY; {JOIN}; {ADD}",
        f"{ADD}; COMMIT; {JOIN}; SELEC",
        f"{JOIN}; SAVEPOINT s",
        f"{JOIN}; VACUUM shop",
        f"SET LOCAL datestyle = German; SELECT max(day) FROM sale; COPY ({JOIN}) TO STDOUT",
    ],
    ids=lambda script: script.replace(JOIN, "join").replace(FAILING, "fail").replace("INSERT INTO shop VALUES ", ""),
)
def test_strings_of_statements(same, script):
    same(simple(script, JOIN, "ROLLBACK", JOIN))


@pytest.mark.parametrize("options", [{}, {"binary": True}], ids=["simple", "extended"])
def test_transactions_and_savepoints(same, options):
    seen = same(
        statements(
            *["BEGIN", ADD, JOIN, "SAVEPOINT s", ADD_ANOTHER, JOIN, FAILING, JOIN, "ROLLBACK TO s", JOIN, "COMMIT"],
            *["BEGIN", "DELETE FROM shop", JOIN, FAILING, "COMMIT", JOIN],
            *["CREATE TEMP TABLE shop AS SELECT 0 AS id", JOIN, "DISCARD ALL", JOIN],
            *["SHOW client_min_messages", "SHOW debug_print_rewritten", "SHOW transaction_isolation"],
            **options,
        )
    )
    assert (JOIN, ("25P02", "INERROR")) in seen


@pytest.mark.parametrize("reset", ["DISCARD ALL", "DEALLOCATE ALL", "DISCARD PLANS", "RESET ALL"])
def test_resetting_the_session(same, reset):
    same(simple(JOIN, reset, JOIN, "BEGIN", JOIN, "DEALLOCATE ALL", JOIN, "COMMIT"))


@pytest.mark.parametrize(("isolation", "shops"), [("READ COMMITTED", 3), ("REPEATABLE READ", 2)])
def test_isolation_from_other_sessions(attached, direct, isolation, shops):
    attached.execute(f"BEGIN ISOLATION LEVEL {isolation}")
    attached.execute("SELECT count(*) FROM sale")
    direct.execute(ADD)
    assert attached.execute(JOIN).rowcount == shops


def test_queries_after_a_copy_in_the_extended_protocol(same):
    rows = Message(b"d", b"3\tthree\n").encode() + Message(b"c", b"").encode()
    seen = same(exchanges((run("COPY shop FROM STDIN") + SYNC, b"G"), (rows + SYNC + query(JOIN.encode()), b"ZZ")))
    assert seen[-2] == (b"C", b"SELECT 3\0")


def test_grants_and_row_security(same, schema, role):
    def scenario(url):
        changes = [
            f"GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON shop TO {role}",
            f"GRANT SELECT (shop) ON sale TO {role}",
            f"GRANT SELECT ON sale TO {role}",
            "ALTER TABLE shop ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON shop USING (name = 'two')",
            f"REVOKE SELECT ON sale FROM {role}",
        ]
        seen = []
        with connect(url) as admin, connect(with_login(url, role, "secret")) as user:
            for change in changes:
                admin.execute(change)
                seen.append(outcome(user, JOIN, prepare=True)[0])
            return seen, [outcome(admin, sql) for sql in (JOIN, f"SET ROLE {role}", JOIN)]

    seen, _ = same(scenario)
    assert [each if isinstance(each, str) else len(each[0][1]) for each in seen] == ["42501", "42501", 2, 1, "42501"]


@pytest.mark.parametrize("binary", [False, True], ids=["simple", "extended"])
def test_cancel(attached, binary):
    with pytest.raises(errors.QueryCanceled, match="user request"), cancelling(attached):
        attached.execute(ENDLESS, binary=binary)
    assert attached.execute(JOIN).rowcount == 2


def test_statement_timeout(same):
    seen = same(statements("BEGIN", "SET LOCAL statement_timeout = 500", ENDLESS, JOIN, "ROLLBACK", JOIN))
    assert dict(seen)[ENDLESS] == ("57014", "INERROR")


def test_notifications_are_not_lost_to_a_query(attached, direct, schema):
    attached.execute(f"LISTEN {schema}")
    for number in range(5):
        direct.execute(f"NOTIFY {schema}, '{number}'")
        attached.execute(JOIN)
    assert [each.payload for each in attached.notifies(timeout=20, stop_after=5)] == list("01234")


def test_another_client_encoding(same):
    same(simple("SET client_encoding = latin1", "SELECT note FROM sale WHERE id < 3 ORDER BY id"))


def test_a_client_that_leaves_midway_frees_its_locks(moor, attached, schema):
    leaving = psycopg.connect(in_schema(moor.url, schema))
    leaving.pgconn.send_query(ENDLESS.encode())
    attached.execute("SELECT pg_sleep(0.5)")
    leaving.close()
    attached.execute("SET lock_timeout = '20s'")
    assert attached.execute("DROP TABLE sale").statusmessage == "DROP TABLE"


def test_asyncpg(same):
    async def work(connection):
        statement = await connection.prepare(FIRST)
        seen = [await statement.fetch(3), await statement.fetch(0), [await statement.fetchrow(9)]]
        seen.append(await connection.fetch("SELECT * FROM sale WHERE id = ANY($1) ORDER BY id", [2, None, 5]))
        async with connection.transaction():
            await connection.execute(ADD)
            seen += [[row async for row in statement.cursor(25, prefetch=10)], await connection.fetch(JOIN)]
        with pytest.raises(TimeoutError):
            await connection.fetch(ENDLESS, timeout=0.5)
        await connection.reset()
        seen.append(await connection.fetchmany(FIRST, [(1,), (2,)]))
        return [[tuple(row) for row in rows] for rows in seen], statement.get_attributes(), statement.get_parameters()

    assert same(with_asyncpg(work))[0][0] == ROWS[:3]


def test_psql(same, cluster):
    script = f"""{JOIN};
SELECT nothing FROM sale;
{JOIN} \\gdesc
\\copy ({JOIN}) TO STDOUT CSV
\\set ON_ERROR_ROLLBACK on
BEGIN; {ADD}; {FAILING}; {JOIN}; COMMIT;
PREPARE first AS {FIRST}; EXECUTE first(3);
\\set FETCH_COUNT 2
{JOIN};
"""
    output, messages, _ = same(with_psql(cluster, script))
    assert "né" in output and "division by zero" in messages
