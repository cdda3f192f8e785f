"""Statements that do not concern pgmoor: `pgbench -S` through the gateway, through PgBouncer and direct."""

import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from benchmarks.bench import Bench
from benchmarks.report import table
from benchmarks.timing import Run, race
from pgmoor.server.postgres import free_port
from pgmoor.server.settings import LOOPBACK

CLIENTS = 8
SECONDS = 3  # of each run
TARGET = 0.75
# `pgbench -S` looks at no row. This script fails if a client gets any row but the one that it asked for.
CHECKED = r"""
\set aid random(1, 100000)
SELECT aid AS found FROM pgbench_accounts WHERE aid = :aid \gset
\if :found <> :aid
SELECT 1 / 0;
\endif
"""


def run(bench: Bench) -> Iterator[str]:
    script = bench.scratch / "checked.sql"
    script.write_text(CHECKED)
    gateway = make_conninfo(bench.url, port=conninfo_to_dict(bench.gateway.url)["port"])
    rows = []
    with _accounts(bench), _pgbouncer(bench) as pgbouncer:
        for mode in "simple", "prepared":
            with bench.measuring(f"pgbench -S, {mode}"):
                options = [f"--protocol={mode}", f"--client={CLIENTS}", "--jobs=2", "--no-vacuum"]
                _pgbench(bench, gateway, *options, f"--file={script}", "--transactions=500")
                contenders = (partial(_select_only, bench, url, options) for url in (gateway, pgbouncer, bench.url))
                ours, theirs, direct = race(bench.options.runs, *contenders, check=lambda *_: None)
                rows.append([mode, *(f"{1 / each:,.0f}" for each in (ours, theirs, direct)), f"{theirs / ours:.2f}"])
                bench.goal(f"`pgbench -S`, {CLIENTS} clients, {mode}", theirs / ours, TARGET, "x PgBouncer's rate")
    yield table(["Protocol", "Gateway, per s", "PgBouncer, per s", "Direct, per s", "x PgBouncer's rate"], rows)


def _select_only(bench: Bench, url: str, options: list[str]) -> Run[None]:
    """The time is that from one transaction's end to the next's."""
    report = _pgbench(bench, url, *options, "--select-only", f"--time={SECONDS}")
    return Run(None, 1 / float(re.findall(r"^tps = (\S+)", report, re.MULTILINE)[0]))


def _pgbench(bench: Bench, url: str, *arguments: str) -> str:
    """It fails if any statement does."""
    command = [str(bench.postgres.binaries.folder / "pgbench"), *arguments, url]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=bench.options.timeout).stdout


@contextmanager
def _accounts(bench: Bench) -> Iterator[None]:
    _pgbench(bench, bench.url, "--initialize")
    try:
        yield
    finally:
        _pgbench(bench, bench.url, "--initialize", "--init-steps=d")


@contextmanager
def _pgbouncer(bench: Bench) -> Iterator[str]:
    """In session mode, which is how the gateway works too."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        raise SystemExit("the relay suite needs PgBouncer: install it, as with `apt-get install pgbouncer`")
    login, port = conninfo_to_dict(bench.login_url), free_port()
    users, settings = bench.scratch / "pgbouncer.users", bench.scratch / "pgbouncer.ini"
    users.write_text(f'"{login["user"]}" "{login["password"]}"\n')
    settings.write_text(
        f"[databases]\n* = host={login['host']} port={login['port']}\n"
        f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {users}\npool_mode = session\n"
    )
    account = ["--user=nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
    with subprocess.Popen([program, "--quiet", *account, settings]) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection((LOOPBACK, port)):
                    break
                time.sleep(0.02)
            yield make_conninfo(bench.url, port=port)
        finally:
            process.terminate()
