"""What pgmoor's own statements leave in the log of a server that has PostgreSQL's default settings."""

import re
from contextlib import contextmanager

import psycopg
import pytest
from support.lake import write
from support.oracle import answer, explain, level
from support.servers import Moor, fresh_name, with_login

from pgmoor.cli import main

TREE = "rewritten parse tree"
# Every literal below and every value in the lake matches this, as text or as the bytes of a constant.
PRIVATE = re.compile(r"hush|7345\d|104\s+117\s+115\s+104|(-22|234)\s+30\s+1\s+0")
QUERIES = [
    "SELECT count(*) FROM sale WHERE email = 'hush1' AND id <> 73450 /* hush */",
    "SELECT initcap(email) || 'hush' FROM sale WHERE id IN (73450, 73451, 73452) ORDER BY 1",
    "SELECT email || 'hush', count(*) FROM sale JOIN shop USING (id) GROUP BY email || 'hush' ORDER BY 1",
    "SELECT count(*) FROM sale WHERE date 'today' > date '2001-01-01' AND email <> 'hush'",
]


class Site:
    """A database with its own gateway, and an ordinary role."""

    def __init__(self, cluster, folder, managed):
        self.url, self.role, self.installer = cluster.create_database(), fresh_name("reader"), fresh_name("dba")
        self.root = psycopg.connect(self.url, autocommit=True)
        self.log, database = cluster.log, self.root.info.dbname
        self.root.execute(
            f"ALTER DATABASE {database} SET log_min_messages = warning;"
            f"ALTER DATABASE {database} SET log_min_error_statement = error;"
            f"CREATE ROLE {self.role} LOGIN PASSWORD 'pw'; GRANT CREATE ON SCHEMA public TO {self.role};"
            "CREATE TABLE shop AS SELECT n::int8 AS id, n AS size FROM generate_series(1, 80000) n;"
            "ALTER TABLE shop ADD PRIMARY KEY (id), SET (autovacuum_enabled = off); ANALYZE shop"
        )
        self.installer_url = self.url
        if managed:
            self.installer_url = with_login(self.url, self.installer, "pw")
            self.root.execute(
                f"CREATE ROLE {self.installer} LOGIN PASSWORD 'pw' CREATEROLE; CREATE EXTENSION postgres_fdw;"
                f"GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO {self.installer};"
                f"ALTER DATABASE {database} OWNER TO {self.installer}"
            )
            for (role,) in self.root.execute("SELECT rolname FROM pg_roles WHERE starts_with(rolname, 'pgmoor_')"):
                self.root.execute(f"GRANT {role} TO {self.installer} WITH ADMIN OPTION")  # as if it had made them
        self.moor = Moor(folder, self.installer_url, *(["--local-copies", "off"] if managed else []))
        sale = write(folder / "sale.parquet", {"id": [73450, 73451, 73452], "email": ["hush1", "hush2", "hush3"]})
        with self.connect(superuser=True) as admin:
            admin.execute(f"ATTACH TABLE sale '{sale}'")
            admin.execute(f"GRANT SELECT ON sale, shop TO {self.role}")

    def connect(self, superuser=False, gateway=True):
        login = (self.root.info.user, self.root.info.password) if superuser else (self.role, "pw")
        return psycopg.connect(with_login(self.moor.url if gateway else self.url, *login), autocommit=True)

    @contextmanager
    def logging(self):
        """Gives a function that returns what has been logged since."""
        start = self.log.stat().st_size

        def logged():
            lines = self.log.read_bytes()[start:].decode(errors="replace").splitlines()
            return "\n".join(line for line in lines if "FATAL" not in line)  # those may be other tests' sessions

        yield logged


def opened(cluster, folder, managed):
    site = Site(cluster, folder, managed)
    yield site
    site.moor.stop()
    site.root.close()
    assert "Traceback" not in site.moor.log.read_text()


@pytest.fixture(scope="module")
def own(cluster, tmp_path_factory):
    yield from opened(cluster, tmp_path_factory.mktemp("own"), managed=False)


