import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.nodes import is_isolated, isolating


@pytest.mark.slow
@pytest.mark.timeout(420)
def test_the_cluster_in_a_namespace_of_its_own(tmp_path):
    if is_isolated():
        pytest.skip("the other tests run by themselves here")
    if not (prefix := isolating()):
        pytest.skip("needs a network namespace, with unshare and ip")
    folder = Path(__file__).parent
    command = [*prefix, sys.executable, "-m", "pytest", "-q", "--tb=short", f"--basetemp={tmp_path}/inner", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
