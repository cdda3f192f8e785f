"""Running pgmoor as a user does, and seeing what it leaves behind."""

import subprocess
import sys
from contextlib import suppress

import psutil

PGMOOR = [sys.executable, "-m", "pgmoor"]


def pgmoor(*arguments, status=0, input="", **options):
    done = subprocess.run([*PGMOOR, *map(str, arguments)], capture_output=True, text=True, input=input, **options)
    assert done.returncode == status, done.stderr
    return done


def processes_in(folder):
    """Live processes that name the folder in their command line or work inside it."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if any(str(folder) in text for text in [process.cwd(), *process.cmdline()]):
                found.append(process)
    return found


def family(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
