"""What the engine is asked to do. Plain data, sent to a worker process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Literal

from pgmoor.lake.parquet.fallback import ArrowScan
from pgmoor.lake.position_deletes import Mask
from pgmoor.storage.reading import Read, Traffic
from pgmoor.values.zones import UTC, Zone


@dataclass(frozen=True)
class InputColumn:
    """Loaded as pgtypes.engine_type(oid, typmod), which must exist."""

    name: str
    oid: int
    typmod: int = -1
    nullable: bool = True


@dataclass(frozen=True)
class LocalInput:
    """Rows from PostgreSQL, which the job's SQL finds in a table of this name."""

    name: str
    columns: tuple[InputColumn, ...]
    selects: tuple[str, ...]  # PostgreSQL queries that together give the rows, one bounded chunk each


@dataclass(frozen=True)
class OutputColumn:
    """The job's SQL gives it as the type's engine_type, or as VARCHAR that holds PostgreSQL's text for it."""

    oid: int
    binary: bool = False


@dataclass(frozen=True)
class CopyFormat:
    name: Literal["text", "csv", "binary"] = "text"
    delimiter: str | None = None
    null: str | None = None
    blocks: bool = False  # for PostgreSQL rather than a client: a binary chunk is one message


class Encoding(Enum):
    DATA_ROWS = auto()  # DataRow messages
    COPY = auto()  # CopyData messages, without a header or a trailer
    ARROW = auto()  # each chunk an Arrow IPC stream of the engine's own values
    NARROW_ARROW = auto()  # the same, through values/narrowing.py
    ARROW_TEXT = auto()  # the same, with every column as PostgreSQL's text
    PLAN = auto()  # no rows; Summary.plan is set, and nothing runs
    PROFILE = auto()  # no rows; Summary.plan is set, with what the run measured


@dataclass(frozen=True)
class Job:
    sql: str
    outputs: tuple[OutputColumn, ...]  # may be empty: the SQL then gives one column, which is ignored
    encoding: Encoding = Encoding.DATA_ROWS
    zone: Zone = UTC
    copy: CopyFormat = field(default_factory=CopyFormat)
    inputs: tuple[LocalInput, ...] = ()
    spool: str | None = None  # a file of the DataRow messages that inputs.fetch_sql(inputs) produced
    estimates: dict[str, int] = field(default_factory=dict)  # for a plan without a spool: each input's rows
    positions: tuple[int, ...] = ()  # of its inputs among those in the spool, if jobs share that
    metadata: dict[str, str] = field(default_factory=dict)  # of the schema, for the Arrow encodings
    tables: dict[str, str] = field(default_factory=dict)  # for plans: input name or lake scan alias to table name
    copies: dict[str, str] = field(default_factory=dict)  # database files that the SQL reads, by name
    store: tuple[str, str] | None = None  # a name and a path: the rows go to such a file instead
    setup: tuple[str, ...] = ()  # definitions of macros; one that is not TEMP is defined again only if it changes
    reads: tuple[Read, ...] = ()  # the files that the SQL names, with their credentials
    masks: tuple[Mask | ArrowScan, ...] = ()  # the deleted rows and PyArrow's streams that the SQL names
    memory_limit: int | None = None  # bytes; can only lower the pool's limit
    threads: int | None = None  # can only lower DuckDB's own choice, which is one for each core
    # The rest is for a cluster.
    stages: tuple["Stage", ...] = ()  # which come before it
    sources: tuple[str, ...] = ()  # the stages that it reads
    received: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # their rows, as Arrow tables
    details: dict[str, str] | None = None  # for EXPLAIN; None for a job that is not for a cluster

    @property
    def last_stage(self) -> "Stage":
        return Stage("result", (replace(self, stages=()),), details=self.details or {})


@dataclass(frozen=True)
class DecodeRequest:
    """A request of `lake.isolation`. The worker gives no rows, and puts its answer in the Summary."""

    request: bytes
    memory_limit: int | None = None
    threads: int | None = None


@dataclass(frozen=True)
class Stage:
    name: str  # of the table in which later stages find its rows
    tasks: tuple[Job, ...]
    partitions: int | None = None  # one for each task of its reader; None if each gets all the rows
    repeatable: bool = False  # a task that runs again gives the same rows
    details: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ClusterSize:
    """A cluster's nodes that have CPUs."""

    nodes: int = 0
    cpus: int = 0  # of the smallest


@dataclass(frozen=True)
class Operator:
    """A node of DuckDB's plan."""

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
    answer: bytes = b""  # to a Call
