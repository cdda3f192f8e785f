"""Where two runs differ, and whether exceptions.toml gives the cause."""

import re
import subprocess
import tomllib
from pathlib import Path
from typing import NamedTuple


class Difference(NamedTuple):
    test: str
    lines: str  # one hunk of a diff: lines that begin with a space, - or +


def exceptions():
    return tomllib.loads(Path(__file__).with_name("exceptions.toml").read_text()).get("exception", [])


def between(first, second):
    for name in sorted({file.name for folder in (first, second) for file in folder.glob("*.out")}):
        diff = subprocess.run(["diff", "-aN", "-U2", first / name, second / name], capture_output=True)
        assert diff.returncode in (0, 1), diff.stderr
        for hunk in re.split(r"(?m)^@@ .*\n", diff.stdout.decode(errors="replace"))[1:]:
            yield Difference(name.removesuffix(".out"), hunk)


def cause(difference, mode, listed):
    """The name of the exception that accounts for all of it, if one does."""
    lines = difference.lines.splitlines()
    sides = ["\n".join(line[1:] for line in lines if line[:1] in (" ", sign)) for sign in "-+"]
    for each in listed:
        if mode in each["modes"] and difference.test == each["test"]:
            around, through = (_without(each["ignore"], side) for side in sides)
            if around == through:
                return each["name"]
    return None


def _without(pattern, text):
    """Also without psql's alignment, which follows the widest value."""
    return re.sub(r"(?m)^[-+]+$|\+(?=\||$)", " ", re.sub(pattern, "", text, flags=re.VERBOSE | re.MULTILINE)).split()
