"""What 10,000 aliases cost a point query of a local table that uses none, and what using one costs.

A statement whose shape is new to the session must be lexed, which costs more than the lookup.
"""

import time
from collections.abc import Iterator
from statistics import median

from benchmarks import answers
from benchmarks.answers import Connection
from benchmarks.bench import Bench
from benchmarks.report import table

ALIASES, BATCH, ROUNDS_PER_RUN = 10_000, 200, 8
REAL = "public.aliased"
USES = {"a table alias": "alias_5000", "a storage alias": "place.aliased"}
STATEMENTS = {
    "prepared": "SELECT v FROM {table} WHERE k = %s",
    "text, new constants": "SELECT v FROM {table} WHERE k = {key}",
    "text, all new": "SELECT v AS v{key} FROM {table} WHERE k = {key}",
}

# As many CREATE ALIAS statements in every round would take minutes, so the rows of one are copied.
_DEFINE = f"""
INSERT INTO pgmoor.alias_names (name) SELECT 'alias_' || n FROM generate_series(2, {ALIASES - 1}) n;
INSERT INTO pgmoor.table_aliases SELECT 'alias_' || n, owner, owner_name, stamp, target, in_storage
FROM pgmoor.table_aliases, generate_series(2, {ALIASES - 1}) n
"""
_CLEAR = "TRUNCATE pgmoor.table_aliases, pgmoor.storage_aliases, pgmoor.alias_names; NOTIFY pgmoor_aliases, 'reload'"


def run(bench: Bench) -> Iterator[str]:
    with bench.measuring("aliases"), bench.connect(bench.gateway.url) as moored, bench.connect(bench.url) as direct:
        direct.execute(f"DROP TABLE IF EXISTS {REAL}; CREATE TABLE {REAL} (k int PRIMARY KEY, v int)")
        bench.callback(_drop, bench)
        direct.execute(f"INSERT INTO {REAL} SELECT n, n FROM generate_series(1, 1000) n; ANALYZE {REAL}")
        rounds = [_round(moored, direct) for _ in range(bench.options.runs * ROUNDS_PER_RUN)]
        direct.execute(_CLEAR)
        ms = {key: median(each[key] for each in rounds) * 1000 for key in rounds[0]}
        lines = []
        for form in STATEMENTS:
            ratio = median(each[form, "none"] / each[form, REAL] for each in rounds)
            rates = [f"{1000 / ms[form, name]:,.0f}" for name in (REAL, "none")]
            lines.append([form, *rates, f"{ratio:.2f}"])
        yield table(["Statement", f"{ALIASES:,} defined, per second", "None defined, per second", "Rate kept"], lines)
        lines = []
        for form in STATEMENTS:
            for label, name in USES.items():
                aliased, real = ms[form, name], ms[form, REAL]
                lines.append([form, label, *(f"{each:.3f}" for each in (aliased, real, aliased - real))])
        yield table(["Statement", "Through", "Alias, ms", "Real name, ms", "Added, ms"], lines, labels=2)


def _round(moored: Connection, direct: Connection) -> dict[tuple[str, str], float]:
    """One gateway without aliases and then with them, so that both figures see the same process and the same noise."""
    direct.execute(_CLEAR)
    time.sleep(0.05)  # for the gateway to forget the names
    times = {(form, "none"): _seconds(moored, REAL, sql) for form, sql in STATEMENTS.items()}
    moored.execute(f"CREATE PUBLIC ALIAS alias_1 FOR {REAL}")
    direct.execute(_DEFINE)
    moored.execute("CREATE PUBLIC ALIAS place FOR STORAGE public")  # returns once the gateway knows every name
    time.sleep(0.05)
    for name in REAL, *USES.values():
        times |= {(form, name): _seconds(moored, name, sql) for form, sql in STATEMENTS.items()}
    return times


def _seconds(moored: Connection, name: str, template: str) -> float:
    """The median of a batch."""
    prepared, times = "%s" in template, []
    moored.prepare_threshold = 0 if prepared else None
    for key in range(1, BATCH + 1):
        query = template.format(table=name, key=key)
        started = time.perf_counter()
        rows = moored.execute(query, [key] if prepared else None).fetchall()
        times.append(time.perf_counter() - started)
        answers.require("rows", rows, [(key,)])
    return median(times)


def _drop(bench: Bench) -> None:
    with bench.connect(bench.url) as direct:
        direct.execute(f"DROP TABLE {REAL}")
