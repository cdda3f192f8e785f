"""Differences that PostgreSQL leaves open, but of which it cannot be asked."""

import tomllib
from pathlib import Path


def listed():
    return tomllib.loads(Path(__file__).with_name("explained.toml").read_text()).get("difference", [])


def reason(outcome, entries):
    """An entry excuses only its own queries, and only while they end as it says."""
    sql = " ".join(outcome.sql.split())
    ends = outcome.expected.sqlstate or "rows", outcome.got.sqlstate or "rows"
    for entry in entries:
        if entry["test"] == outcome.test and (entry["postgresql"], entry["pgmoor"]) == ends and sql in entry["queries"]:
            return entry["reason"]
    return None
