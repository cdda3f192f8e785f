"""A web server that sends no ETag is judged by Last-Modified, which counts whole seconds."""

from email.utils import formatdate
from types import SimpleNamespace

import pytest
from support.s3 import Server

from pgmoor.storage import remote
from pgmoor.storage.locations import parse
from pgmoor.storage.opening import store_for


class Site:
    """A file whose writes come at given times, on a clock that moves only by sleeping."""

    def __init__(self, writes):
        self.writes, self.now, self.gets = writes, min(writes), 0

    def sleep(self, seconds):
        self.now += seconds

    def answer(self, method, _target, headers, _body):
        self.gets += method == "GET"
        written = max(at for at in self.writes if at <= self.now)
        stamp = [("Last-Modified", formatdate(written, usegmt=True))]
        if "Range" in headers:
            return 206, [*stamp, ("Content-Range", "bytes 0-2/3")], self.writes[written]
        return 200, stamp, self.writes[written]


@pytest.mark.parametrize("later", [(0.9,), (1.1, 1.9)])
def test_a_file_written_twice_in_one_second_is_not_read_stale(monkeypatch, later):
    site = Site({1e9 + 0.1: b"old", **{1e9 + at: b"new" if at == later[-1] else b"mid" for at in later}})
    monkeypatch.setattr(remote, "time", SimpleNamespace(time=lambda: site.now, sleep=site.sleep), raising=False)
    with Server(site.answer) as web:
        store = store_for(parse(f"{web.endpoint}/file.csv", {}, True))

        def read():
            return store.read_range(store.require_head(""), 0, 3)

        read()
        site.sleep(60)
        assert read() == b"new"
        gets = site.gets
        assert (read(), site.gets) == (b"new", gets)
