"""A job is what the engine is asked to do. It is plain data, sent to a worker process."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Literal, Protocol

from pgmoor.sql.macros import Macro
from pgmoor.sql.quoting import with_ctes
from pgmoor.storage.reading import Read, Traffic
from pgmoor.values.zones import UTC, Zone


@dataclass(frozen=True)
class InputColumn:
    """The column is loaded as pgtypes.engine_type(oid, typmod), which must exist."""

    name: str
    oid: int
    typmod: int = -1
    nullable: bool = True
    characters: int = 0  # the most in its text, if its type allows only a few


@dataclass(frozen=True)
class LocalInput:
    """The job's SQL finds these rows from PostgreSQL in a table of this name."""

    name: str
    columns: tuple[InputColumn, ...]
    selects: tuple[str, ...]  # PostgreSQL queries that together give the rows
    ranges: tuple[tuple[int, int], ...] = ()  # of pages; a select with `inputs.IN_RANGE` runs once for each
    chunk_rows: float = 0  # expected of each run of a select, if that is known
    width: float = 0  # expected of a packed row, in bytes
    most_lanes: int = 1  # copies of a select that the statement's plan has room for
    scans: bool = False  # each select takes a table's rows one by one, so that two runs can share them out
    ordered: bool = False  # the rows must keep their order


@dataclass(frozen=True)
class OutputColumn:
    """The job's SQL gives it as the type's engine_type, or as VARCHAR that holds PostgreSQL's text for it."""

    oid: int
    binary: bool = False


@dataclass(frozen=True)
class Spool:
    """The local rows are in a file, as the DataRow messages that `inputs.fetch_sql` produced."""

    path: str
    positions: dict[str, int]  # of each input in that statement, by name


@dataclass(frozen=True)
class Estimates:
    """No local rows have been fetched. An input that is listed here can be planned, and any other is empty."""

    rows: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class DataRows:
    """The rows become DataRow messages."""


@dataclass(frozen=True)
class CopyFormat:
    """The rows become CopyData messages, without a header or a trailer."""

    name: Literal["text", "csv", "binary"] = "text"
    delimiter: str | None = None
    null: str | None = None
    blocks: bool = False  # for PostgreSQL rather than a client: a binary chunk is one message


class ArrowForm(Enum):
    ENGINE = auto()  # the engine's own values
    NARROW = auto()  # the same, through values/narrowing.py
    TEXT = auto()  # every column as PostgreSQL's text


@dataclass(frozen=True)
class ArrowChunks:
    """Each chunk of rows becomes an Arrow IPC stream."""

    form: ArrowForm = ArrowForm.ENGINE
    metadata: dict[str, str] = field(default_factory=dict)  # of the schema


@dataclass(frozen=True)
class Explanation:
    """The job gives no rows, and Summary.plan is set. It runs only to `analyze`."""

    analyze: bool = False


@dataclass(frozen=True)
class CacheFile:
    """The rows go to a new database file, as a table of this name."""

    name: str
    path: str


RowOutput = DataRows | CopyFormat | ArrowChunks
Output = RowOutput | Explanation | CacheFile


class SideTable(Protocol):
    """The SQL names it, so the worker creates it first: deleted rows, a scan by PyArrow, an earlier stage's rows."""

    @property
    def name(self) -> str: ...

    def create(self, connection: Any) -> None: ...


@dataclass(frozen=True)
class Job:
    query: str  # without its WITH clause
    columns: tuple[OutputColumn, ...]  # may be empty: the SQL then gives one column, which is ignored
    output: Output = field(default_factory=DataRows)
    zone: Zone = UTC
    ctes: tuple[str, ...] = ()
    most_rows: int | None = None  # the LIMIT that the SQL ends with
    # What the SQL reads.
    inputs: tuple[LocalInput, ...] = ()
    local_rows: Spool | Estimates = field(default_factory=Estimates)
    cached: dict[str, str] = field(default_factory=dict)  # the paths of cached tables, by name
    reads: tuple[Read, ...] = ()  # files, with their credentials
    reads_files: bool = True  # False only if it is known to read none
    side_tables: tuple[SideTable, ...] = ()
    macros: tuple[Macro, ...] = ()
    setup: tuple[str, ...] = ()  # statements that make temporary tables
    tables: dict[str, str] = field(default_factory=dict)  # for EXPLAIN: the user's name for each input and scan
    conceals: bool = False  # EXPLAIN shows no operators, whose counts and very shape follow from hidden rows
    memory_limit: int | None = None  # bytes; can only lower the pool's limit
    threads: int | None = None  # can only lower DuckDB's own choice, which is one for each core

    @property
    def sql(self) -> str:
        return with_ctes(self.ctes, self.query)

    def without_rows(self) -> "Job":
        return replace(self, query=f"FROM ({self.query}) LIMIT 0", most_rows=0)


@dataclass(frozen=True)
class DecodeRequest:
    """It comes from `lake.isolation`. The worker gives no rows, and puts its answer in the Summary."""

    request: bytes
    memory_limit: int | None = None
    threads: int | None = None


@dataclass(frozen=True)
class Stage:
    name: str  # of the table in which later stages find its rows
    tasks: tuple[Job, ...]
    sources: tuple[str, ...]  # the stages that it reads
    details: dict[str, str]  # for EXPLAIN
    partitions: int | None = None  # one for each task of its reader; None if each gets all the rows
    repeatable: bool = False  # a task that runs again gives the same rows


@dataclass(frozen=True)
class ClusterJob:
    stages: tuple[Stage, ...]  # each after those that it reads. The last has one task, which gives the result

    @property
    def result(self) -> Job:
        return self.stages[-1].tasks[0]

    def with_result(self, job: Job) -> "ClusterJob":
        return ClusterJob((*self.stages[:-1], replace(self.stages[-1], tasks=(job,))))

    def without_rows(self) -> "ClusterJob":
        return self.with_result(self.result.without_rows())


@dataclass(frozen=True)
class ClusterSize:
    nodes: int = 0  # that have CPUs
    cpus: int = 0  # of the smallest


@dataclass(frozen=True)
class Operator:
    """An operator is a node of DuckDB's plan."""

    name: str
    details: dict[str, str]
    children: tuple["Operator", ...]
    estimated_rows: int | None = None
    actual_rows: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Summary:
    rows: int
    plan: Operator | None = None
    traffic: Traffic = field(default_factory=Traffic)
    types: tuple[str, ...] = ()  # DuckDB's, of the columns
    answer: bytes = b""  # to a DecodeRequest
