"""Databend's tables on the S3 server, and their rows in a form that compares."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

from support import ROOT
from support.servers import fresh_name

FIXTURES = {path.parent.name: path for path in sorted((ROOT / "tests" / "fuse").rglob("expected.json"))}
EXPECTED = {name: json.loads(path.read_text()) for name, path in FIXTURES.items()}


class Source:
    def __init__(self, s3, name):
        self.s3, self.expected = s3, EXPECTED[name]
        self.prefix = fresh_name("commands")
        s3.upload(FIXTURES[name].parent / "bucket", self.prefix)
        self.folder = f"{self.prefix}/{self.expected['table_path']}"
        self.url = s3.url(self.folder + "/")
        self.clause = f"'{self.url}' CONNECTION = ({s3.connection})"
        self.steps = [step for step in self.expected.get("steps", []) if step["hint_file"]]
        self.snapshots = self.expected["fuse_snapshot"]

    def go_to(self, step):
        """Publishes the hint that Databend wrote at that step."""
        suffix = "_v2" if step["hint_file"].startswith("{") else ""
        self.s3.put(f"{self.folder}/last_snapshot_location_hint{suffix}", step["hint_file"].encode())


def plain(value):
    match value:
        case bytes():
            return value.hex()
        case Decimal():
            return format(value, "f")
        case datetime():
            return (value.astimezone(UTC) if value.tzinfo else value).strftime("%Y-%m-%d %H:%M:%S.%f")
        case dict():  # a tuple
            return list(value.values())
        case date():
            return value.isoformat()
    return value


def bag(rows):
    return sorted([str(plain(value)) for value in row] for row in rows)


def result(cursor):
    return [column.name for column in cursor.description], bag(cursor.fetchall())


def answer(expected):
    return expected["columns"], bag(expected["rows"])
