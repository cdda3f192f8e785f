"""This module keeps native decoders out of the gateway's process, where a bad file could abort every session."""

import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import limits
from pgmoor.storage.remote import SCHEME
from pgmoor.storage.store import Store

T = TypeVar("T")
Runner = Callable[[bytes], bytes]  # has a worker `answer` a request, and blocks meanwhile

_STORE_DIGEST = re.compile(rf"{SCHEME}://([0-9a-f]{{32}})/".encode())
_runner: Runner | None = None
_memory_limit = 512 << 20


def isolated(function: Callable[..., T], *arguments: Any) -> T:
    """Call a module's function in an engine worker, or here in a process that has no engine. It blocks.

    The arguments, the result and any exception are pickled. Stores and their engine paths work there too.
    A cancelled statement and a worker's death are raised as SqlError.
    """
    if _runner is None:
        return function(*arguments)
    call = pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
    stores = []
    for digest in set(_STORE_DIGEST.findall(call)):
        with suppress(KeyError):  # text that only looks like an engine path
            stores.append(Store.opened(digest.decode()))
    result, failure = pickle.loads(_runner(pickle.dumps((stores, call), pickle.HIGHEST_PROTOCOL)))
    if failure:
        raise failure
    return cast(T, result)


def memory_limit() -> int:
    """Return the bytes that the running function may give to a DuckDB of its own."""
    return _memory_limit


def answer(request: bytes, granted_bytes: int | None) -> bytes:
    """Run, in a worker, a call that `isolated` has sent."""
    global _memory_limit
    _memory_limit = granted_bytes or _memory_limit
    _open_stores, call = pickle.loads(request)
    function, arguments = pickle.loads(call)
    try:
        return _bounded(pickle.dumps((function(*arguments), None), pickle.HIGHEST_PROTOCOL))
    except MemoryError:
        raise  # the pool may grant more
    except Exception as failure:
        return pickle.dumps((None, failure), pickle.HIGHEST_PROTOCOL)


def _bounded(reply: bytes) -> bytes:
    """A small file can repeat one long value many times, and the server's process has no memory limit."""
    if len(reply) > limits.MAX_ANSWER_BYTES:
        message = f"a file of an attached table decodes to more than {limits.MAX_ANSWER_BYTES >> 20} MB of metadata"
        raise SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, "Write its checkpoints or manifests in smaller parts.")
    return reply


@contextmanager
def running_by(runner: Runner) -> Iterator[None]:
    global _runner
    _runner = runner
    try:
        yield
    finally:
        _runner = None
