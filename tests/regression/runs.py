"""One run of the suite, on a cluster of its own."""

import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
from support.lake import write
from support.servers import Moor

from pgmoor.server.postgres import private_postgres
from pgmoor.sql.quoting import identifier, pg_literal

# For each run: how much of pgmoor the database has, and whether the suite connects to the gateway.
RUNS = {
    "stock": (None, False),
    "around": ("plain", False),
    "through": ("plain", True),
    "forced-around": ("forced", False),
    "forced-through": ("forced", True),
}
# PostgreSQL's defaults, on which the expected plans depend, in place of the private server's tuning.
_SERVER = {
    **{"shared_buffers": "128MB", "effective_cache_size": "4GB", "work_mem": "4MB", "maintenance_work_mem": "64MB"},
    **{"random_page_cost": "4", "fsync": "off", "max_prepared_transactions": "2"},
}
# What pg_regress sets when it creates the database itself.
_DATABASE = {
    **dict.fromkeys(("lc_messages", "lc_monetary", "lc_numeric", "lc_time"), "C"),
    **{"bytea_output": "hex", "timezone_abbreviations": "Default"},
}
_FIRST_WORDS = """
abort alter analyse analyze begin call checkpoint close cluster comment commit create deallocate declare delete discard
do drop end execute explain fetch grant import insert listen lock merge move notify prepare reassign refresh reindex
release reset revoke rollback savepoint security select set start table truncate unlisten update vacuum values with
"""
_SHADOWED = 600


def run(name, suite, results, tests=()):
    """Leaves each test's output in `results`, and pg_regress's verdicts against upstream in `results`/summary."""
    installation, through = RUNS[name]
    with ExitStack() as stack:
        # The server reads and writes here too, and is another user if this is root.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pgmoor-regression-")))
        folder.chmod(0o755)
        work = shutil.copytree(suite, folder / "suite")
        (work / "results").mkdir()
        (work / "results").chmod(0o777)
        postgres = stack.enter_context(private_postgres(folder / "postgres", _SERVER))
        url = _create_database(postgres.url)
        if installation:
            moor = Moor(folder, url)
            stack.callback(moor.stop)
            _install(moor.url, folder, suite if installation == "forced" else None)
            url = moor.url if through else url
        summary = _pg_regress(postgres.binaries.folder, urlsplit(url), work, tests)
        shutil.rmtree(results, ignore_errors=True)
        results.mkdir(parents=True)
        for file in (work / "results").glob("*.out"):
            shutil.copy(file, results)
        for file in (*work.glob("regression.diffs"), *folder.glob("serve.log")):
            shutil.copy(file, results)
        (results / "summary").write_text(summary)


def _create_database(url):
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE regression TEMPLATE template0")
        for name, value in _DATABASE.items():
            admin.execute(f"ALTER DATABASE regression SET {name} = '{value}'")
    return urlsplit(url)._replace(path="regression").geturl()


def _install(url, folder, suite):
    """With `suite`, its statements all seem to concern pgmoor, through names that are off the search path."""
    file = write(folder / "lake/rows.parquet", {"lake_id": [1, 2]})
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("CREATE SCHEMA moored")
        db.execute(f"ATTACH TABLE moored.lake_rows {pg_literal(str(file))}")
        db.execute("CREATE PUBLIC ALIAS lake_alias FOR moored.lake_rows")
        if suite:
            tables = _commonest_tables(suite)
            for word in dict.fromkeys([*_FIRST_WORDS.split(), *tables]):
                db.execute(f"CREATE VIEW {identifier('moored', word)} AS TABLE moored.lake_rows")
            db.execute("CREATE ROLE moored_other")
            for word in tables[1:120:2]:  # looked up at every use, and found to be another role's
                db.execute(f"CREATE ALIAS {identifier(word)} FOR moored.lake_rows AS USER 'moored_other'")
        assert db.execute("SELECT sum(lake_id) FROM lake_alias").fetchone() == (3,)


def _commonest_tables(suite):
    text = "".join(file.read_text("latin-1") for file in sorted(suite.glob("sql/*.sql"))).lower()
    made = set(re.findall(r"create (?:\w+ )?(?:table|view) ([a-z_][a-z0-9_]*)", text))
    uses = Counter(name for name in re.findall(r"\b(?:from|join|into|update)\s+(\w+)", text) if name in made)
    # The suite lists these from every schema, in an order that a second view of the same name would leave open.
    return [name for name, _ in uses.most_common(_SHADOWED) if "_view" not in name]


def _pg_regress(bin_folder, url, work, tests):
    command = [
        bin_folder.parent / "lib/pgxs/src/test/regress/pg_regress",
        *("--use-existing", f"--bindir={bin_folder}", f"--dlpath={work}", "--max-connections=4"),
        *(f"--host={url.hostname}", f"--port={url.port}", f"--user={url.username}"),
        *(tests or ["--schedule=parallel_schedule"]),
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    environment["PGPASSWORD"] = url.password
    done = subprocess.run(command, cwd=work, env=environment, text=True, capture_output=True)
    if done.returncode not in (0, 1):  # 1 says that some output is not upstream's
        raise SystemExit(f"pg_regress failed:\n{done.stdout}{done.stderr}")
    return done.stdout
