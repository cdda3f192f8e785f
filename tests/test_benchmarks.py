from datetime import date
from decimal import Decimal
from xml.etree import ElementTree

import pytest

from benchmarks import answers, page, shop
from benchmarks.bench import Goal
from benchmarks.page import Section


def test_publishing_a_suite_keeps_the_others(tmp_path):
    def publish(name, figure, at_most=False, setting="Linux."):
        goal = Goal(f"{name} work", figure, 3, "s" if at_most else "x the peer", at_most)
        speedups = {f"{name}, warm": {"Q1": figure}}
        page.publish(name, Section(setting, [f"{name} took {figure}"], [goal], speedups), tmp_path)

    publish("scan", 2.5, at_most=True, setting="Darwin.")
    publish("tpch", 4.0)
    publish("tpch", 2.0)
    text = (tmp_path / "performance.md").read_text()
    assert "| [tpch work](#tpch) | at least 3x the peer | 2.00x | **no** |\n" in text
    assert "| [scan work](#scan) | at most 3 s | 2.50 s | yes |\n" in text
    assert text.endswith("## tpch\n\ntpch took 2.0\n\n## scan\n\nscan took 2.5\n\nMeasured on Darwin.\n")
    labels = set(ElementTree.parse(tmp_path / "performance.svg").getroot().itertext())
    assert {"tpch, warm: 2.0x", "scan, warm: 2.5x"} <= labels


@pytest.mark.parametrize("wrong", [["1.01", 0.5, "1995-01-01"], ["1.00", 0.500001, "1995-01-01"], ["1.00", 0.5, None]])
def test_only_the_peers_floats_may_differ_and_only_slightly(wrong):
    rows = [(Decimal("1.00"), Decimal("0.5"), date(1995, 1, 1))]
    answers.check_numerically(rows, [["1.00", 0.5 + 1e-13, "1995-01-01"]])
    with pytest.raises(answers.WrongAnswer):
        answers.check_numerically(rows, [wrong])


@pytest.mark.parametrize("path", shop.query_files(), ids=lambda path: path.name)
def test_each_shop_query_has_a_name_of_its_own_and_no_spelling_is_astray(path):
    lines = [line for line in path.read_text().splitlines() if line.strip() and not line.startswith("--")]
    assert len(shop.queries(path)) == len(lines)
    assert shop.duckdb_queries(path).keys() == shop.queries(path).keys()
