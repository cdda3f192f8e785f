"""A worker keeps plans, so that a repeated job is not parsed, bound and optimized again. It keeps no rows.

DuckDB folds its tables' statistics into a plan, so only a job that reads nothing but cached tables may reuse one. Such
a table never changes, and its name is never used again. A plan has a connection of its own, with the macros it calls.
"""

import hashlib
import os
import re
from collections import OrderedDict
from dataclasses import dataclass
from functools import lru_cache

import duckdb
from cachetools import LRUCache

from pgmoor.engine.jobs import Job

FEW_ROWS = 8192  # a prepared plan's result is held whole, so a larger one is streamed instead
MAX_PLANS = 128
_MAX_BYTES = 512 << 20
_SHARE = 8  # plans may hold an eighth of the job's memory, and one plan a quarter of that
_MAX_SQL = 256 << 10
_MAX_SEEN = 4096
_BYTES_PER_CHARACTER = 256  # of SQL, for the plan itself, which DuckDB does not count

_ALIAS = re.compile(r"""(?P<quote>"|\b)c(?P<id>\d+)(?:_shown)?\b(?P=quote)|'[^']*'|"[^"]*["]""")
# A plan holds on to the hash tables and sorted rows of its last run, though no later run reads them.
_HELD_SQL = """
SELECT sum(memory_usage_bytes + temporary_storage_bytes) FROM duckdb_memory()
WHERE tag NOT IN ('BASE_TABLE', 'OVERFLOW_STRINGS', 'METADATA', 'EXTERNAL_FILE_CACHE', 'OBJECT_CACHE')"""

Key = tuple[bytes, bytes, frozenset[tuple[str, str]]]  # digests of the SQL and of its macros, and its cached tables


def prepare(connection: duckdb.DuckDBPyConnection, sql: str) -> None:
    """After a bare PREPARE, DuckDB plans again at each run, in case a table has changed. Under EXPLAIN it does not."""
    connection.execute(f"EXPLAIN ANALYZE PREPARE job AS {sql}").fetchall()


def execute(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyRelation:
    return connection.sql("EXECUTE job")


def key_of(job: Job) -> Key | None:
    """Return None for a job that reads anything that can change."""
    if not job.cached or job.reads_files or job.inputs or job.side_tables or job.setup or _characters(job) > _MAX_SQL:
        return None
    macros = hashlib.sha256("\0".join(macro.definition for macro in job.macros).encode()).digest()
    return _digest(job.sql), macros, frozenset(job.cached.items())


def _characters(job: Job) -> int:
    return len(job.sql) + sum(len(macro.body) for macro in job.macros if not macro.lasting)


@lru_cache(maxsize=MAX_PLANS)
def _digest(sql: str) -> bytes:
    """Each session's analysis numbers the aliases cN afresh. No stored column has such a name."""
    numbers: dict[str, str] = {}

    def renumbered(match: re.Match[str]) -> str:
        old = match["id"]
        return match[0].replace(old, numbers.setdefault(old, str(len(numbers)))) if old else match[0]

    return hashlib.sha256(_ALIAS.sub(renumbered, sql).encode()).digest()


@dataclass
class PreparedPlan:
    key: Key
    connection: duckdb.DuckDBPyConnection
    paths: frozenset[str]
    size: int  # in bytes
    held: int | None = None  # what DuckDB counts of that, once measured

    @classmethod
    def of(cls, key: Key, job: Job, connection: duckdb.DuckDBPyConnection) -> "PreparedPlan":
        return cls(key, connection, frozenset(job.cached.values()), _characters(job) * _BYTES_PER_CHARACTER)


class PreparedPlans:
    def __init__(self, root: duckdb.DuckDBPyConnection) -> None:
        self._root = root
        self._plans: OrderedDict[Key, PreparedPlan] = OrderedDict()  # the most recently used comes last
        self._brief: LRUCache[Key, None] = LRUCache(_MAX_SEEN)  # jobs that have given few rows, and so always will
        self._budget = 0

    def __len__(self) -> int:
        return len(self._plans)

    def take(self, key: Key) -> PreparedPlan | None:
        """The plan is gone unless it is kept again, so none outlives a run that failed."""
        return self._plans.pop(key, None)

    def keep(self, plan: PreparedPlan) -> None:
        if plan.held is None:
            ((total,),) = self._root.execute(_HELD_SQL).fetchall()
            plan.held = max(total - sum(other.held or 0 for other in self._plans.values()), 0)
            plan.size += plan.held
        if plan.size > self._budget // 4:
            plan.connection.close()
            return
        self._plans[plan.key] = plan
        self._evict()

    def is_brief(self, key: Key) -> bool:
        return key in self._brief

    def note(self, key: Key, rows: int) -> None:
        if rows <= FEW_ROWS:
            self._brief[key] = None

    def trim(self, memory_limit: int) -> None:
        """Make room for a job, and drop the plans of cached tables that are about to be detached."""
        self._budget = min(memory_limit // _SHARE, _MAX_BYTES)
        paths = {path for plan in self._plans.values() for path in plan.paths}
        if gone := {path for path in paths if not os.path.exists(path)}:
            for key in [key for key, plan in self._plans.items() if plan.paths & gone]:
                self._plans.pop(key).connection.close()
        self._evict()

    def clear(self) -> None:
        while self._plans:
            self._plans.popitem()[1].connection.close()

    def _evict(self) -> None:
        while len(self._plans) > MAX_PLANS or sum(plan.size for plan in self._plans.values()) > self._budget:
            self._plans.popitem(last=False)[1].connection.close()
