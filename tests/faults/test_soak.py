import pytest

from benchmarks.suites.soak import soak


@pytest.mark.slow
def test_a_short_soak(tmp_path):
    result = soak(tmp_path, seconds=8, connections=40)
    assert len({name for *_, name in result.faults}) == 14
    assert result.readers.right and result.acknowledged
    assert (result.readers.wrong, result.lost, result.balanced, result.dropped) == ([], 0, True, [])
    assert "Traceback" not in result.log, result.log
