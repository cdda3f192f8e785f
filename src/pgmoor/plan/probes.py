"""A probe is a small query of the lake that runs first, so that PostgreSQL can be told which keys are wanted.

The main job then reads the probe's rows in place of the scan, or only the scan's rows that have the probe's keys. So
even a LIMIT with ties cannot come up with a key that PostgreSQL was not given.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pgmoor import pgtypes as pg
from pgmoor.plan.join_keys import JoinKeys
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import Column, Rel, Scan
from pgmoor.query.equalities import row_source
from pgmoor.query.nodes import Trait

MAX_KEYS = 500_000
MAX_PROBE_BYTES = 48 << 20
# A probe's rows wait in a Parquet file, which holds these exactly.
_KEPT = {*pg.INTEGERS, *pg.FLOATS, pg.BOOL, pg.TEXT, pg.VARCHAR, pg.NUMERIC, pg.UUID, pg.DATE}
_KEPT |= {pg.TIMESTAMP, pg.TIMESTAMPTZ}


@dataclass(frozen=True, eq=False)
class Probe:
    scan: Scan
    columns: tuple[Column, ...]  # of the scan, one for each of `rel`
    rel: Rel
    limit: ir.Expr | None = None
    grouped: bool = False

    @property
    def replaces_scan(self) -> bool:
        return not self.grouped and self.columns == self.scan.columns

    def bounded(self, rows: int) -> Rel:
        return ir.Sort(self.rel, (), ir.Const(ir.Ty.of(pg.INT8), str(rows)))


def find_probes(join_keys: JoinKeys) -> Iterator[Probe]:
    wanted: dict[Scan, dict[Column, None]] = {}
    for key in (key for each in join_keys.into.values() for key in each):
        if key.source.table.attached and not key.target.table.attached and all(map(_can_keep, key.keys)):
            wanted.setdefault(key.source, {}).update(dict.fromkeys(key.keys))

    def kept(scan: Scan) -> tuple[Column, ...]:
        return scan.columns if all(map(_can_keep, scan.columns)) else tuple(wanted[scan])

    for scan in wanted:
        yield Probe(scan, kept(scan), ir.Project(join_keys.filtered(scan), ir.pass_through(kept(scan))))
    for rel in join_keys.rels:
        top = rel if isinstance(rel, ir.Sort) and rel.limit and not rel.offset and not rel.distinct_on else None
        if not (top or isinstance(rel, ir.Filter)) or rel.traits != Trait.LAKE or rel.free:
            continue
        if not all(node.repeatable for node in rel.walk() if isinstance(node, ir.Subquery)):
            continue  # the main job would evaluate it again, perhaps to other rows
        below = row_source(top.input if top else rel)
        limit = top.limit if top else None
        if top and isinstance(below, Scan) and below in wanted and kept(below) == below.columns:
            yield Probe(below, below.columns, _giving(rel, below.columns), limit)
        elif isinstance(below, ir.Aggregate) and not below.sets:
            source = row_source(below.input)
            if isinstance(source, Scan) and source in wanted:
                origins = ((join_keys.origin(key), key) for key in below.keys)
                keys = {origin[1]: key for origin, key in origins if origin and origin[1] in wanted[source]}
                if keys:
                    yield Probe(source, tuple(keys), _giving(rel, tuple(keys.values())), limit, grouped=True)


def _can_keep(column: Column) -> bool:
    return column.ty.oid in _KEPT and bool(pg.engine_type(column.ty.oid, column.ty.typmod))


def _giving(rel: Rel, columns: tuple[Column, ...]) -> Rel:
    """Give the relation's rows, but with these columns from further down."""

    def exposed(step: Rel) -> Rel:
        if not isinstance(step, ir.Filter | ir.Project | ir.Sort):
            return step
        step = replace(step, input=exposed(step.input))
        missing = ir.pass_through(column for column in columns if column.id not in step.ids)
        return replace(step, bindings=step.bindings + missing) if isinstance(step, ir.Project) else step

    return ir.Project(exposed(rel), ir.pass_through(columns))
