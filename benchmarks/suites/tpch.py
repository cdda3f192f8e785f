"""The 17 TPC-H queries that read `lineitem`, with that table in Parquet and the rest in PostgreSQL, with primary keys.

*Cold* runs start with pgmoor's caches empty. The others may read
[copies of hot columns](pushdown.md#copies-of-hot-columns). In the last two,
pgbench writes to PostgreSQL throughout, also while the
peer runs: it inserts into a table that no query reads, or it updates random rows of `orders`. Each multiple is of the
peer's speed under the same condition.

The timed updates lower `o_totalprice` and spare the orders that Q18 returns, so each answer must still be the idle one.
Afterwards, updates change the other columns too, and the queries that read `orders` are compared with plain PostgreSQL
under one exported snapshot, as is a total that any one missed update would change.
"""

from collections.abc import Iterator

from benchmarks import answers, writers
from benchmarks.bench import Bench
from benchmarks.comparison import PEER, Comparison
from benchmarks.comparison import measure as measure

CORE = ["Q3", "Q5", "Q6", "Q10", "Q12"]
COMMITS, UPDATES = 200, 50

_PRICE = "o_totalprice = o_totalprice - 0.01"
_EVERYTHING = f"""{_PRICE}, o_custkey = 1 + :n % 1000, o_orderdate = o_orderdate - 200, o_shippriority = 1,
    o_orderpriority = CASE o_orderpriority WHEN '1-URGENT' THEN '5-LOW' ELSE '1-URGENT' END,
    o_orderstatus = CASE o_orderstatus WHEN 'F' THEN 'O' ELSE 'F' END"""
_TOTAL = """SELECT o_orderpriority, o_orderstatus, o_shippriority, count(*), sum(o_totalprice), sum(o_custkey),
    sum(o_orderdate - DATE '1992-01-01') FROM orders JOIN lineitem ON l_orderkey = o_orderkey WHERE l_linenumber = 1
    GROUP BY 1, 2, 3 ORDER BY o_orderpriority, o_orderstatus, o_shippriority"""


def chosen(bench: Bench) -> dict[str, str]:
    queries = {number: sql for number, sql in bench.peer.queries("tpch").items() if "lineitem" in sql}
    if unknown := [number for number in bench.options.queries if number not in queries]:
        raise answers.WrongAnswer(f"Q{unknown[0]} is not among the queries that read lineitem: {list(queries)}")
    return {f"Q{number}": queries[number] for number in bench.options.queries or queries}


def run(bench: Bench) -> Iterator[str]:
    queries = chosen(bench)
    comparison = Comparison(bench, "TPC-H", queries)
    comparison.run("cold", 1, cold=True)
    bench.warm(list(queries.values()))
    if speedups := comparison.run("warm", 3):
        least = min(speedups, key=speedups.__getitem__)
        bench.goal(f"TPC-H, warm, the query with the least gain ({least})", speedups[least], 1, PEER)

    spared = [int(row[2] or 0) for row in bench.oracle(queries["Q18"]).rows] if "Q18" in queries else []
    with writers.tables(bench):
        bench.warm(list(queries.values()))
        with writers.writing(bench, writers.INSERT, COMMITS) as commits:
            comparison.run(f"{COMMITS} commits/s elsewhere", 2)
        with writers.writing(bench, writers.update(bench, _PRICE, spared), UPDATES) as updates:
            comparison.run(f"{UPDATES} updates/s of orders", 1.5)
        yield comparison.table(CORE)

        affected = {name: sql for name, sql in queries.items() if "orders" in sql}
        bench.warm([_TOTAL])
        with writers.writing(bench, writers.update(bench, _EVERYTHING, []), UPDATES):
            for name, sql in [("the total", _TOTAL), *affected.items(), ("the total", _TOTAL)]:
                with bench.measuring(f"{name}, under changes"):
                    _check_live(bench, sql)
    yield f"The writer achieved {commits[0]:.0f} commits/s and {updates[0]:.0f} updates/s."


def _check_live(bench: Bench, sql: str) -> None:
    with bench.connect(bench.plain_url) as plain, bench.connect(bench.gateway.url) as moored:
        plain.execute("SET statement_timeout = 0")
        for connection in plain, moored:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        [(snapshot,)] = plain.execute("SELECT pg_export_snapshot()").fetchall()
        moored.execute(f"SET TRANSACTION SNAPSHOT '{snapshot}'")
        ours = answers.read(moored.execute(sql).pgresult)
        answers.check(sql, ours, answers.read(plain.execute(answers.with_ties(sql)).pgresult))
