"""An exception excuses only what it names."""

from support import ROOT

from regression import differences

ROW = "{} pgmoor | {{host=127.0.0.1,port={},dbname={}}}\n"


def cause(test, port, database):
    lines = ROW.format("-", 4000, "pgmoor") + ROW.format("+", port, database)
    return differences.cause(differences.Difference(test, lines), "plain", differences.exceptions())


def test_only_the_listed_part_may_differ():
    assert cause("foreign_data", 51000, "pgmoor")
    assert not cause("foreign_data", 51000, "other")
    assert not cause("select", 51000, "pgmoor")


def test_the_manual_gives_each_cause():
    page = (ROOT / "docs/compatibility.md").read_text()
    assert all(f"| {each['name']} |" in page for each in differences.exceptions())
