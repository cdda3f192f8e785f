"""The peer: DuckDB with postgres_scanner, in its own environment and process, since pgmoor uses a later DuckDB."""

import json
import subprocess
import sys
import venv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.cache import cached
from benchmarks.timing import Run

VERSION = "1.5.5"
_EXTENSIONS = ["postgres-scanner", "tpch", "tpcds"]  # the last two for their query texts


class Peer:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self.pid = process.pid

    def run(self, sql: str) -> Run[list[list[Any]]]:
        """Timed inside the peer's process, so that the pipe costs it nothing."""
        return self._ask(sql)

    def crowd(self, queries: list[str], clients: int) -> Run[list[Run[int]]]:
        """Threads with a cursor each work through the queries. Gives each query's row count and time."""
        outcomes, seconds = self._ask({"queries": queries, "clients": clients})
        return Run([Run(*outcome) for outcome in outcomes], seconds)

    def _ask(self, request: object) -> Run[Any]:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise RuntimeError("the peer ended: its error is above")
        return Run(*json.loads(reply))

    def queries(self, benchmark: str) -> dict[int, str]:
        """The texts of "tpch" or "tpcds", by number."""
        rows = self.run(f"SELECT query_nr, query FROM {benchmark}_queries() ORDER BY 1").result
        return {number: text.strip().removesuffix(";") for number, text in rows}


@contextmanager
def running_peer(extensions: Sequence[str] = _EXTENSIONS) -> Iterator[Peer]:
    python = cached("-".join(["peer", VERSION, *extensions]), partial(_install, extensions)) / "bin" / "python"
    command = [str(python), "-I", str(Path(__file__).with_name("peer_process.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Peer(process)
        finally:
            process.kill()


def _install(extensions: Sequence[str], folder: Path) -> None:
    venv.create(folder, with_pip=True, symlinks=True)
    packages = [f"{name}=={VERSION}" for name in ["duckdb", *(f"duckdb-extension-{each}" for each in extensions)]]
    pip = [str(folder / "bin" / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, *packages], check=True, stdout=sys.stderr)
