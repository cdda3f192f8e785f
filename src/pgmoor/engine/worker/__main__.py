"""A worker runs as `python -m pgmoor.engine.worker SOCKET_FD SPILL_FOLDER MEMORY_LIMIT CACHE_FOLDER CACHE_BYTES`."""

import contextlib
import os
import pickle
import queue
import shutil
import socket
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from pgmoor.engine.channel import LENGTH_BYTES, End, frame
from pgmoor.engine.errors import SPOILERS, convert
from pgmoor.engine.jobs import DecodeRequest, Job, Summary
from pgmoor.engine.without_pandas import WithoutPandas
from pgmoor.engine.worker.replaced import run_checked
from pgmoor.lake import isolation
from pgmoor.storage import cache

if TYPE_CHECKING:
    from pgmoor.engine.worker.database import DuckDatabase

_INTERRUPT_SECONDS = 0.005
_REST_SECONDS = 300


class _Worker:
    def __init__(self, channel: socket.socket, database: "DuckDatabase", spill: Path) -> None:
        self.channel = channel
        self.database = database
        self.spill = spill
        self.jobs: queue.SimpleQueue[tuple[Job | DecodeRequest, threading.Event]] = queue.SimpleQueue()

    def listen(self) -> None:
        """Runs in a thread, so that an interrupt or the pool's death is seen in mid-query."""
        done = threading.Event()
        try:
            with contextlib.suppress(OSError, EOFError), self.channel.makefile("rb") as reader:
                while header := reader.read(LENGTH_BYTES):
                    if job := pickle.loads(reader.read(int.from_bytes(header))):
                        done = threading.Event()
                        self.jobs.put((job, done))
                        continue
                    # Repeated, since DuckDB forgets an interrupt that lands between two statements.
                    while not done.is_set():
                        self.database.interrupt()
                        done.wait(_INTERRUPT_SECONDS)
        finally:
            shutil.rmtree(self.spill, ignore_errors=True)
            os._exit(0)

    def serve(self) -> None:
        while True:
            try:
                job, done = self.jobs.get(timeout=_REST_SECONDS)
            except queue.Empty:
                self.database.rest()
                continue
            try:
                end = End(self.run(job))
            except Exception as failure:
                error = convert(failure)
                end = End(error, error.sqlstate not in SPOILERS)
            done.set()
            self.channel.sendall(frame(end))
            if end.reusable:
                self.database.reset()

    def run(self, job: Job | DecodeRequest) -> Summary:
        if isinstance(job, DecodeRequest):
            return Summary(0, answer=isolation.answer(job.request, job.memory_limit))
        return run_checked(self.database.run, job, lambda rows: self.channel.sendall(frame(rows)))


def main(descriptor: str, spill: str, memory_limit: str, cache_folder: str, cache_bytes: str) -> None:
    cache.configure(cache_folder, int(cache_bytes))
    sys.meta_path.insert(0, WithoutPandas)
    from pgmoor.engine.worker.database import DuckDatabase

    if sys.platform == "linux":  # when the machine runs out of memory, lose a query and not PostgreSQL
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    worker = _Worker(socket.socket(fileno=int(descriptor)), DuckDatabase(Path(spill), int(memory_limit)), Path(spill))
    listener = threading.Thread(target=worker.listen, daemon=True)
    listener.start()
    with contextlib.suppress(ConnectionError):
        worker.serve()
    listener.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
