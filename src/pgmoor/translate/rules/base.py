"""This module defines what a rule is, and what it is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from pgmoor import pgtypes as pg
from pgmoor.query.algebra import Call, SortKey
from pgmoor.query.blockers import Declined
from pgmoor.sql.quoting import duck_literal
from pgmoor.translate.values import Context, Value, once

TYPE_OIDS = {builtin.name: oid for oid, builtin in pg.BUILTINS.items()}


def engine(name: str) -> str:
    return pg.BUILTINS[TYPE_OIDS[name]].engine or ""


@dataclass(frozen=True)
class Clauses:
    """`Clauses` holds what goes with an aggregate or window function, in DuckDB's SQL."""

    distinct: bool = False
    order: str = ""
    after: str = ""  # FILTER and OVER
    sorts: tuple[SortKey, ...] = ()  # for a rule that sorts by itself, with DISTINCT or WITHIN GROUP


@dataclass(frozen=True)
class Site:
    """A `Site` is one call, with its arguments translated."""

    context: Context
    call: Call
    args: list[Value]
    clauses: Clauses = field(default_factory=Clauses)

    @property
    def name(self) -> str:
        return self.call.routine.name

    @property
    def sql(self) -> list[str]:
        return [arg.sql for arg in self.args]

    def decline(self, case: str) -> NoReturn:
        routine = self.call.routine
        raise Declined("Operator" if routine.operator else "Function", f"{routine.display} {case}")

    def constant(self, index: int) -> str:
        text = self.args[index].text
        if text is None:
            self.decline(f"whose argument {index + 1} is not a constant")
        return text

    def direction(self, index: int) -> str:
        sort = self.clauses.sorts[index]
        if not sort.direction:
            raise Declined("Operator", sort.operator.display)
        return sort.direction

    def aggregate(self, name: str, *args: str, ordered: bool = False) -> str:
        distinct = "DISTINCT " if self.clauses.distinct else ""
        order = self.clauses.order if ordered else ""
        return f"{name}({distinct}{', '.join(args)}{order}){self.clauses.after}"

    def fill(self, template: str, fails: str | None = None, assumes: tuple[str, str] | None = None) -> str:
        """Fill in the template. PostgreSQL raises where `fails`; `assumes` says where it is exact, and what is not."""
        if fails:
            template = self.context.failing(fails, template)
        if assumes:
            template = self.context.assuming(assumes[0], template, assumes[1])
        repeats = any(template.count(f"{{{n}}}") > 1 for n in range(len(self.args)))
        return f"({once(template.format, *self.sql) if repeats else template.format(*self.sql)})"


Emit = Callable[[Site], Value | str]


@dataclass(frozen=True)
class Rule:
    """A `Rule` is an exact DuckDB equivalent of one PostgreSQL function, operator or aggregate.

    The signature names argument types as pg_type does; a prefix operator has one. Tests run each rule on edge values
    of its argument types, or for the argument numbers in `samples`, on those SQL expressions.
    """

    signature: str
    emit: str | Emit  # a template over the arguments, or a function
    note: str | None = None  # where it does not apply
    fails: str | None = None
    assumes: tuple[str, str] | None = None
    samples: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    counts_characters: bool = False  # so needs a UTF8 database
    bytewise: bool = False  # matches text against text, so needs a deterministic collation
    raises: bool = False  # DuckDB itself fails where PostgreSQL does: on overflow or division by zero
    any_form: bool = False  # takes arguments that DuckDB holds as text
    compares: bool = False
    aggregates: bool = False
    window_only: bool = False
    expands: bool = False  # returns a set, as unnest() of a list

    def apply(self, site: Site) -> Value:
        if self.counts_characters and not site.context.environment.unicode:
            site.decline("in a database that is not UTF8")
        if self.bytewise and site.call.collation and not site.call.collation.deterministic:
            raise Declined("Collation", site.call.collation.name)
        if self.raises:
            site.context.raises += 1
        result = site.fill(self.emit, self.fails, self.assumes) if isinstance(self.emit, str) else self.emit(site)
        return Value(result, site.call.ty) if isinstance(result, str) else result


def quoted(*texts: str) -> tuple[str, ...]:
    return tuple(map(duck_literal, texts))