@pytest.fixture(scope="module")
def managed(cluster, tmp_path_factory):
    yield from opened(cluster, tmp_path_factory.mktemp("managed"), managed=True)


def work(site, connection):
    """Runs each query pushed down, in a read-only transaction, after a renewal, and through postgres_fdw."""
    expected = [answer(connection, sql) for sql in QUERIES]
    assert all(each.rows for each in expected)
    assert {level(connection, sql) for sql in QUERIES} <= {"full", "partial"}
    with connection.transaction():
        connection.execute("SET TRANSACTION READ ONLY, ISOLATION LEVEL REPEATABLE READ")
        assert [answer(connection, sql) for sql in QUERIES] == expected
        assert connection.execute("SHOW log_min_messages").fetchone() == ("warning",)
    site.root.execute("ALTER TABLE shop ALTER size SET STATISTICS 1")
    assert [answer(connection, sql) for sql in QUERIES] == expected
    with site.connect(gateway=False) as direct:
        assert [answer(direct, sql) for sql in QUERIES] == expected


@pytest.mark.parametrize("superuser", [False, True])
def test_the_log_stays_empty_with_a_superuser_installer(own, superuser):
    with own.connect(superuser) as connection, own.logging() as logged:
        work(own, connection)
        assert logged() == ""
        assert answer(connection, "SELECT 1 / (id - id) FROM sale").sqlstate == "22012"
        assert "STATEMENT:  SELECT 1 / (id - id) FROM sale" in logged()


def test_without_one_the_log_has_no_literal_and_no_row(managed):
    with managed.connect() as connection, managed.logging() as logged:
        work(managed, connection)
        assert TREE in logged() and "ERROR" not in logged()
        assert not PRIVATE.search(logged())


@pytest.mark.parametrize("literal", ["'hush'", "73450"])
def test_the_pattern_finds_a_literal_in_a_tree(managed, literal):
    with managed.connect(gateway=False) as direct, managed.logging() as logged:
        direct.execute("SET debug_print_rewritten = on")
        direct.execute(f"SELECT {literal}")
        assert PRIVATE.search(logged().partition("STATEMENT")[0])


def test_a_shape_is_logged_once(managed):
    def count(number):
        ids = ", ".join(str(73450 + each) for each in range(number + 2))
        sql = f"SELECT count(*) FROM sale JOIN shop USING (id) WHERE id IN ({ids}) AND email <> 'hush{number}'"
        return connection.execute(f"{sql} AND size > -{number + 1} AND date 'today' > '200{number}-01-01'").fetchone()

    with managed.connect() as connection, managed.logging() as logged:
        assert [count(number) for number in (0, 1, 5, 0)] == [(2,), (2,), (3,), (2,)]
        assert answer(connection, "SELECT 1 / 0").sqlstate == "22012"
        managed.root.execute("ALTER TABLE shop ALTER size SET STATISTICS 1")
        assert count(0) == (2,) and logged().count(TREE) == 2
        managed.root.execute("INSERT INTO shop VALUES (0, 0); ANALYZE shop")
        assert count(0) == (2,) and logged().count(TREE) == 2


def test_a_tree_that_is_not_printed_again_still_follows_changes(managed):
    sql = "SELECT count(*) FROM sale, few WHERE few.n * 1.5 > 2.9"
    managed.root.execute(f"CREATE TABLE few AS SELECT 2 AS n; GRANT SELECT ON few TO {managed.role}")
    changes = [
        "ALTER TABLE few ALTER n TYPE numeric USING 1.9",
        "CREATE FUNCTION more(int, numeric) RETURNS numeric LANGUAGE plpgsql AS 'BEGIN RETURN 9; END';"
        "ALTER TABLE few ALTER n TYPE int USING 1",
        "CREATE OPERATOR * (FUNCTION = more, LEFTARG = int, RIGHTARG = numeric)",
        "ALTER TABLE few ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY everyone ON few USING (true)",
    ]
    with managed.connect() as connection:
        counts = connection.execute(sql).fetchone()
        for change in changes:
            managed.root.execute(change)
            counts += connection.execute(sql, prepare=False).fetchone()
    managed.root.execute("DROP FUNCTION more CASCADE")
    assert counts == (3, 0, 0, 3, 0, 3)


