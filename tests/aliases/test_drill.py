"""The statements of Apache Drill's manual, and the cases of its tests."""

import subprocess

import psycopg
import pytest

L = "`tpch/lineitem.parquet`"
LINEITEM, NATION = "cp.tpch/lineitem.parquet", "cp.tpch/nation.parquet"
OFF = "ALTER SYSTEM SET `exec.enable_aliases` = false"

# Each statement, and the aliases that exist after it as (kind, target, owner).
CLASSPATH = [("storage", "cp", "")]
BOTH = [*CLASSPATH, ("storage", "cp", "postgres")]
MANUAL = [
    ("CREATE PUBLIC ALIAS tpch_lineitem FOR TABLE cp.`tpch/lineitem.parquet`", [("table", LINEITEM, "")]),
    ("CREATE PUBLIC ALIAS classpath FOR STORAGE cp", [*CLASSPATH, ("table", LINEITEM, "")]),
    (
        "CREATE OR REPLACE PUBLIC ALIAS tpch_lineitem FOR TABLE cp.`tpch/nation.parquet`",
        [*CLASSPATH, ("table", NATION, "")],
    ),
    ("CREATE OR REPLACE PUBLIC ALIAS tpch_lineitem FOR cp.`tpch/nation.parquet`", [*CLASSPATH, ("table", NATION, "")]),
    ("DROP PUBLIC ALIAS tpch_lineitem FOR TABLE", CLASSPATH),
    ("DROP ALL PUBLIC ALIASES FOR TABLE", CLASSPATH),
    ("CREATE ALIAS tpch_lineitem FOR TABLE cp.`tpch/lineitem.parquet`", [*CLASSPATH, ("table", LINEITEM, "postgres")]),
    ("CREATE ALIAS classpath FOR STORAGE cp", [*BOTH, ("table", LINEITEM, "postgres")]),
    (
        "CREATE ALIAS tpch_lineitem FOR TABLE cp.`tpch/lineitem.parquet` AS USER 'user1'",
        [*BOTH, ("table", LINEITEM, "postgres"), ("table", LINEITEM, "user1")],
    ),
    (
        "CREATE OR REPLACE ALIAS tpch_lineitem FOR TABLE cp.`tpch/nation.parquet`;"
        " CREATE OR REPLACE ALIAS tpch_lineitem FOR TABLE cp.`tpch/nation.parquet` AS USER 'user1';"
        " DROP ALIAS tpch_lineitem FOR TABLE; DROP ALIAS tpch_lineitem FOR TABLE AS USER 'user1';"
        " DROP ALL ALIASES FOR TABLE; DROP ALL ALIASES FOR TABLE AS USER 'user1';",
        BOTH,
    ),
]


