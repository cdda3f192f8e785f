import os
import pty
import select
import subprocess
import time

import pytest
from support.running import PGMOOR, pgmoor

from pgmoor.cli.shell import is_complete


class Terminal:
    def __init__(self, command):
        self.master, slave = pty.openpty()
        environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.process = subprocess.Popen(command, env=environment, preexec_fn=lambda: os.login_tty(slave))
        os.close(slave)
        self.unread = b""

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, *texts):
        deadline = time.monotonic() + 30
        for text in map(str.encode, texts):
            while text not in self.unread:
                assert time.monotonic() < deadline, self.unread
                if select.select([self.master], [], [], 0.1)[0]:
                    self.unread += os.read(self.master, 65536)
            self.unread = self.unread.partition(text)[2]


@pytest.fixture
def terminal(plain_url, tmp_path):
    terminal = Terminal([*PGMOOR, "shell", "--url", plain_url, "--home", tmp_path])
    yield terminal
    terminal.process.kill()
    terminal.process.wait()
    os.close(terminal.master)


def test_a_sitting(terminal, tmp_path):
    terminal.expect("pgmoor>")
    terminal.type("CREATE TEMP TABLE harbour_master AS\rSELECT 6 * 7 AS answer;\r")
    terminal.expect("SELECT 1", "Time:", "pgmoor>")
    terminal.type("SELECT * FROM harbour_m\t")
    terminal.expect("aster")
    terminal.type(";\r")
    terminal.expect("42", "(1 row)", "pgmoor>")
    terminal.type("\\d harbour_master\r")
    terminal.expect("integer", "pgmoor>")
    terminal.type("SELECT pg_sleep(60);\r")
    terminal.expect("Running for")
    terminal.type("\x03")
    terminal.expect("Canceled.", "pgmoor>")
    terminal.type("BEGIN; ALTER ROLE absent PASSWORD 'hunter2';\r")
    terminal.expect("42704", "pgmoor!>")
    terminal.type("ROLLBACK; SELECT pg_terminate_backend(pg_backend_pid());\r")
    terminal.expect("Connecting again", "pgmoor>")
    terminal.type("\x04")
    assert terminal.process.wait() == 0
    history = tmp_path / "history"
    assert "harbour_master" in history.read_text() and "hunter2" not in history.read_text()
    assert history.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("text", ["", "SELECT 1;", "SELECT 1; -- done", "\\d", "quit"])
def test_enter_runs(text):
    assert is_complete(text)


@pytest.mark.parametrize("text", ["SELECT 1", "SELECT ';", "DO $$ x;", "SELECT (1;", "SELECT 1; /* ;", "SELECT 1 -- ;"])
def test_enter_continues(text):
    assert not is_complete(text)


def test_without_a_terminal_it_runs_its_input(plain_url):
    assert pgmoor("shell", "--url", plain_url, "--format", "csv", input="SELECT 1 AS n").stdout == "n\n1\n"
