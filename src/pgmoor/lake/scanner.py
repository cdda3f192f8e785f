"""The scanner writes the DuckDB query that reads a snapshot, whatever its format.

DuckDB casts every file of one read_parquet call to the first file's types without a word, so only files with the same
fields share a call. They may differ in their constants, so that a table of many partitions is still one call.
"""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pgmoor import pgtypes
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import equality_deletes, position_deletes
from pgmoor.lake.conversion import Place, convert, literal
from pgmoor.lake.declared import casts, given
from pgmoor.lake.equality_deletes import Tags, Text
from pgmoor.lake.nested import reading
from pgmoor.lake.nested.members import Member
from pgmoor.lake.nested.spots import Spot, spot
from pgmoor.lake.parquet.fallback import ArrowScan
from pgmoor.lake.position_deletes import Mask
from pgmoor.lake.pruning import prune
from pgmoor.lake.snapshot import Bound, Column, Constant, DataFile, Layout, Snapshot
from pgmoor.lake.types import Null, PgType, Scalar, common_type
from pgmoor.sql.quoting import duck_literal, identifier
from pgmoor.storage.locations import Location

# PostgreSQL's -infinity is the lowest integer, one below DuckDB's. Their +infinity is the same.
_LOWEST = {pgtypes.DATE: -(2**31), pgtypes.TIMESTAMP: -(2**63), pgtypes.TIMESTAMPTZ: -(2**63)}
_VIRTUAL = {"filename", "file_row_number", "file_index"}
_Created = Mask | ArrowScan  # in the engine, for the SQL to read
_NULL = Constant(Null(), None)
_STALE = "The source's columns have changed. Run the statement in a new transaction, or recreate the view it reads."


@dataclass(frozen=True)
class Wanted:
    """A `Wanted` is a column to read, with the type that PostgreSQL expects, which may lag behind the source's."""

    alias: str
    id: str
    oid: int
    typmod: int = -1
    cast: casts.CastTarget | None = None  # if a user gave the column its type
    member: Member | None = None  # of a document, if only that is wanted
    settle: reading.Settle = reading.noting  # what becomes of a member that is in doubt


@dataclass(frozen=True)
class LakeScan:
    sql: str
    display_sql: str  # without the paths, which not every reader of a plan may know
    files_read: int
    files_pruned: int
    locations: tuple[Location, ...] = ()  # what the engine needs access to
    masks: tuple[_Created, ...] = ()


def scan(snapshot: Snapshot, wanted: Sequence[Wanted], bounds: Sequence[Bound], alias: str) -> LakeScan:
    """With no wanted columns, the query gives one column of no meaning. It may block."""
    for column in wanted:
        _check(snapshot, column)
    wanted = [_as_read(snapshot, column) for column in wanted]
    files = prune(snapshot, bounds)
    if snapshot.location and snapshot.location.fence:  # a file may have become a symbolic link since the snapshot
        for file in files:
            snapshot.location.confine(file.path)
    position_deletes.load(files)
    used: list[_Created] = []

    def read(some: Sequence[DataFile], with_wanted: bool, keys: Sequence[Column], tags: Tags) -> Text:
        compared = [Wanted(equality_deletes.key_name(key), key.id, key.oid, key.typmod) for key in keys]
        return _read(snapshot, [*some], [*(wanted if with_wanted else ()), *compared], tags, alias, used)

    superseded = [file for file in files if file.superseded]
    others = [file for file in files if not file.superseded]
    texts = []
    if superseded:
        texts.append(equality_deletes.surviving(superseded, [column.alias for column in wanted], read))
    if others or not superseded:
        texts.append(read(others, True, (), {}))
    sql, display_sql = (" UNION ALL ".join(parts) for parts in zip(*texts, strict=True))
    locations = (snapshot.location,) if snapshot.location else ()
    return LakeScan(sql, display_sql, len(files), len(snapshot.files) - len(files), locations, tuple(used))


def _read(
    snapshot: Snapshot, files: list[DataFile], wanted: Sequence[Wanted], tags: Tags, alias: str, used: list[_Created]
) -> Text:
    """Return the query for these files, and add the masks and streams that it names to `used`."""
    queries, displays = [], []
    for group, layouts in _calls(files, _layouts(snapshot, files, wanted)):
        mask = position_deletes.mask_of(group, f"{alias}_deleted_{len(used)}")
        if mask:
            used.append(mask)
        stream = _stream(layouts[0], group, wanted, f"{alias}_decoded_{len(used)}")
        if stream:
            used.append(stream)
        before, after = _select(layouts, group, wanted, alias, stream)
        if mask:
            after += mask.join(alias)
        if span := group[0].span:
            row = identifier(alias, "file_row_number")
            after += f" WHERE {row} >= {span[0]}"
            if span[1] is not None:
                after += f" AND {row} < {span[1]}"
        for name, tag in tags.items():
            numbers = f"CAST({[*map(tag, group)]} AS BIGINT[])[CAST({identifier(alias, 'file_index')} AS BIGINT) + 1]"
            before = f"SELECT {numbers} AS {identifier(name)}, {before.removeprefix('SELECT ')}"
        paths = ", ".join(duck_literal(glob.escape(file.path)) for file in group)
        source = identifier(stream.name) if stream else f"[{paths}]"
        queries.append(f"{before}{source}{after}")
        displays.append(f"{before}$pgmoor_files{after}")
    nothing = f"SELECT {_targets(wanted, [*map(_nothing, wanted)])} WHERE false"
    sql, display_sql = (" UNION ALL ".join(parts) or nothing for parts in (queries, displays))
    return sql, display_sql


def converts(actual: PgType, expected: PgType) -> bool:
    """Return whether a source's column can be read as this type with no value changed."""
    if actual.oid in (pgtypes.TEXT, pgtypes.JSON) and expected == PgType(pgtypes.VARCHAR):
        return True
    # A narrower integer either holds the value or raises an error; other casts could round.
    return common_type(actual, expected) == expected or {actual.oid, expected.oid} <= pgtypes.INTEGERS


def _as_read(snapshot: Snapshot, wanted: Wanted) -> Wanted:
    column = snapshot.by_id[wanted.id]
    if isinstance(column, given.Given):
        return replace(wanted, cast=casts.CastTarget(PgType(wanted.oid, wanted.typmod), column.name))
    return wanted


def _check(snapshot: Snapshot, wanted: Wanted) -> None:
    column = snapshot.by_id.get(wanted.id)
    if column is None:
        raise SqlError(SqlState.UNDEFINED_COLUMN, f'column "{wanted.id}" no longer exists in the source', _STALE)
    if column.problem:
        raise SqlError(*column.problem.args)
    actual, expected = PgType(column.oid, column.typmod), PgType(wanted.oid, wanted.typmod)
    if not converts(actual, expected):
        message = f'column "{column.name}" is now {actual} in the source, not {expected}'
        raise SqlError(SqlState.DATATYPE_MISMATCH, message, _STALE)


def _layouts(snapshot: Snapshot, files: list[DataFile], wanted: Sequence[Wanted]) -> Sequence[Layout]:
    layouts = [file.layout for file in files]

    def needs_names(layout: Layout) -> bool:
        hides = any(field.name.lower() in _VIRTUAL for field in layout.fields)
        return hides or any(column.id in layout.positions for column in wanted)

    return snapshot.inspect(files) if snapshot.inspect and any(map(needs_names, set(layouts))) else layouts


def _calls(files: list[DataFile], layouts: Sequence[Layout]) -> Iterator[tuple[list[DataFile], list[Layout]]]:
    kinds: dict[object, list[DataFile]] = {}
    groups = {}
    for each in dict.fromkeys(layouts):
        groups[each] = kinds.setdefault(each.shape, [])
    by_file = {}
    for file, layout in zip(files, layouts, strict=True):
        groups[layout].append(file)
        by_file[id(file)] = layout
    for kind in kinds.values():
        cut = ([file] for file in kind if file.span)
        for group in (*position_deletes.split([file for file in kind if not file.span]), *cut):
            yield group, [by_file[id(file)] for file in group]


def _positions(layout: Layout, wanted: Sequence[Wanted]) -> list[int]:
    return sorted({layout.positions[column.id] for column in wanted if column.id in layout.positions})


def _stream(layout: Layout, files: list[DataFile], wanted: Sequence[Wanted], name: str) -> ArrowScan | None:
    """Return None if DuckDB can read the wanted fields itself."""
    positions = _positions(layout, wanted)
    undecodable = any(layout.fields[position].quirks.undecodable for position in positions)
    if undecodable or any(field.quirks.unopenable for field in layout.fields):
        return ArrowScan(name, tuple(file.path for file in files), tuple(positions))
    return None