def test_a_failed_fetch_logs_no_key_from_the_lake(managed):
    sql = "SELECT count(*) FROM sale JOIN shop USING (id) WHERE email > '' AND fussy(size)"
    managed.root.execute(
        "CREATE FUNCTION fussy(int) RETURNS bool LANGUAGE plpgsql STABLE AS"
        " $$ BEGIN IF current_setting('application_name') = 'fail' THEN RAISE 'no'; END IF; RETURN true; END $$"
    )
    with managed.connect() as connection, managed.logging() as logged:
        assert "Keys Sent to PostgreSQL: 3" in explain(connection, sql, "ANALYZE")
        connection.execute("SET application_name = fail")
        assert answer(connection, sql).sqlstate == "P0001"
        assert "pgmoor.keys_0" in logged() and not PRIVATE.search(logged())


def test_a_grant_silences_the_log_and_doctor_says_so(managed, capsys):
    def doctor():
        assert main(["doctor", "--postgres", managed.installer_url, "--home", str(managed.moor.home)]) == 0
        return capsys.readouterr().out

    grant = f"GRANT SET ON PARAMETER log_min_messages TO {managed.installer}"
    assert grant in doctor()
    managed.root.execute(grant)
    try:
        assert "keeps its analysis of queries out of PostgreSQL's log" in doctor()
        with managed.connect() as connection, managed.logging() as logged:
            work(managed, connection)
            assert logged() == ""
    finally:
        managed.root.execute(f"REVOKE SET ON PARAMETER log_min_messages FROM {managed.installer}")


def test_a_client_cannot_silence_the_log(own):
    with own.connect() as connection, own.logging() as logged:
        for proof in ("", None, "0" * 64):
            assert answer(connection, "SELECT pgmoor.set_log_level('fatal', $1)", [proof]).sqlstate == "42501"
        connection.execute(
            "CREATE FUNCTION noting() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN"
            " IF current_setting('log_min_messages') <> 'warning' THEN RAISE 'ran unseen'; END IF;"
            " RAISE LOG 'ran in sight'; RETURN true; END $$; CREATE DOMAIN noted AS int CHECK (noting())"
        )
        sql = "SELECT id FROM sale WHERE id = 73450 AND cardinality('{1}'::noted[]) = 1"
        assert level(connection, sql) == "full" and connection.execute(sql).fetchall() == [(73450,)]
        assert "ran in sight" in logged()


def test_a_logged_proof_serves_no_other_transaction_and_statements_are_logged_as_configured(own):
    own.root.execute(f"ALTER ROLE {own.role} SET log_statement = 'all'")
    try:
        with own.connect() as connection, own.logging() as logged:
            for number in range(2):
                sql = f"SELECT count(*) FROM sale WHERE email = 'hush{number}'"
                assert connection.execute(sql).fetchone() == (number,) and sql in logged()
            proof = re.search(r"\$1 = 'fatal', \$2 = '(\w+)'", logged())[1]
            assert answer(connection, "SELECT pgmoor.set_log_level('fatal', $1)", [proof]).sqlstate == "42501"
            assert TREE not in logged()
    finally:
        own.root.execute(f"ALTER ROLE {own.role} RESET log_statement")


def test_a_session_that_prints_trees_and_plans_itself_is_analysed_all_the_same(own):
    with own.connect() as connection:
        connection.execute("SET client_min_messages = log; SET debug_print_plan = on; SET debug_print_parse = on")
        assert level(connection, QUERIES[0]) == "full"
        assert connection.execute("SHOW debug_print_rewritten").fetchone() == ("off",)


def test_an_error_while_the_log_is_silent_does_not_leave_it_so(own):
    """Two strings that are merged in the shape, and have no type as parameters."""
    sql = "SELECT count(*) FROM sale GROUP BY concat(email, 'a'), concat(email, 'b')"
    with own.connect() as connection, connection.transaction():
        assert connection.execute(sql).fetchall() == [(1,)] * 3
        assert connection.execute("SHOW log_min_messages").fetchone() == ("warning",)
