"""This module holds the catalog entries that a query tree names by OID, and the one query that fetches them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, TypeVar

from pgmoor import pgtypes as pg
from pgmoor.query.blockers import Declined
from pgmoor.query.nodetree import Tree
from pgmoor.query.views.lending import reads_alike, selections

_T = TypeVar("_T")


@dataclass(frozen=True)
class Type:
    oid: int
    name: str = field(compare=False)
    sql: str = field(compare=False)
    base: int = field(compare=False)  # under every domain
    pseudo: bool = field(default=False, compare=False)
    labels: dict[str, str] | None = field(default=None, compare=False)  # an enum's, in order, by OID
    nested: bool = field(default=False, compare=False)  # an array or a composite, or a domain over one
    equality: int | None = field(default=None, compare=False)  # the operator of its own default B-tree class
    fields: dict[str, str] | None = field(default=None, compare=False)  # a composite's names, by number
    element: "Type | None" = field(default=None, compare=False)
    # A stored value may fail the checks of a domain in it, so PostgreSQL cannot be asked to read it from text.
    fails_recheck: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Routine:
    """A `Routine` is a function, aggregate or operator."""

    name: str
    arguments: tuple[str, ...]  # declared types, by pg_type.typname
    sql: str
    display: str = field(compare=False)
    operator: bool = False
    builtin: bool = True
    volatility: str = field(default="i", compare=False)
    strict: bool = field(default=True, compare=False)
    function: int = field(default=0, compare=False)  # the OID on which EXECUTE is checked
    equality: str | None = field(default=None, compare=False)  # the SQL of = in an operator's B-tree family
    outputs: dict[str, str] | None = field(default=None, compare=False)  # the names of its OUT parameters, by number

    @property
    def signature(self) -> str:
        """Return its key in the rule table. A user's routine never has one, whatever it is called."""
        return f"{self.name}({','.join(self.arguments)})" if self.builtin else ""


class Order(Enum):
    BYTES = auto()
    ICU_ROOT = auto()  # ICU with no tailoring, as for English
    OTHER = auto()


@dataclass(frozen=True)
class Collation:
    oid: int
    name: str
    sql: str
    provider: str
    locale: str
    ctype: str
    deterministic: bool

    @property
    def order(self) -> Order:
        if self.provider == "i":
            return Order.ICU_ROOT if self.locale in ("und", "en", "en-US", "en_US", "en-GB") else Order.OTHER
        return Order.BYTES if self.provider == "b" or self.locale in ("C", "POSIX") else Order.OTHER


@dataclass(frozen=True)
class Attribute:
    name: str
    display: str  # its type, as \d shows it
    not_null: bool
    remote: str | None  # postgres_fdw's column_name option
    type: int = 0
    typmod: int = -1
    collation: int = 0


@dataclass(frozen=True, eq=False)
class Table:
    oid: int
    name: str
    sql: str
    attached: bool
    attributes: dict[int, Attribute]
    readable: bool = True  # by the caller, whole, with no row security
    pages: int = 0  # of its largest heap, roughly; 0 if it cannot be read by page range
    rows: float = 0
    plain: bool = False  # one permanent heap, whose rows are the same for every reader
    inherited: bool = False  # it has children, which its keys do not cover
    # It is a past version or a storage's file. Its view has a condition on the reader, in place of grants.
    hidden: bool = False
    lent: bool = False  # a view reads it with its owner's rights, and the caller could not read the same
    partitioned: bool = False
    fetched_only: bool = False  # its scan takes a sample, a whole row or a system column, which no copy can give


def builtin_type(oid: int) -> Type:
    name = pg.BUILTINS[oid].name if oid in pg.BUILTINS else "_" + pg.BUILTINS[pg.ELEMENTS[oid]].name
    return Type(oid, name, pg.type_sql(oid), oid, nested=oid in pg.ELEMENTS)


def builtin_routine(name: str, *arguments: str) -> Routine:
    operator = not name[0].isalpha()
    sql = f"OPERATOR(pg_catalog.{name})" if operator else f'pg_catalog."{name}"'
    return Routine(name, arguments, sql, f"{name}({', '.join(arguments)})", operator)


