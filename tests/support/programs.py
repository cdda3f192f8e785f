"""Other people's programs, which .ci/run installs. A test that lacks one is skipped."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

VENV = Path(sys.prefix)


def installed(path):
    if not Path(path).exists():
        pytest.skip(f"{path} is missing: .ci/run installs it")
    return path


def program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or installed(f"/usr/bin/{name}")


def output(*command, env=None, input=b"", **options):
    """What a program that must succeed prints."""
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    done = subprocess.run(list(map(str, command)), capture_output=True, input=input, env=environment, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout
