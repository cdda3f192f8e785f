"""A worker holds on to the seeds that it has loaded, so that the next query need not unpack them again.

A seed never changes, and its name is never used again. Only a job that has been given the seed names its table, so
this changes nothing about who may read it. The tables count against DuckDB's memory limit, and can spill.
"""

import time
from dataclasses import dataclass

from duckdb import DuckDBPyConnection as Connection

from pgmoor.sql.quoting import identifier

_HELD_SECONDS = 30  # by then a seed that is in use has become a copy
_SHARE = 8  # of the memory limit
_UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}


@dataclass
class _Held:
    size: int  # in bytes
    used: float
    reader: object  # the connection of the last job that read it


_held: dict[str, _Held] = {}  # by name, from the one that was used first; a worker has one database


def reuse(connection: Connection, name: str) -> bool:
    """Say whether the seed is held. If so, it stays at least until this connection's job has ended."""
    if held := _held.pop(name, None):
        hold(connection, name, held.size)
    return bool(held)


def hold(connection: Connection, name: str, size: int) -> None:
    _held[name] = _Held(size, time.monotonic(), connection)


def make_room(connection: Connection, size: int) -> bool:
    """Drop other jobs' seeds until so many bytes fit, unless they never would."""
    ((limit,),) = connection.execute("SELECT current_setting('memory_limit')").fetchall()
    number, _, unit = limit.partition(" ")
    room = float(number) * _UNITS.get(unit, 1) / _SHARE - size
    if room < sum(held.size for held in _held.values() if held.reader is connection):
        return False
    for name in [name for name, held in _held.items() if held.reader is not connection]:
        if room < sum(held.size for held in _held.values()):
            _drop(connection, name)
    return True


def release(connection: Connection, seconds: float = _HELD_SECONDS) -> None:
    """Drop the tables that no job has read for so long."""
    before = time.monotonic() - seconds
    for name in [name for name, held in _held.items() if held.used <= before and held.reader is not connection]:
        _drop(connection, name)


def _drop(connection: Connection, name: str) -> None:
    del _held[name]
    connection.execute(f"DROP TABLE {identifier(name)}")