CANONICAL_TEXT = Routine("canonical_text", ("anyelement",), "pgmoor.canonical_text", "canonical_text", builtin=False)


def _qualified(sql: str) -> str:
    """Take every cast, and every operator between spaces, from pg_catalog."""
    return re.sub(r" (=|<>|>=|>|<|\|\||/) ", r" OPERATOR(pg_catalog.\1) ", sql.replace("::", "::pg_catalog."))


# Runs under the caller's search_path, and says which source each table reads, so no name in it may be open to the
# caller's own objects: IN and USING would be. The columns of pg_collation and pg_database that hold a locale differ by
# version, hence to_jsonb. Another server's foreign table may give each role other rows, so it is never `readable`.
# Citus and TimescaleDB answer for some tables whose heaps lack the rows. Citus makes those depend on its extension, and
# TimescaleDB keeps them in its own schema.
# A file's size takes a lock, which must not be asked of a partition that the query may prune.
# A whole row needs its columns' types. Only built-in ones are added, since no fingerprint would cover the others.
LOOKUP_SQL = _qualified("""
WITH wanted(types, collations) AS (
  SELECT $1::oid[] || pg_catalog.array_agg(atttypid), $4::oid[] || pg_catalog.array_agg(attcollation)
  FROM pg_catalog.pg_type t JOIN pg_catalog.pg_attribute ON attrelid = t.typrelid
  WHERE t.oid = ANY ($1::oid[]) AND attnum > 0 AND atttypid < 16384 AND attcollation < 16384)
SELECT pg_catalog.json_build_object(
'types', (SELECT pg_catalog.json_agg(pg_catalog.json_build_array(t.oid::int8, t.typname,
    pg_catalog.format('%s.%I', t.typnamespace::regnamespace, t.typname), base.oid::int8,
    t.typtype = 'p',
    (SELECT pg_catalog.json_object_agg(e.oid, e.enumlabel ORDER BY e.enumsortorder)
     FROM pg_catalog.pg_enum e WHERE e.enumtypid = t.oid),
    t.typcategory = ANY ('{A,C}'),
    (SELECT a.amopopr::int8 FROM pg_catalog.pg_opclass c JOIN pg_catalog.pg_amop a
       ON a.amopfamily = c.opcfamily AND a.amoplefttype = base.oid AND a.amoprighttype = base.oid AND a.amopstrategy = 3
     WHERE c.opcintype = base.oid AND c.opcdefault AND c.opcmethod = 403),
    (SELECT pg_catalog.json_object_agg(a.attnum, a.attname) FROM pg_catalog.pg_attribute a
     WHERE a.attrelid = t.typrelid AND a.attnum > 0 AND NOT a.attisdropped),
    CASE WHEN t.typlen = -1 THEN t.typelem::int8 END))
  FROM pg_catalog.pg_type t, LATERAL (
    WITH RECURSIVE d(oid, under) AS (SELECT t.oid, t.typbasetype UNION ALL
        SELECT b.oid, b.typbasetype FROM pg_catalog.pg_type b JOIN d ON b.oid = d.under)
    SELECT oid FROM d WHERE under = 0 LIMIT 1) base
  WHERE t.oid = ANY ((SELECT types || ARRAY(SELECT typelem FROM pg_catalog.pg_type WHERE oid = ANY (types))
                      FROM wanted)::oid[])),
'domains', (WITH RECURSIVE part(whole, oid) AS (
    SELECT oid, oid FROM pg_catalog.unnest($1::oid[]) oid WHERE oid >= 16384
    UNION
    SELECT whole, pg_catalog.unnest((SELECT ARRAY[typbasetype, typelem]
        || ARRAY(SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = typrelid)
        || ARRAY(SELECT rngsubtype FROM pg_catalog.pg_range WHERE t.oid = ANY (ARRAY[rngtypid, rngmultitypid]))
      FROM pg_catalog.pg_type t WHERE t.oid = part.oid)) FROM part WHERE oid >= 16384)
  SELECT pg_catalog.json_agg(pg_catalog.json_build_array(whole::int8, t.oid::int8, (
      SELECT pg_catalog.bool_or(NOT convalidated OR pg_catalog.strpos(conbin::text, '{SQLVALUEFUNCTION') > 0 OR EXISTS (
          SELECT FROM pg_catalog.regexp_matches(conbin::text, 'funcid ([0-9]+)', 'g') id
          WHERE (SELECT provolatile FROM pg_catalog.pg_proc WHERE oid = id[1]::oid) <> 'i'))
      FROM pg_catalog.pg_constraint WHERE contypid = t.oid),
    ARRAY(SELECT oid::int8 FROM pg_catalog.pg_constraint WHERE contypid = t.oid)))
  FROM part JOIN pg_catalog.pg_type t ON t.oid = part.oid WHERE t.oid >= 16384 AND t.typtype = 'd'),
'routines', (SELECT pg_catalog.json_agg(pg_catalog.json_build_array(r.oid::int8, r.name,
    ARRAY(SELECT t.typname FROM pg_catalog.unnest(r.arguments) WITH ORDINALITY a(oid, n)
          JOIN pg_catalog.pg_type t ON t.oid = a.oid ORDER BY n),
    r.sql, r.display, r.operator, r.oid < 10000 OR (r.oid < 16384 AND p.pronamespace = 11),
    p.provolatile, p.proisstrict, p.oid::int8,
    (SELECT (SELECT pg_catalog.format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
             FROM pg_catalog.pg_operator WHERE oid = e.amopopr)
     FROM pg_catalog.pg_amop a JOIN pg_catalog.pg_amop e
       ON e.amopfamily = a.amopfamily AND e.amoplefttype = a.amoplefttype AND e.amoprighttype = a.amoprighttype
     WHERE r.operator AND a.amopopr = r.oid AND a.amopmethod = 403 AND e.amopstrategy = 3 LIMIT 1),
    (SELECT pg_catalog.json_object_agg(n, name) FROM pg_catalog.unnest(ARRAY(
       SELECT p.proargnames[i] FROM pg_catalog.generate_subscripts(p.proargmodes, 1) i
       WHERE p.proargmodes[i] = ANY ('{o,b,t}') ORDER BY i)) WITH ORDINALITY o(name, n))))
  FROM (SELECT oid, proname, proargtypes::oid[], pg_catalog.format('%s.%I', pronamespace::regnamespace, proname),
          oid::regprocedure::text, false, oid FROM pg_catalog.pg_proc WHERE oid = ANY ($2::oid[])
        UNION ALL
        SELECT oid, oprname, ARRAY[oprleft, oprright],
          pg_catalog.format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname), oid::regoperator::text, true,
          oprcode::oid FROM pg_catalog.pg_operator WHERE oid = ANY ($3::oid[])
       ) r(oid, name, arguments, sql, display, operator, function) JOIN pg_catalog.pg_proc p ON p.oid = r.function),
'collations', (SELECT pg_catalog.json_agg(pg_catalog.json_build_array(c.oid::int8, c.collname,
    pg_catalog.format('%s.%I', c.collnamespace::regnamespace, c.collname), c.collisdeterministic,
    CASE WHEN c.collprovider = 'd' THEN (SELECT pg_catalog.to_jsonb(d) FROM pg_catalog.pg_database d
                                         WHERE datname = pg_catalog.current_database())
         ELSE pg_catalog.to_jsonb(c) END))
  FROM pg_catalog.pg_collation c WHERE c.oid = ANY ((SELECT collations FROM wanted)::oid[])),
'tables', (SELECT pg_catalog.json_agg(pg_catalog.json_build_array(c.oid::int8, c.relname,
    pg_catalog.format('%s.%I', c.relnamespace::regnamespace, c.relname),
    NOT c.relhassubclass AND EXISTS (SELECT FROM pg_catalog.pg_foreign_table
                                     WHERE ftrelid = c.oid AND ftserver = $6::oid),
    (SELECT pg_catalog.json_object_agg(a.attnum, pg_catalog.json_build_array(a.attname,
         pg_catalog.format_type(a.atttypid, a.atttypmod),
         a.attnotnull AND c.relkind = 'r' AND NOT c.relhassubclass AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint
             WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated AND conkey[1] = a.attnum),
         (SELECT option_value FROM pg_catalog.pg_options_to_table(a.attfdwoptions) WHERE option_name = 'column_name'),
         a.atttypid::int8, a.atttypmod, a.attcollation::int8))
     FROM pg_catalog.pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
    pg_catalog.has_table_privilege(c.oid, 'SELECT') AND pg_catalog.has_schema_privilege(c.relnamespace, 'USAGE')
      AND NOT c.relrowsecurity AND NOT leaves.remote,
    CASE WHEN leaves.elsewhere THEN 0 ELSE leaves.pages END, leaves.rows,
    c.oid >= 16384 AND c.relkind = 'r' AND c.relam = 2 AND c.relpersistence = 'p' AND NOT c.relhassubclass
      AND NOT c.relrowsecurity AND NOT leaves.elsewhere,
    c.relhassubclass AND c.relkind <> 'p', c.relnamespace::regnamespace::text = 'pgmoor_hidden',
    c.relnamespace::regnamespace::text <> 'pgmoor_hidden' AND EXISTS (
      SELECT FROM ROWS FROM (pg_catalog.unnest($7::oid[]), pg_catalog.unnest($8::oid[]), pg_catalog.unnest($9::text[]))
        loan(relation, lender, numbers)
      WHERE relation = c.oid AND (leaves.remote OR NOT READS_ALIKE)),
    c.relkind = 'p'))
  FROM pg_catalog.pg_class c, LATERAL (
    WITH RECURSIVE family(oid) AS (SELECT c.oid UNION
        SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = family.oid)
    SELECT CASE WHEN pg_catalog.bool_and(relkind = ANY ('{p,r,m}') AND relam = ANY ('{0,2}'))
                THEN COALESCE(pg_catalog.max(CASE WHEN c.relkind <> 'p' THEN pg_catalog.pg_relation_size(l.oid) / 8192
                                                  WHEN relkind <> 'p' THEN GREATEST(relpages, 1) END), 0) ELSE 0 END,
           COALESCE(pg_catalog.sum(GREATEST(reltuples, 0)) FILTER (WHERE relkind <> 'p'), 0),
           COALESCE(pg_catalog.bool_or(f.ftserver <> $6::oid), false),
           pg_catalog.bool_or(l.relnamespace::regnamespace::text = '_timescaledb_internal' OR EXISTS (
               SELECT FROM pg_catalog.pg_depend WHERE classid = 1259 AND objid = l.oid AND refclassid = 3079
                 AND deptype = 'n'))
    FROM family JOIN pg_catalog.pg_class l ON l.oid = family.oid
    LEFT JOIN pg_catalog.pg_foreign_table f ON f.ftrelid = l.oid) leaves(pages, rows, remote, elsewhere)
  WHERE c.oid = ANY ($5::oid[])),
'schemas', (SELECT pg_catalog.json_agg(pg_catalog.json_build_array(n.oid::int8))
  FROM (SELECT typnamespace FROM pg_catalog.pg_type WHERE oid = ANY ($1::oid[])
        UNION SELECT pronamespace FROM pg_catalog.pg_proc WHERE oid = ANY ($2::oid[])
        UNION SELECT oprnamespace FROM pg_catalog.pg_operator WHERE oid = ANY ($3::oid[])
        UNION SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = ANY ($5::oid[])) n(oid)
  WHERE pg_catalog.has_schema_privilege(n.oid, 'USAGE')),
'settings', pg_catalog.json_build_array(pg_catalog.json_build_array(
    pg_catalog.current_setting('standard_conforming_strings')::bool)))::text
""").replace("READS_ALIKE", reads_alike("relation", "lender", "numbers::pg_catalog.int2[]"))

_FIELDS = {
    "types": (
        "vartype consttype paramtype aggtype wintype funcresulttype opresulttype resulttype casetype array_typeid "
        "row_typeid coalescetype minmaxtype refrestype type typeId colTypes coltypes funccoltypes"
    ),
    "functions": "funcid aggfnoid winfnoid tsmhandler",
    "operators": "opno opnos sortop eqop",
    "collations": (
        "varcollid constcollid paramcollid aggcollid wincollid funccollid opcollid inputcollid resultcollid collOid "
        "casecollid array_collid coalescecollid minmaxcollid refcollid inputcollids colCollations colcollations "
        "funccolcollations"
    ),
    "tables": "relid",
}
_GROUP_OF = {name: group for group, names in _FIELDS.items() for name in names.split()}


def lookup_parameters(tree: Tree, server_oid: int) -> list[str]:
    found: dict[str, set[str]] = defaultdict(set)
    for node in tree.walk():
        for name in _GROUP_OF.keys() & node.keys():
            value = node[name] or []
            found[_GROUP_OF[name]].update(value if isinstance(value, list) else [value])
    loans = [selection for selection in selections(tree) if selection.role]
    return [
        *(_array(oid for oid in found[group] if oid.isdigit()) for group in _FIELDS),
        str(server_oid),
        _array(loan.table for loan in loans),
        _array(loan.role for loan in loans),
        _array(f'"{_array(loan.columns)}"' for loan in loans),
    ]