def test_the_manual_through_psql(cluster, moor, db):
    def psql(sql):
        command = [cluster.bin / "psql", "-XAq", "-Pfooter=off", "-vON_ERROR_STOP=1", moor.url]
        return subprocess.run(command, input=sql, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()

    db.execute("CREATE ROLE user1")
    for statements, expected in MANUAL:
        lines = psql(statements)
        assert lines[::2] == ["ok|summary"] * (statements.count(";") or 1)
        assert all(line.startswith("t|") for line in lines[1::2])
        assert sorted((kind, name, user or "") for kind, _, name, user in listed(db)) == expected
    header = "alias|name|user|isPublic"
    assert psql("SELECT * FROM sys.table_aliases") == [header]
    assert sorted(psql("SELECT * FROM sys.storage_aliases")) == [header, "classpath|cp|postgres|f", "classpath|cp||t"]
    db.execute("DROP ROLE user1")


def listed(connection):
    rows = []
    for kind in ("storage", "table"):
        for alias, name, user, public in connection.execute(f'TABLE sys.{kind}_aliases ORDER BY 1, "user"'):
            assert public == (user is None)
            rows.append((kind, alias, name, user))
    return rows


STORAGE = "CREATE PUBLIC ALIAS `abc` FOR STORAGE `dfs`"
REPLACE = "CREATE OR REPLACE PUBLIC ALIAS `abc` FOR STORAGE `dfs`"
TABLE = f"CREATE PUBLIC ALIAS t FOR TABLE cp.{L}"
OWN = f"CREATE ALIAS t FOR TABLE cp.{L}"
S = "CREATE PUBLIC ALIAS s FOR STORAGE cp"
S_OF_U2 = "CREATE ALIAS s FOR STORAGE cp AS USER '{u2}'"
DROP = "DROP PUBLIC ALIAS `abc` FOR STORAGE"
DROP_IF = "DROP PUBLIC ALIAS IF EXISTS `abc` FOR STORAGE"
DROP_ALL = "DROP ALL PUBLIC ALIASES FOR STORAGE"
THROUGH_S = f"SELECT l_orderkey > 0 FROM s.{L} LIMIT 1"
THROUGH_T = "SELECT l_orderkey > 0 FROM t LIMIT 1"
ABC = [("storage", "abc", "dfs", None)]
DISABLED, DENIED = ("55000", "aliases are disabled"), ("42501", "permission denied")
PUBLIC_USER = ("42601", "AS USER")

# What the administrator runs first, who runs what, the one row's first value or the error, and the aliases after.
CASES = {
    1: ([], "a", STORAGE, True, ABC),
    2: ([], "a", TABLE, True, [("table", "t", LINEITEM, None)]),
    3: ([STORAGE], "a", STORAGE, ("42710", "already exists"), ABC),
    4: ([REPLACE], "a", REPLACE, True, ABC),
    5: ([OFF], "a", REPLACE, DISABLED, []),
    6: ([], "u2", REPLACE, DENIED, []),
    7: ([], "a", STORAGE + " AS USER '{u2}'", PUBLIC_USER, []),
    8: ([], "a", "CREATE PUBLIC ALIAS abc FOR STORAGE nowhere", ("3F000", "nowhere"), []),
    9: ([], "a", "CREATE PUBLIC ALIAS abc FOR cp.`no.parquet`", ("42P01", "no.parquet.* cp.default"), []),
    10: ([STORAGE], "a", DROP, True, []),
    11: ([TABLE], "a", "DROP PUBLIC ALIAS t FOR TABLE", True, []),
    12: ([STORAGE], "a", DROP_IF, True, []),
    13: ([], "a", DROP, ("42704", "does not exist"), []),
    14: ([], "a", DROP_IF, False, []),
    15: ([], "a", DROP_IF + " AS USER '{u2}'", PUBLIC_USER, []),
    16: ([OFF], "a", DROP, DISABLED, []),
    17: ([], "u2", DROP, DENIED, []),
    18: ([STORAGE], "a", DROP_ALL, True, []),
    19: ([TABLE], "a", "DROP ALL PUBLIC ALIASES FOR TABLE", True, []),
    20: ([], "a", DROP_ALL + " AS USER '{u2}'", PUBLIC_USER, []),
    21: ([OFF], "a", DROP_ALL, DISABLED, []),
    22: ([], "u2", DROP_ALL, DENIED, []),
    23: ([], "u2", "CREATE ALIAS abc FOR STORAGE dfs", True, [("storage", "abc", "dfs", "u2")]),
    24: ([], "u2", OWN, True, [("table", "t", LINEITEM, "u2")]),
    25: ([S_OF_U2], "u2", "DROP ALIAS s FOR STORAGE", True, []),
    26: ([OWN + " AS USER '{u2}'"], "u2", "DROP ALL ALIASES FOR TABLE", True, []),
    27: ([], "u2", OWN + " AS USER '{u2}'", True, [("table", "t", LINEITEM, "u2")]),
    28: ([], "a", OWN + " AS USER '{u2}'", True, [("table", "t", LINEITEM, "u2")]),
    29: ([], "u2", OWN + " AS USER '{u1}'", DENIED, []),
    30: ([S], "a", THROUGH_S, True, None),
    31: (["CREATE PUBLIC ALIAS s FOR STORAGE dfs"], "a", "USE s", True, None),
    32: (["CREATE PUBLIC ALIAS dfs FOR STORAGE cp"], "a", THROUGH_S.replace(" s.", " dfs."), True, None),
    33: ([TABLE], "a", THROUGH_T, True, None),
    34: ([S, f"CREATE PUBLIC ALIAS t FOR s.{L}"], "a", THROUGH_T, True, None),
    35: ([S, OFF], "a", THROUGH_S, ("42P01", '"s\\.'), []),
    36: ([TABLE, OFF], "a", THROUGH_T, ("42P01", '"t"'), []),
    37: ([S_OF_U2], "u2", THROUGH_S, True, None),
    38: ([S_OF_U2], "u1", THROUGH_S, ("42P01", '"s\\.'), None),
    39: ([S_OF_U2, "CREATE PUBLIC ALIAS p FOR STORAGE cp"], "u2", THROUGH_S.replace(" s.", " p."), True, None),
    40: ([S_OF_U2, "CREATE PUBLIC ALIAS s FOR STORAGE dfs"], "u2", THROUGH_S, True, None),
}


@pytest.mark.parametrize("number", CASES)
def test_case(number, db, login):
    setup, who, statement, expected, after = CASES[number]
    users = {name: login(name) for name in ("u1", "u2") if name in str(CASES[number])} | {"a": db}
    roles = {name: connection.info.user for name, connection in users.items()}
    for step in setup:
        assert db.execute(step.format(**roles)).fetchone()[0]
    if isinstance(expected, tuple):
        with pytest.raises(psycopg.Error, match=expected[1]) as caught:
            users[who].execute(statement.format(**roles))
        assert caught.value.sqlstate == expected[0]
    else:
        assert [row[0] for row in users[who].execute(statement.format(**roles))] == [expected]
    if after is not None:
        assert listed(db) == [(*row[:3], roles.get(row[3])) for row in after]


@pytest.mark.parametrize(
    ("kind", "targets", "shown"),
    [("storage", ("dfs", "cp"), ("dfs", "cp")), ("table", (f"cp.{L}", "cp.`tpch/nation.parquet`"), (LINEITEM, NATION))],
    ids=["41", "42"],
)
def test_who_sees_which_rows(kind, targets, shown, db, login):
    users, public, private = [login("u1"), login("u2")], [], []
    for alias, user, target, name in zip(("t1", "t2"), users, targets, shown, strict=True):
        db.execute(f"CREATE PUBLIC ALIAS {alias} FOR {kind} {target}")
        user.execute(f"CREATE ALIAS t3 FOR {kind} {target}")
        public.append((kind, alias, name, None))
        private.append((kind, "t3", name, user.info.user))
    assert listed(db) == public + private
    assert [listed(user) for user in users] == [[*public, row] for row in private]


@pytest.mark.parametrize("name", ["`exec.enable_aliases`", '"exec.enable_aliases"', "exec.enable_aliases"])
def test_the_switch(name, db, direct, login):
    db.execute(STORAGE)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        login("u").execute(f"ALTER SYSTEM SET {name} = false")
    for statement, value, aliases in (f"SET {name} = false", "false", []), (f"RESET {name}", "true", ABC):
        assert db.execute(f"ALTER SYSTEM {statement}").fetchone()[0]
        for connection in db, direct:
            assert connection.execute("TABLE sys.options").fetchall() == [("exec.enable_aliases", value)]
            assert listed(connection) == aliases
