"""Requests to the store for tables that nobody reads. Each is a folder on an S3 mock on loopback, and has been
attached and then left alone. It runs only when named, and `--scale 10` takes ten times the tables."""

import io
import re
import time
from collections.abc import Iterator
from email.message import Message
from urllib.parse import parse_qs, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import answers
from benchmarks.bench import Bench
from benchmarks.guest_rig import connect, guest
from benchmarks.report import table

TABLES = 1000
IDLE_SECONDS, WATCHED_SECONDS = 600, 60
_FILE = "rows.parquet"


class _Store:
    """Every folder holds the same file. moto lists too slowly for this many."""

    def __init__(self) -> None:
        self.requests: list[float] = []  # when each came
        pq.write_table(pa.table({"id": [1]}), buffer := io.BytesIO())
        self._file = buffer.getvalue()

    def answer(self, _: str, target: str, headers: Message, __: bytes) -> tuple[int, list[tuple[str, str]], bytes]:
        self.requests.append(time.monotonic())
        url, size = urlsplit(target), len(self._file)
        if "list-type" in (query := parse_qs(url.query)):
            prefix = query.get("prefix", [""])[0]
            entry = (
                f"<Contents><Key>{prefix}{_FILE}</Key><Size>{size}</Size><ETag>e</ETag>"
                "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            )
            listed = entry if re.fullmatch(r"t\d+/", prefix) else ""
            return 200, [], f"<ListBucketResult>{listed}</ListBucketResult>".encode()
        if not url.path.endswith(_FILE):
            return 404, [], b""
        identity = [("ETag", "e"), ("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")]
        if "Range" not in headers:
            return 200, identity, self._file
        first, last = map(int, headers["Range"].removeprefix("bytes=").split("-"))
        part = self._file[first : last + 1]
        return 206, [*identity, ("Content-Range", f"bytes {first}-{first + len(part) - 1}/{size}")], part


def run(bench: Bench) -> Iterator[str]:
    from support.s3 import Server

    store, count = _Store(), round(TABLES * bench.options.scale)
    with Server(store.answer) as server, guest(bench) as rig, connect(rig.moor.url) as moored:
        keys = f"ENDPOINT_URL = '{server.endpoint}' REGION = 'us-east-1' ACCESS_KEY_ID = 'id' SECRET_ACCESS_KEY = 'key'"
        for number in range(count):
            moored.execute(f"ATTACH TABLE t{number} 's3://lake/t{number}/' CONNECTION = ({keys}) FORMAT = parquet")
        answers.require("a table's rows", moored.execute("SELECT id FROM t0").fetchall(), [(1,)])
        left = time.monotonic()
        time.sleep(IDLE_SECONDS + WATCHED_SECONDS)
        ages = [at - left for at in store.requests if at > left]
        answers.require("an idle table's rows", moored.execute(f"SELECT id FROM t{count - 1}").fetchall(), [(1,)])
    late = sum(age > IDLE_SECONDS for age in ages)
    bench.goal(f"Requests for {count:,} tables that nobody has read for ten minutes", late, 0, "requests", at_most=True)
    line = [f"{count:,}", f"{len(ages) - late:,}", f"{max(ages, default=0):.0f}", f"{late:,}"]
    yield table(["Tables", "Requests in the first ten minutes", "The last, after s", "In the next minute"], [line])
