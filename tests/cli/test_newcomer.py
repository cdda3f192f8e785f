"""The first minutes with pgmoor: the demo, an install outside the checkout, an ordinary user."""

import os
import pwd
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT
from support.running import pgmoor, processes_in

from pgmoor.cli.arguments import parser

JOIN = "SELECT name, sum(amount) AS total FROM sale JOIN shop ON shop.id = sale.shop GROUP BY name ORDER BY name"
SETUP = """ATTACH TABLE sale '{}';
CREATE TABLE shop (id int PRIMARY KEY, name text); INSERT INTO shop VALUES (1, 'north'), (2, 'south');"""
LIBRARY = """import sys, pgmoor
with pgmoor.connect("home") as db:
    print(db.sql(sys.argv[1]).arrow().to_pydict())"""
LIBRARIES = sysconfig.get_path("purelib")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_join(folder, command, python, **options):
    sales = folder / "sale.parquet"
    pq.write_table(pa.table({"shop": pa.array([1, 2, 1], "int32"), "amount": pa.array([10, 20, 5], "int32")}), sales)
    sales.chmod(0o644)
    printed = run(
        *command, "sql", "--home", "home", "--format", "csv", SETUP.format(sales) + JOIN, cwd=folder, **options
    )
    assert printed == "name,total\nnorth,15\nsouth,20\n"
    assert (
        run(*python, "-c", LIBRARY, JOIN, cwd=folder, **options) == "{'name': ['north', 'south'], 'total': [15, 20]}\n"
    )
    assert processes_in(folder / "home") == []


def test_demo_gives_one_answer_at_both_levels_and_cleans_up(tmp_path):
    shown = pgmoor("demo", env=os.environ | {"TMPDIR": str(tmp_path)}).stdout
    for expected in "Custom Scan", "READ_PARQUET", "POSTGRES_SCAN", "Pushdown: full", "Pushdown: table-scan":
        assert expected in shown
    full, scan = re.findall(r"^ name +\| orders.*?\(4 rows\)", shown, re.MULTILINE | re.DOTALL)
    assert full == scan
    assert re.search(r"Toronto.*2731571.*Toronto.*2371571.*\btown +\| population", shown, re.DOTALL)
    assert list(tmp_path.iterdir()) == processes_in(tmp_path) == []


def test_demo_runs_again_in_a_home(moor):
    assert pgmoor("demo", "--home", moor.home).stdout.count("(4 rows)") >= 2
    assert pgmoor("demo", "--home", moor.home).stdout.count("(4 rows)") >= 2


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(tmp_path, source):
    project = tmp_path / "project"
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(ROOT / name, project)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, project)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for step in ["init"], ["add", "."], ["commit", "--message=Snapshot"]:
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *step, cwd=project)
        requirement = f"git+{project.as_uri()}"

    # The new environment borrows this one's dependencies, so nothing is downloaded.
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    (next(venv.glob("lib/*/site-packages")) / "dependencies.pth").write_text(LIBRARIES)
    python = venv / "bin/python"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    run(python, "-m", "pip", "install", *offline, requirement)
    shutil.rmtree(project)

    assert run(python, "-c", "import pgmoor; print(pgmoor.__file__)", cwd=tmp_path).startswith(str(venv))
    check_join(tmp_path, [venv / "bin/pgmoor"], [python])


@pytest.mark.skipif(os.geteuid() != 0, reason="every other test already runs as an ordinary user")
def test_as_an_ordinary_user():
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        environment = os.environ | {"HOME": folder, "PYTHONPATH": f"{ROOT / 'src'}:{LIBRARIES}"}
        user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": [], "env": environment}
        # An interpreter under /root is out of this user's reach; the system's may do instead.
        for python in sys.executable, f"/usr/bin/python3.{sys.version_info.minor}":
            probe = ["sh", "-c", '"$0" -c "import pgmoor, psycopg"', python]
            if subprocess.run(probe, cwd=folder, capture_output=True, **user).returncode == 0:
                break
        else:
            pytest.skip("an ordinary user cannot read this checkout or its Python")
        check_join(Path(folder), [python, "-m", "pgmoor"], [python], **user)


def test_every_command_and_flag_is_documented():
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("usage", "operating"))
    for name, command in parser()._subparsers._group_actions[0].choices.items():
        assert f"pgmoor {name}" in manual
        assert [flag for flag in re.findall(r"--[a-z-]+", command.format_usage()) if flag not in manual] == []
