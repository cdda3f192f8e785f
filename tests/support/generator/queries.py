"""Random queries that have exactly one right answer, and that PostgreSQL answers quickly.

Each relation carries a bound on its rows, and each column one on the rows that share a value. A join or a correlated
subquery is kept only if those bounds fit the budget.
"""

import random
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from support.generator.biases import BIASES
from support.generator.expressions import COMPARISONS, Column, Expressions, one_spelling
from support.generator.tables import KEYS

_RESCANS = 30  # of an attached table: at table-scan level, each is a query of the scan endpoint
_FEW = 200


class Query(NamedTuple):
    sql: str
    ordered: bool


@dataclass(frozen=True)
class Relation:
    """An item of FROM, or a whole query, whose columns are then x0, x1 and so on."""

    sql: str
    columns: list
    rows: float


@dataclass(frozen=True)
class Place:
    """Where a query stands."""

    nest: int  # how many more levels of subqueries may follow
    outer: tuple = ()  # the columns of enclosing queries
    runs: float = 1  # how often PostgreSQL may evaluate it

    def inside(self):
        return replace(self, nest=self.nest - 1)

    def alone(self):
        return replace(self, outer=())

    def for_each(self, relation):
        return Place(self.nest - 1, tuple(relation.columns), self.runs * relation.rows)


def generate(tables, seed, number):
    rng = random.Random(f"query {seed} {number}")
    bias = rng.choice(BIASES)
    most = rng.choice(bias.scans)
    while True:
        query = _Statement(tables, rng, bias).query()
        scans = re.findall(r"\bv?(l[abs]|p[as]|[wy]) r\d", query.sql)
        unused = set(re.findall(r"\b([wy]) AS", query.sql)) - set(scans)
        if set(scans) & set(tables.lake) and not unused and len(scans) <= most and len(query.sql) < 250 * most + 250:
            return query


def _named(kinds, targets):
    pairs = enumerate(zip(kinds, targets, strict=True))
    return ", ".join(
        f"({target})::text AS x{n}" if kind == "text" else f"{target} AS x{n}" for n, (kind, target) in pairs
    )


def _spelled(kinds):
    return ", ".join(f"{one_spelling(kind, f'x{n}')} AS x{n}" for n, kind in enumerate(kinds))


def _outputs(kinds, targets, scope, rows):
    repeats = {column.sql: column.repeats for column in scope}
    pairs = enumerate(zip(kinds, targets, strict=True))
    return [Column(kind, f"x{n}", min(rows, repeats.get(target, rows))) for n, (kind, target) in pairs]


def _repeated(columns, times):
    return [column._replace(repeats=column.repeats * times) for column in columns]


