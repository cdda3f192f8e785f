"""Check that the generator finds each of DuckDB's wrong optimizers, when pgmoor's defence against it is taken away."""

import argparse
import os
import re
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from support.generator.rounds import Tally
from support.generator.running import play, servers

# Python for the gateway and its workers to run as they start. Patching a name that has gone is an error.
_ALLOW = "patch('pgmoor.engine.worker.optimizers.VETTED', optimizers.VETTED | {{'{}'}}).start()"
FAULTS = {
    "top_n_window_elimination": (
        _ALLOW.format("top_n_window_elimination"),
        "patch('pgmoor.translate.relations.as_distinct_on', lambda *_: None).start()",  # these two do its work
        "patch('pgmoor.translate.relations.first_rows', lambda *_: None).start()",
    ),
    "common_subplan": (_ALLOW.format("common_subplan"),),
    "statistics_propagation": ("patch('pgmoor.translate.relations.is_miscounted', lambda *_: False).start()",),
}
_RACES = ("top_n_window_elimination",)  # wrong only if threads share a table, which takes a large one
_IMPORTS = ("from unittest.mock import patch", "from pgmoor.engine.worker import optimizers")


@contextmanager
def _faulty_servers(name):
    with tempfile.TemporaryDirectory() as folder:
        code = "\n".join((*_IMPORTS, *FAULTS[name]))
        Path(folder, "sitecustomize.py").write_text(code)
        path = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
        with mock.patch.dict(os.environ, PYTHONPATH=path), servers() as (moor, files):
            assert "sitecustomize" not in moor.log.read_text(), moor.log.read_text()
            yield moor, files


def _find(name, seeds):
    """The first difference that only the fault makes, and the number of queries up to the end of its seed."""
    tally = Tally()
    size = "large" if name in _RACES else "medium"
    with servers() as sound, _faulty_servers(name) as faulty:
        for seed in seeds:
            differences = play(*faulty, seed, tally, size)
            print(f"{name}: {len(differences)} differences in seed {seed}", flush=True)
            for difference in differences:
                if found := re.match(r".* query (\d+), (cold|cached)", difference):
                    number = int(found[1])
                    if not play(*sound, seed, Tally(), size, [number]):
                        return difference, tally.counts["queries"]
                print(f"{difference}\n{name}: that one is not shown to be its doing", flush=True)
    return None, tally.counts["queries"]


def main():
    parser = argparse.ArgumentParser(prog="python -m support.generator.sensitivity", description=__doc__)
    parser.add_argument("--optimizer", action="append", choices=FAULTS, help="repeatable (default: each in turn)")
    parser.add_argument("--seeds", type=int, default=40, help="give up after so many (default: 40)")
    options = parser.parse_args()
    status = 0
    for name in options.optimizer or FAULTS:
        difference, queries = _find(name, range(1, options.seeds + 1))
        if difference:
            print(f"{difference}\n{name}: found within {queries} queries\n", flush=True)
        else:
            print(f"{name}: NOT FOUND in {queries} queries\n", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