def _select(
    layouts: list[Layout], files: list[DataFile], wanted: Sequence[Wanted], alias: str, stream: ArrowScan | None
) -> tuple[str, str]:
    """Return the query's text before and after its list of files, or its stream."""
    layout = layouts[0]
    read = [layout.fields[layout.positions[column.id]].type for column in wanted if column.id in layout.positions]
    names = [field.name for field in layout.fields]
    distinct = {name.lower() for name in names if name and name.isprintable()} - _VIRTUAL
    renames = ""
    # DuckDB would rename some, or they would hide its own columns.
    if layout.reader or stream or len(distinct) < len(names):
        names = [f"c{position}" for position in range(len(names))]
        renames = f"({', '.join(names)})"
    values = []
    for column in wanted:
        position = layout.positions.get(column.id)
        if position is None:
            constants = [each.constants.get(column.id, _NULL) for each in layouts]
            values.append(_from_text(_by_file(constants, column, alias), column))
            continue
        target = PgType(column.oid, column.typmod)
        field = layout.fields[position]
        value = field.quirks.mended(identifier(alias, names[position]))
        if column.cast:
            value = _from_text(casts.read_as(value, field.type, column.cast, Place(alias)), column)
        elif column.member and not column.member.parses:
            value = reading.read(spot(value, field.type, Place(alias)), column.member, column.settle)
        else:
            value = _from_text(convert(value, field.type, target, Place(alias)), column)
        lows = (file.statistics[file.layout.positions[column.id]].low for file in files)
        if column.oid in _LOWEST and _LOWEST[column.oid] in lows:
            value = f"CASE WHEN {value} < '-infinity' THEN '-infinity' ELSE {value} END"
        values.append(value)
    if layout.reader:
        before, after = layout.reader(_positions(layout, wanted))
        return f"SELECT {_targets(wanted, values)} FROM {before}", f"{after} AS {identifier(alias)}"
    options = "hive_partitioning = false"
    if any(not isinstance(stored, Scalar) or stored.shown.oid in pgtypes.FLOATS for stored in read):
        options += ", can_have_nan = true"  # statistics leave NaN out, and DuckDB would skip row groups by them
    if stream:
        before, after = "", f" AS {identifier(alias)}"
    else:
        before, after = "read_parquet(", f", {options}) AS {identifier(alias)}{renames}"
    return f"SELECT {_targets(wanted, values)} FROM {before}", after


def _from_text(value: str, column: Wanted) -> str:
    """Return what is wanted of a column's whole value."""
    return reading.read_text(value, column.member, column.settle) if column.member else value


def _nothing(column: Wanted) -> str:
    return reading.read(Spot(), column.member, column.settle) if column.member else _constant(_NULL, column)


def may_doubt(snapshot: Snapshot, wanted: Wanted) -> bool:
    """Say whether the types that the files have, as far as the metadata tells, leave a member in any doubt."""
    if not wanted.member or not wanted.member.doubt:
        return False
    if wanted.member.parses or isinstance(snapshot.by_id.get(wanted.id), given.Given):
        return True
    doubts = []

    def note(doubt: str | None, value: str) -> str:
        doubts.append(doubt)
        return value

    for layout in {each.shape: each for each in snapshot.layouts}.values():
        if (position := layout.positions.get(wanted.id)) is not None:
            reading.read(spot("value", layout.fields[position].type, Place()), wanted.member, note)
    return any(doubts)


def _by_file(constants: list[Constant], column: Wanted, alias: str) -> str:
    """Return the value of a column that no file of a call stores."""
    if column.cast:  # once, and not for each constant
        written, stored = given.alike(constants)
        value = _by_file(written, Wanted(column.alias, column.id, *stored.shown), alias)
        return casts.read_as(value, stored, column.cast, Place())
    numbers: dict[Constant, int] = {}
    chosen = [numbers.setdefault(constant, len(numbers) + 1) for constant in constants]
    values = [_constant(constant, column) for constant in numbers]
    if len(values) == 1:
        return values[0]
    index = f"CAST({identifier(alias, 'file_index')} AS BIGINT) + 1"
    if len(values) < len(chosen):
        index = f"{chosen}[{index}]"
    return f"[{', '.join(values)}][{index}]"


def _constant(constant: Constant, column: Wanted) -> str:
    if constant.problem:
        raise SqlError(*constant.problem.args)
    stored = Null() if constant.value is None else constant.type
    return convert(literal(constant.value, stored), stored, PgType(column.oid, column.typmod), Place())


def _targets(wanted: Sequence[Wanted], values: list[str]) -> str:
    pairs = zip(values, wanted, strict=True)
    return ", ".join(f"{value} AS {identifier(column.alias)}" for value, column in pairs) or "true AS present"