def _array(items: Iterable[object]) -> str:
    return "{" + ",".join(map(str, items)) + "}"


class Found(dict[int, _T]):
    """`Found` holds catalog entries by OID. The lookup's snapshot, the caller's, may be older than the parser's."""

    def __missing__(self, oid: int) -> _T:
        raise changed_catalog()


def changed_catalog() -> Declined:
    return Declined("SQL syntax", "an object that was created or changed during the transaction")


class Objects:
    """`Objects` holds the answer to LOOKUP_SQL."""

    def __init__(self, answer: str) -> None:
        rows: dict[str, list[list[Any]]] = {name: found or [] for name, found in json.loads(answer).items()}
        failing = {whole for whole, _, fails, _ in rows["domains"] if fails}
        # The constraints of each domain whose stored values are trusted to pass them.
        self.domains: dict[int, list[int]] = {
            domain: constraints for whole, domain, _, constraints in rows["domains"] if whole not in failing
        }
        plain = {row[0]: replace(Type(*row[:-1]), fails_recheck=row[0] in failing) for row in rows["types"]}
        self.types = Found({row[0]: replace(plain[row[0]], element=plain.get(row[-1])) for row in rows["types"]})
        routines = [(oid, Routine(name, tuple(types), *rest)) for oid, name, types, *rest in rows["routines"]]
        self.functions = Found({oid: routine for oid, routine in routines if not routine.operator})
        self.operators = Found({oid: routine for oid, routine in routines if routine.operator})
        self.collations = Found({row[0]: _collation(*row) for row in rows["collations"]})
        ((self.standard_strings,),) = rows["settings"]
        self.schemas: list[int] = [oid for (oid,) in rows["schemas"]]  # those that the caller may use
        self.tables = Found({row[0]: _table(*row) for row in rows["tables"]})


def _table(oid: int, name: str, sql: str, attached: bool, columns: dict[str, Any] | None, *rest: Any) -> Table:
    attributes = Found({int(number): Attribute(*column) for number, column in (columns or {}).items()})
    return Table(oid, name, sql, attached, attributes, *rest)


def _collation(oid: int, name: str, sql: str, deterministic: bool, entry: dict[str, Any]) -> Collation:
    prefix = "dat" if "datname" in entry else "coll"
    fields = {key.removeprefix(prefix): value for key, value in entry.items()}
    provider = fields.get("provider") or fields["locprovider"]
    locale = fields.get("collate") if provider == "c" else fields.get("locale") or fields.get("iculocale")
    tailored = "+rules" if fields.get("icurules") else ""
    ctype = fields.get("ctype") if provider == "c" else locale
    return Collation(oid, name, sql, provider, (locale or "") + tailored, ctype or "", deterministic)
