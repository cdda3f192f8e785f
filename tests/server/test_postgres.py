import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import psycopg
import pytest
from support.running import alive, family, processes_in
from support.servers import wait_until, with_login

from pgmoor.errors import SqlError
from pgmoor.server import binaries
from pgmoor.server.postgres import private_postgres

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root needs another identity")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private") / "it's a folder"
    with private_postgres(folder) as postgres, psycopg.connect(postgres.url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 7 AS n")
    return folder


def one(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()


def fake_program(folder, name, script):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def fake_postgres(folder, major, initdb="exit 1"):
    fake_program(folder, "postgres", f"echo 'postgres (PostgreSQL) {major}.1'")
    fake_program(folder, "initdb", initdb)
    return folder


def test_only_the_password_admits_and_only_on_loopback(folder):
    with private_postgres(folder) as postgres:
        listeners = psutil.Process(postgres.process.pid).net_connections("all")
        assert [entry.laddr.ip for entry in listeners] == ["127.0.0.1"]
        assert one(postgres.url, "SELECT array_agg(DISTINCT auth_method) FROM pg_hba_file_rules") == (
            ["scram-sha-256"],
        )
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(with_login(postgres.url, "postgres", "wrong"))
    assert (folder / "password").stat().st_mode & 0o777 == 0o600
    assert processes_in(folder) == []


def test_text_sorts_by_code_point_and_folds_by_unicode(folder):
    with private_postgres(folder) as postgres:
        assert one(postgres.url, "SELECT 'Z' < 'a', upper('é'), length('é')") == (True, "É", 1)


def test_the_log_holds_no_statement(folder):
    with private_postgres(folder) as postgres, psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute("SET debug_print_rewritten = on")
        with pytest.raises(psycopg.DataError):
            connection.execute("SELECT 'hunter2'::text::int")
    assert not any(word in postgres.log.read_text() for word in ("hunter2", "QUERY"))


def test_nothing_survives_sigkill_and_the_data_does(folder):
    script = (
        "import sys, pathlib; from pgmoor.server.postgres import private_postgres\n"
        "with private_postgres(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as owner:
        owner.stdout.readline()
        started = family(owner.pid)
        owner.kill()
    assert len(started) > 3
    with private_postgres(folder) as postgres:  # at once, while the old one may still be stopping
        assert one(postgres.url, "SELECT n FROM kept") == (7,)
    wait_until(lambda: not alive(started))


def test_a_stale_pid_file_that_names_a_live_process(folder):
    with subprocess.Popen(["sleep", "60"]) as bystander:
        (folder / "data/postmaster.pid").write_text(f"{bystander.pid}\n{folder}/data\n0\n1\n\n\n\nready   \n")
        with private_postgres(folder) as postgres:
            assert one(postgres.url, "SELECT n FROM kept") == (7,)
        assert bystander.poll() is None
        bystander.kill()


def test_a_failed_start_gives_postgresqls_reason(folder):
    with pytest.raises(SqlError, match=r"(?s)did not start.*work_mem"), private_postgres(folder, {"work_mem": "lots"}):
        pass
    assert processes_in(folder) == []


def test_a_failed_initdb_leaves_no_half_cluster(tmp_path, monkeypatch):
    broken = fake_postgres(tmp_path / "bin", 16, 'mkdir "${1#--pgdata=}"; echo disk is full; exit 1')
    with monkeypatch.context() as patch:
        patch.setenv(binaries.OVERRIDE, str(broken))
        with pytest.raises(SqlError, match="disk is full"), private_postgres(tmp_path / "postgres"):
            pass
    with private_postgres(tmp_path / "postgres") as postgres:
        assert one(postgres.url, "SELECT 1") == (1,)
    assert not list(tmp_path.glob("postgres/draft-*"))


def test_data_of_another_major_version(folder, tmp_path, monkeypatch):
    major = int((folder / "data/PG_VERSION").read_text())
    monkeypatch.setenv(binaries.OVERRIDE, str(fake_postgres(tmp_path, 16 if major != 16 else 17)))
    with pytest.raises(SqlError, match=f"needs PostgreSQL {major}"), private_postgres(folder):
        pass


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.delenv(binaries.OVERRIDE, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setattr(binaries, "_cache", lambda: tmp_path / "cache")
    monkeypatch.setattr(binaries, "_LAYOUTS", [f"{tmp_path}/lib/*/bin"])
    monkeypatch.setitem(sys.modules, "rattler", None)
    return tmp_path


def test_discovery_takes_the_newest_supported_version_or_the_one_needed(bare_machine):
    fake_postgres(bare_machine / "path", 14)
    for major in 15, 19, 20:
        fake_postgres(bare_machine / f"lib/{major}/bin", major)
    assert binaries.find().major == 19
    assert binaries.find(15).folder == bare_machine / "lib/15/bin"


def test_without_postgresql_the_error_names_the_install_command(bare_machine):
    fake_program(bare_machine / "path", "dnf", "exit 1")
    fake_postgres(bare_machine / "cache/18/bin", 18)  # an interrupted download
    with pytest.raises(SqlError, match="sudo dnf install postgresql-server postgresql-contrib"):
        binaries.find()


@pytest.fixture
def no_namespaces(tmp_path, monkeypatch):
    monkeypatch.setenv(binaries.OVERRIDE, str(binaries.find().folder))
    fake_program(tmp_path / "path", "unshare", "exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path}/path:{os.environ['PATH']}")


@as_root
def test_root_without_user_namespaces_runs_it_as_nobody(no_namespaces):
    home = Path(tempfile.mkdtemp())
    try:
        for _ in range(2):
            with private_postgres(home / "postgres") as postgres:
                assert psutil.Process(postgres.process.pid).uids().real == pwd.getpwnam("nobody").pw_uid
                assert one(postgres.url, "SELECT 1") == (1,)
    finally:
        shutil.rmtree(home)


@as_root
def test_root_is_told_when_nobody_cannot_reach_the_folder(no_namespaces, tmp_path):
    tmp_path.chmod(0o700)
    with pytest.raises(SqlError, match="cannot reach"), private_postgres(tmp_path / "home/postgres"):
        pass
