"""Ways to break things: a store that misbehaves, damaged files, killed processes."""

import threading
from contextlib import contextmanager, suppress

import psutil

from support.s3 import Handler, Server


class _Cutting(Handler):
    def respond(self):
        store = self.server.store
        if self.command != "GET" or store.mode not in ("cut", "shorten") or not store.spend(self.headers):
            return super().respond()
        status, headers, content = store.s3.forward(self.command, self.path, self.headers, b"")
        half = content[: len(content) // 2]
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(half if store.mode == "shorten" else content))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(half)

    do_GET = do_HEAD = respond


class FaultyStore(Server):
    """The objects of an `S3`, behind an endpoint of its own."""

    def __init__(self, s3):
        super().__init__(self._answer)
        self.RequestHandlerClass, self.store, self.s3 = _Cutting, self, s3
        self.connection = s3.connection_with(endpoint_url=self.endpoint)
        self.mode = None
        self.struck = 0  # requests that have met the current fault
        self._most, self._only_data = 0, False
        self._sound = threading.Event()

    @contextmanager
    def failing(self, mode, most=float("inf"), only_data=False):
        """The modes are stall, throttle, cut (in mid-body) and shorten (with a length to match)."""
        self._sound = threading.Event()
        self.struck, self._most, self._only_data, self.mode = 0, most, only_data, mode
        try:
            yield
        finally:
            self.mode = None
            self._sound.set()

    def spend(self, headers):
        if self._only_data and "Range" not in headers:
            return False
        self.struck += 1
        return self.struck <= self._most

    def _answer(self, method, target, headers, body):
        if self.mode == "stall" and self.spend(headers):
            self._sound.wait()
        if self.mode == "throttle" and self.spend(headers):
            return 503, [], b"<Error><Code>SlowDown</Code></Error>"
        return self.s3.forward(method, target, headers, body)


def damage(folder, how, random):
    """Either flip a bit in every 4 KB of each file, or truncate each. Says how many there were."""
    count = 0
    for path in sorted(folder.rglob("*")):
        with suppress(FileNotFoundError, IsADirectoryError), open(path, "r+b") as file:
            data = bytearray(file.read())
            count += 1
            if how == "truncate":
                file.truncate(random.randrange(len(data) or 1))
                continue
            for start in range(0, len(data), 4096):
                data[random.randrange(start, min(start + 4096, len(data)))] ^= 1 << random.randrange(8)
            file.seek(0)
            file.write(data)
    return count


def children(pid, module):
    """Those of a pgmoor server that run this module."""
    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.Error):
            if module in child.cmdline():
                found.append(child)
    return found


def workers(pid):
    return children(pid, "pgmoor.engine.worker")


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