class _Statement:
    def __init__(self, tables, rng, bias):
        self.bias = bias
        self.tables = tables
        self.rng = rng
        self.expressions = Expressions(rng, rng.choice(bias.depths))
        self.chance, self.pick = self.expressions.chance, self.expressions.pick
        self.budget = max(1000, 2.5 * tables.largest)
        self.aliases = 0
        self.ctes = []
        self.earlier = []  # uncorrelated items of FROM, to be repeated

    def query(self):
        definitions = []
        for name in self.pick([], [], [], [], [], [], ["w"], ["w"], ["w", "y"]):
            body = self.select(["int", *self.kinds()], Place(self.pick(0, 1)))
            definitions.append(f"{name} AS {self.pick('', '', 'MATERIALIZED ', 'NOT MATERIALIZED ')}({body.sql})")
            self.ctes.append(replace(body, sql=name))
        prefix = f"WITH {', '.join(definitions)} " if definitions else ""
        place = Place(self.pick(*self.bias.nests))
        body = (
            self.columns_of(self.filtered(place)) if self.chance(self.bias.star) else self.select(self.kinds(), place)
        )
        kinds = [column.kind for column in body.columns]
        if body.rows > _FEW and self.chance(0.7 if body.rows < 50_000 else 0.9):
            return Query(f"{prefix}SELECT {self.summary(kinds)} FROM ({body.sql}) z", False)
        if self.chance(0.3):
            return Query(f"{prefix}SELECT {_spelled(kinds)} FROM ({body.sql}) z ORDER BY {self.order(kinds)}", True)
        return Query(prefix + body.sql, False)

    def summary(self, kinds):
        """Aggregates that a wrong row would change, so that few rows need be compared."""
        targets = ["count(*)"]
        for n, kind in enumerate(kinds):
            if kind in ("int", "num"):
                targets.append(f"sum(x{n})")
            elif kind == "bool":
                targets.append(f"sum(x{n}::int)")
            else:
                value = one_spelling(kind, f"x{n}")
                targets.append(f"count(x{n}), {self.pick(f'min({value})', f'max({value})', f'count(DISTINCT x{n})')}")
        return ", ".join(targets)

    def kinds(self):
        return [self.expressions.kind() for _ in range(self.pick(*self.bias.widths))]

    def order(self, kinds):
        return ", ".join(self.expressions.direction(str(n + 1)) for n in range(len(kinds)))

    def alias(self):
        self.aliases += 1
        return f"r{self.aliases}"

    def key(self, scope):
        """An integer column, mostly one with few rows for each value."""
        integers = [column for column in scope if column.kind == "int"]
        least = min(column.repeats for column in integers)
        return self.rng.choice([c for c in integers if c.repeats <= least * 4] if self.chance(0.85) else integers)

    # Items of FROM

    def affordable(self, place):
        tables = [table for table in self.tables.all if table.rows * place.runs <= self.budget + 30_000]
        return [table for table in tables if place.runs <= _RESCANS or not table.attached]

    def table(self, place):
        tables = self.affordable(place) or self.tables.all[-1:]
        weights = {"la": 15 if self.tables.size == "large" else 5, "lb": 2, "ls": 1, "pa": 2, "ps": 2}
        (table,) = self.rng.choices(tables, [weights[table.name] for table in tables])
        alias = self.alias()
        keys = [Column("int", f"{alias}.{name}", repeats) for name, repeats in KEYS.items()]
        others = [Column(pool.kind, f"{alias}.{name}", table.rows) for name, pool in table.pools.items()]
        sql = f"{table.name} {alias}"
        if self.chance(0.1):
            sql = f"v{sql}"
        elif self.chance(0.03):  # only a whole sample has one right answer
            sql += " TABLESAMPLE BERNOULLI (100)"
        if self.chance(0.1):
            others += [Column("bool", f"({alias} IS {test})", table.rows) for test in ("NULL", "NOT NULL")]
        return Relation(sql, keys + others, table.rows)

    def aliased(self, sql, relation):
        alias = self.alias()
        columns = [column._replace(sql=f"{alias}.{column.sql}") for column in relation.columns]
        return Relation(f"{sql} {alias}", columns, relation.rows)

    def again(self, relation):
        """The same text under new aliases."""
        aliases = {old: self.alias() for old in dict.fromkeys(re.findall(r"\br\d+\b", relation.sql))}

        def renamed(sql):
            return re.sub(r"\br\d+\b", lambda match: aliases[match[0]], sql)

        columns = [column._replace(sql=renamed(column.sql)) for column in relation.columns]
        return Relation(renamed(relation.sql), columns, relation.rows)

    def source(self, place):
        if self.ctes and place.runs == 1 and self.chance(0.6):
            cte = self.rng.choice(self.ctes)
            return self.aliased(cte.sql, cte)
        if self.chance(self.bias.ranked):
            return self.ranked(place)
        if place.nest > 0 and self.chance(0.22):
            body = self.select(["int", *self.kinds()], place.inside())
            return self.aliased(f"{'LATERAL ' if place.outer else ''}({body.sql})", body)
        return self.table(place)

    def joined(self, place):
        if self.earlier and place.runs == 1 and self.chance(0.5):
            return self.again(self.rng.choice(self.earlier))
        relation = first = self.source(place if self.chance(0.3) else place.alone())
        for _ in range(self.pick(*self.bias.joins)):
            relation = self.join(relation, first, place) or relation
        if relation.rows * place.runs * 3 <= self.budget and self.chance(0.06):
            relation = self.expanded(relation)
        if not place.outer and place.runs == 1:
            self.earlier.append(relation)
        return relation

    def expanded(self, left):
        """A lateral function, which makes up to three rows of each."""
        first, second = (f"({self.expressions.any('int', left.columns, 0)})::int8" for _ in range(2))
        items, series = f"unnest(array_remove(ARRAY[{first}, {second}], 1))", f"generate_series(1, {second} % 4)"
        function = self.pick(items, series, f"ROWS FROM ({series})")
        alias, kind = self.alias(), self.pick("JOIN", "LEFT JOIN")
        names = self.pick(["x"], ["x", "n"])
        right = f"{function}{' WITH ORDINALITY' * (len(names) - 1)} {alias}({', '.join(names)})"
        columns = _repeated(left.columns, 3) + [Column("int", f"{alias}.{name}", left.rows * 3) for name in names]
        condition = self.pick("true", "true", f"{alias}.x > 1")
        return Relation(f"{left.sql} {kind} {right} ON {condition}", columns, left.rows * 3)

    def join(self, left, first, place):
        """None if it would be too large."""
        outer = self.pick("LEFT JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
        kind = outer if self.chance(self.bias.outer_join) else "JOIN"
        if not place.outer and self.chance(self.bias.self_join):
            right = self.again(first)
        elif kind in ("JOIN", "LEFT JOIN") and left.rows * place.runs <= _RESCANS and self.chance(0.4):
            right = self.source(replace(place.for_each(left), nest=place.nest))
        else:
            right = self.source(place.alone())
        if kind != "FULL JOIN" and left.rows * right.rows * place.runs <= self.budget * 2 and self.chance(0.6):
            condition, per_left, per_right = self.link(left.columns, right.columns), right.rows, left.rows
        else:
            left_key, right_key = self.key(left.columns), self.key(right.columns)
            condition = f"{left_key.sql} = {right_key.sql}"
            per_left, per_right = min(right_key.repeats, right.rows), min(left_key.repeats, left.rows)
        rows = min(left.rows * per_left, right.rows * per_right)
        if rows * place.runs > self.budget * 2:
            return None
        if kind != "JOIN" and self.chance(self.bias.no_match):
            side = left if kind == "RIGHT JOIN" else right
            condition += f" AND {self.key(side.columns).sql} {self.pick('< -20', '> 2000000', '= 3')}"
        elif self.chance(self.bias.condition / 2):
            condition += f" AND {self.expressions.condition(left.columns + right.columns)}"
        if kind != "JOIN":
            rows = max(rows, left.rows + right.rows)
        columns = _repeated(left.columns, per_left) + _repeated(right.columns, per_right)
        return Relation(f"{left.sql} {kind} {right.sql} ON {condition}", columns, rows)

    def link(self, left, right):
        if self.chance(0.15):
            return self.expressions.condition([*left, *right])
        kind = self.pick("int", "int", "int", "text", "num", "date")
        operator = "=" if self.chance(0.85) else self.rng.choice(COMPARISONS)
        other = self.expressions.any(kind, right, self.pick(0, 0, 0, 1))
        return f"{self.expressions.column(kind, left)} {operator} {other}"

    def ranked(self, place):
        """A table filtered on a window function. Of rows that tie, only what they have in common is shown."""
        table = self.table(place)
        alias, inner = table.sql.split()[1], self.alias()
        columns = [column for column in table.columns if column.kind != "json"]
        group = Column("int", f"{alias}.g") if self.chance(0.6) else self.rng.choice(columns)
        by = self.pick(Column("int", f"{alias}.o"), self.rng.choice(columns))
        shown = [self.key(table.columns), *self.rng.sample(columns, 2)]
        kinds = [column.kind for column in (*shown, group, by)]
        targets = [one_spelling(column.kind, column.sql) for column in (*shown, group, by)]
        function = "row_number()" if self.chance(0.7) else self.pick("rank()", "dense_rank()", "ntile(3)")
        order = self.expressions.direction(targets[-1])
        visible = [f"{inner}.x{n}" for n in range(len(kinds))]
        if "rank" not in function:
            if self.chance(0.2):
                order += f", {self.expressions.direction(f'{alias}.id')}"
            elif by.sql == f"{alias}.o":  # only its NULLs tie
                visible[:3] = [f"CASE WHEN {visible[-1]} IS NOT NULL THEN {sql} END" for sql in visible[:3]]
            else:
                kinds, targets, visible = kinds[3:], targets[3:], visible[:2]
        partition = f"PARTITION BY {targets[-2]} " if self.chance(0.9) else ""
        if not partition:
            visible[-2] = self.expressions.constant(kinds[-2])
        where = f" WHERE {self.expressions.condition(table.columns)}" if self.chance(0.2) else ""
        rows = f"SELECT {_named(kinds, targets)}, {function} OVER ({partition}ORDER BY {order}) AS n"
        test = self.pick("= 1", "= 1", "= 1", "= 1", "<= 1", "<= 2", "< 4", "= 2", "> 1", "BETWEEN 2 AND 3")
        outputs = _named([*kinds, "int"], [*visible, f"{inner}.n"])
        sql = f"(SELECT {outputs} FROM ({rows} FROM {table.sql}{where}) {inner} WHERE {inner}.n {test})"
        columns = _outputs([*kinds, "int"], [*targets, "n"], table.columns if partition else [], table.rows)
        return self.aliased(sql, Relation(sql, columns, table.rows))

    # Subqueries in expressions

    def subqueries(self, relation, place):
        """What Expressions calls for a subquery that is evaluated on the rows of `relation`."""

        def subquery(kind):
            if kind == "json":
                return None
            each = place.for_each(relation)
            correlated = self.chance(0.7) and self.affordable(each)
            inner = self.source(each) if correlated else self.joined(place.inside().alone())
            rest = f"FROM {inner.sql}"
            if correlated:
                rest += f" WHERE {self.link(relation.columns, inner.columns)}"
            elif self.chance(0.5):
                rest += f" WHERE {self.expressions.condition(inner.columns)}"
            if kind != "bool":
                return f"(SELECT {self.expressions.aggregate(kind, inner.columns)} {rest})"
            if correlated and self.chance(0.5):
                return f"({self.pick('', 'NOT ')}EXISTS (SELECT {rest}))"
            return self.comparison(relation, inner, rest, hashed=inner.rows * each.runs > self.budget * 10)

        return subquery if place.nest > 0 else None

    def comparison(self, relation, inner, rest, hashed):
        kind = self.pick("int", "int", "text", "num")
        test = self.pick("IN", "NOT IN") if hashed else self.pick("IN", "NOT IN", "> ANY", "<= ALL", "<> ANY", "= ALL")
        rows = f"(SELECT {self.expressions.any(kind, inner.columns)} {rest})"
        value = self.expressions.column(kind, relation.columns)
        if kind == "int" and self.chance(0.3):
            return f"CASE WHEN {value} <> 0 THEN 12 / {value} {test} {rows} END"
        return f"({value} {test} {rows})"

    def semi_join(self, relation, place):
        inner = self.joined(place.inside().alone())
        outer_key, inner_key = self.key(relation.columns), self.key(inner.columns)
        where = f"{inner_key.sql} = {outer_key.sql}"
        if relation.rows * min(inner_key.repeats, inner.rows) * place.runs > self.budget * 10:
            return f"{outer_key.sql} IN (SELECT {inner_key.sql} FROM {inner.sql})"
        if self.chance(0.5):
            where += f" AND {self.expressions.condition(inner.columns + relation.columns)}"
        return f"{self.pick('', 'NOT ')}EXISTS (SELECT FROM {inner.sql} WHERE {where})"

    # Queries

    def select(self, kinds, place):
        roll = self.rng.random()
        if place.nest > 0 and roll < self.bias.set_operation:
            return self.set_operation(kinds, place)
        if place.nest > 0 and roll > 0.9:
            return self.limited(kinds, place)
        return self.projected(kinds, self.filtered(place), place)

    def filtered(self, place):
        """A FROM clause with its WHERE."""
        relation = self.joined(place)
        conditions = []
        if place.outer and self.chance(0.7):
            conditions.append(self.link(place.outer, relation.columns))
        if place.nest > 0 and not place.outer and self.chance(0.1):
            conditions.append(self.semi_join(relation, place))
        if self.chance(self.bias.condition):
            conditions.append(self.expressions.condition(relation.columns, self.subqueries(relation, place)))
        if conditions:
            relation = replace(relation, sql=f"{relation.sql} WHERE {' AND '.join(conditions)}")
        return relation

    def columns_of(self, relation):
        """Much like SELECT *, so that a wrong value anywhere in a row shows."""
        columns = [column for column in relation.columns if column.kind != "json"]
        columns = self.rng.sample(columns, min(len(columns), 6))
        kinds, targets = [column.kind for column in columns], [column.sql for column in columns]
        sql = f"SELECT {_named(kinds, targets)} FROM {relation.sql}"
        return Relation(sql, _outputs(kinds, targets, columns, relation.rows), relation.rows)

    def projected(self, kinds, relation, place):
        if self.chance(self.bias.grouped):
            return self.grouped(kinds, relation)
        subquery = self.subqueries(relation, place)
        targets = []
        for kind in kinds:
            if not targets and kind == "int" and self.chance(0.6):
                targets.append(self.key(relation.columns).sql)
            elif self.chance(0.08):
                targets.append(self.window(kind, relation))
            else:
                targets.append(self.expressions.any(kind, relation.columns, subquery=subquery))
        columns = _outputs(kinds, targets, relation.columns, relation.rows)
        return Relation(f"SELECT {_named(kinds, targets)} FROM {relation.sql}", columns, relation.rows)

    def set_operation(self, kinds, place):
        inside = place.inside()
        if not place.outer and self.chance(
            self.bias.same_rows
        ):  # both sides have the same rows, and take other things from them
            relation = self.filtered(inside)
            left, right = self.projected(kinds, relation, inside), self.projected(kinds, self.again(relation), inside)
        else:
            left, right = self.select(kinds, inside), self.select(kinds, inside)
        pairs = zip(left.columns, right.columns, strict=True)
        columns = [one._replace(repeats=one.repeats + other.repeats) for one, other in pairs]
        if self.chance(0.6):
            sql = f"({left.sql}) UNION ALL ({right.sql})"
        else:
            operation = self.pick(" UNION ", " INTERSECT ", " EXCEPT ", " EXCEPT ALL ", " INTERSECT ALL ")
            sql = operation.join(f"SELECT {_spelled(kinds)} FROM ({side.sql}) z" for side in (left, right))
        return Relation(sql, columns, left.rows + right.rows)

    def limited(self, kinds, place):
        body = self.select(kinds, place.inside())
        rows, order = f"{_spelled(kinds)} FROM ({body.sql}) z", self.order(kinds)
        if self.chance(0.4):
            limit = self.pick(0, 1, 3, 5, 20)
            sql = f"SELECT {rows} ORDER BY {order} LIMIT {limit} OFFSET {self.pick(0, 0, 1, 2)}"
            return Relation(sql, body.columns, max(limit, 1))
        sql = self.pick(
            f"SELECT DISTINCT {rows}",
            f"SELECT DISTINCT ON (1) {rows} ORDER BY {order} OFFSET 0",
            f"SELECT {rows} ORDER BY {self.expressions.direction('1')} FETCH FIRST (2) ROWS WITH TIES",
        )
        return replace(body, sql=sql)

    def window(self, kind, relation):
        """Only functions and frames that treat peers alike, since the order has ties."""
        scope, expressions = relation.columns, self.expressions
        key = self.key(scope)
        partition = self.pick(
            "", f"PARTITION BY {key.sql}", f"PARTITION BY {expressions.column(expressions.kind(), scope)}"
        )
        order = f" ORDER BY {expressions.direction(expressions.any(expressions.kind(), scope))}"
        if kind == "int" and self.chance(0.5):
            return f"{self.pick('rank', 'dense_rank')}() OVER ({partition}{order})"
        if relation.rows <= _FEW or (partition.endswith(key.sql) and key.repeats <= 16):  # these frames are quadratic
            order += self.pick("", " GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING", " RANGE CURRENT ROW EXCLUDE GROUP")
        return expressions.aggregate(kind, scope, f" OVER ({partition}{self.pick(order, order, '')})")

    def grouped(self, kinds, relation):
        """Keys and arguments come from a subquery, so that no constant or outer column stands in for one."""
        alias, expressions = self.alias(), self.expressions
        shuffled = self.rng.sample(relation.columns, len(relation.columns))
        used = list({column.kind: column for column in shuffled if column.kind in (*kinds, "int")}.values())
        used += shuffled[:2]
        key_kinds = self.rng.choices([*kinds, "int", "text"], k=self.pick(0, 1, 1, 1, 2))
        key_targets = [one_spelling(kind, expressions.any(kind, relation.columns)) for kind in key_kinds]
        inner_kinds = [column.kind for column in used] + key_kinds
        inner = f"SELECT {_named(inner_kinds, [column.sql for column in used] + key_targets)} FROM {relation.sql}"
        columns = [Column(kind, f"{alias}.x{n}") for n, kind in enumerate(inner_kinds)]
        keys = columns[len(used) :]
        groups, rows = "()", 1
        if keys:
            form = self.pick("{}", "{}", "{}", "{}", "ROLLUP ({})", "CUBE ({})")
            groups, rows = form.format(", ".join(key.sql for key in keys)), relation.rows + 1
            if len(keys) == 1:
                keys = [keys[0]._replace(repeats=1)]
        aggregates = [Column(kind, expressions.aggregate(kind, columns)) for kind in (*kinds, self.pick("int", "num"))]
        targets = [expressions.any(kind, keys + aggregates, min(expressions.depth, self.pick(0, 1))) for kind in kinds]
        having = (
            f" HAVING {expressions.condition(self.pick(aggregates[-1:], keys + aggregates))}"
            if self.chance(self.bias.having)
            else ""
        )
        numbers = [column for column in columns if column.kind in ("int", "num")]
        if self.bias.threshold and numbers and self.chance(self.bias.threshold):
            having = f" HAVING sum({self.rng.choice(numbers).sql}) {self.pick('>', '>=', '<>')} {self.pick(0, 1, 20)}"
        sql = f"SELECT {_named(kinds, targets)} FROM ({inner}) {alias} GROUP BY {groups}{having}"
        return Relation(sql, _outputs(kinds, targets, keys, rows), rows)
