"""This module is a writer's process, for one statement. `process` describes the conversation."""

import logging
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from itertools import chain
from typing import Any, BinaryIO, Final

import pyarrow as pa

from pgmoor.engine.channel import LENGTH_BYTES, frame
from pgmoor.engine.without_pandas import WithoutPandas
from pgmoor.errors import SqlError, SqlState
from pgmoor.export import columns, receiving
from pgmoor.export.destination import writing
from pgmoor.export.files import FileWriters
from pgmoor.export.job import ExportJob
from pgmoor.export.target import ExportTarget

log = logging.getLogger(__name__)

_GROUP_BYTES: Final = 32 << 20  # of rows in memory
_GROUP_ROWS: Final = 1 << 20
_SAMPLE_ROWS: Final = 100_000  # from which a numeric without a declared scale gets one
_TABLE_FORMATS: Final = ("iceberg", "delta")  # each has a module, and an extra with its libraries


def _open_target(job: ExportJob) -> ExportTarget:
    module = job.options.format if job.options.format in _TABLE_FORMATS else "plain"
    try:
        target: ExportTarget = import_module(f"pgmoor.export.{module}").open_target(job)
    except ModuleNotFoundError as error:
        message = f"writing the {module} format needs the Python package {(error.name or '').partition('.')[0]}"
        hint = f"Run pip install 'pgmoor[{module}]' where the server runs."
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint) from None
    return target


def _take(batches: Iterator[pa.Table], rows: int) -> list[pa.Table]:
    taken = []
    size = 0
    for batch in batches:
        taken.append(batch)
        rows -= batch.num_rows
        size += batch.nbytes
        if rows <= 0 or size >= _GROUP_BYTES:
            break
    return taken


class Conversation:
    def __init__(self, requests: BinaryIO, answers: BinaryIO) -> None:
        self.requests = requests
        self.answers = answers

    def receive(self) -> Any:
        size = int.from_bytes(self.requests.read(LENGTH_BYTES))
        data = self.requests.read(size)
        if not size or len(data) < size:
            raise EOFError
        return pickle.loads(data)

    def answer(self, answer: SqlError | str | None = None) -> None:
        with suppress(BrokenPipeError):
            self.answers.write(frame(answer))
            self.answers.flush()

    def run(self) -> None:
        job: ExportJob = self.receive()
        with writing(job.location):
            target = _open_target(job)
            target.schema_for([])  # refuses before the query runs
            self.answer(target.place)
            try:
                files = self._write(job, target)
                self.answer()
                self.receive()
                target.commit(files.schema, files.written)
            finally:
                target.discard()
        self.answer()

    def _write(self, job: ExportJob, target: ExportTarget) -> FileWriters:
        received = receiving.decode(iter(self.receive, None), job)
        sample = _take(received, _SAMPLE_ROWS)
        target.catch_up()
        schema = target.adopt(target.schema_for(sample))
        batches = (columns.convert(batch, job, schema) for batch in chain(sample, received))
        del sample
        files = FileWriters(job, target, schema)
        while group := _take(batches, _GROUP_ROWS):
            files.write(pa.concat_tables(group))
            del group
        files.finish()
        return files


def main() -> None:
    conversation = Conversation(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # what a library prints must not pass for an answer
    sys.meta_path.insert(0, WithoutPandas)
    try:
        conversation.run()
    except EOFError:
        pass
    except SqlError as error:
        conversation.answer(SqlError(*error.args))
    except MemoryError:
        conversation.answer(SqlError(SqlState.OUT_OF_MEMORY, "the writer ran out of memory", "Select shorter values."))
    except Exception:
        log.exception("a writer failed")
        hint = "The server's log has details."
        conversation.answer(SqlError(SqlState.INTERNAL_ERROR, "internal error in pgmoor's writer", hint))


if __name__ == "__main__":
    main()
    os._exit(0)  # the statement waits for this, and unloading the libraries is slow
