"""These nodes exist only inside a translation. PostgreSQL is never asked to run one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pgmoor.lake.nested.members import Member
from pgmoor.query import algebra as ir
from pgmoor.query.objects import builtin_routine

_UNNEST = builtin_routine("unnest", "members")
_UNNEST_ONE = builtin_routine("unnest", "record")


@dataclass(frozen=True)
class Read(ir.Expr):
    """A `Read` gives a member of a document. If that is a list, `ty` is the type of its items."""

    document: ir.Expr
    member: Member


@dataclass(frozen=True)
class Held(ir.Column):
    """A `Held` is a column that holds what a `Read` gives."""


@dataclass(frozen=True)
class Settled(ir.Expr):
    """A `Settled` gives the value of a deferred member, and fails where that is in doubt."""

    noted: ir.Column
    member: Member


@dataclass(frozen=True, eq=False)
class MemberScan(ir.Scan):
    """Some of its columns are members of documents, which need not be among its columns themselves."""

    members: Mapping[ir.Column, tuple[ir.Column, Member]] = field(default_factory=dict)


def unnested(items: ir.Expr, keeps_null: bool = False) -> ir.Call:
    """Return the set of the items of a `Read` that is a list. With `keeps_null`, a NULL list gives one NULL."""
    return ir.Call(items.ty, _UNNEST_ONE if keeps_null else _UNNEST, (items,), returns_set=True)


def is_unnested(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Call) and expr.routine is _UNNEST


def is_unnested_with_null(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Call) and expr.routine is _UNNEST_ONE
