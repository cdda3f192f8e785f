"""Reads DuckDB's plan as a tree of Operators whose leaves name their tables.

DuckDB prints neither alias nor file for a Parquet scan, but it does print column aliases. So where a job reads several
attached tables, each scan's columns are aliased with a tag, which is read off the plan and then removed.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import duckdb

from pgmoor.engine.jobs import Job, Operator
from pgmoor.engine.worker.loading import STAND_IN, stand_in_sizes
from pgmoor.sql.brackets import closing
from pgmoor.sql.lexer import tokenize
from pgmoor.sql.quoting import identifier

_Node = dict[str, Any]

_WRAPPERS = ("RESULT_COLLECTOR", "EXPLAIN_ANALYZE")
_ESTIMATE = "Estimated Cardinality"
_HIDDEN = {_ESTIMATE, "Function", "Filename(s)", "File Filters", "Table"}
_TAG = re.compile(r"pgmoor_scan_(\d+)_")
_VIRTUAL_COLUMNS = ("file_row_number", "file_index", "filename")


@dataclass(frozen=True)
class _Scan:
    """A scan is one `read_parquet(...) AS alias [(columns)]` of the job's SQL."""

    call: str
    alias: str
    start: int
    end: int


class Explainer:
    def __init__(self, connection: duckdb.DuckDBPyConnection, job: Job) -> None:
        self.connection = connection
        self.job = job
        self.scans = [scan for scan in _find_scans(job.sql) if scan.alias in job.tables]
        self.ambiguous = len({job.tables[scan.alias] for scan in self.scans}) > 1
        self.unseen = list(self.scans)
        self.stand_ins = {str(rows): name for name, rows in stand_in_sizes(job).items()}

    def plan(self, analyze: bool) -> Operator:
        sql = self._tagged_sql() if self.ambiguous else self.job.sql
        root = self._root(sql, analyze)
        seen = {int(number) for number in _TAG.findall(json.dumps(root))}
        self.unseen = [scan for number, scan in enumerate(self.scans) if number not in seen]
        plan = self._operator(root)
        if not self.job.conceals:
            return plan
        leaves = tuple(Operator("SCAN", {"Table": name}, ()) for name in dict.fromkeys(self.job.tables.values()))
        return Operator("SECURITY_BARRIER", {}, leaves, None, plan.actual_rows, plan.seconds)

    def _root(self, sql: str, analyze: bool) -> _Node:
        options = "ANALYZE, FORMAT JSON" if analyze else "FORMAT JSON"
        document = json.loads(self.connection.execute(f"EXPLAIN ({options}) {sql}").fetchall()[0][1])
        if analyze and "operator" not in document:  # answered from the files' statistics, so nothing was profiled
            return self._root(sql, False)
        node: _Node = document["operator"][0] if analyze else document[0]
        while node["name"] in _WRAPPERS:
            node = node["children"][0]
        return node

    def _tagged_sql(self) -> str:
        sql = self.job.sql
        for number, scan in reversed(list(enumerate(self.scans))):
            names = self.connection.sql(f"FROM {sql[scan.start : scan.end]}").columns
            tagged = [identifier(f"pgmoor_scan_{number}_{name}") for name in names]
            targets = [f"{tag} AS {identifier(name)}" for tag, name in zip(tagged, names, strict=True)]
            taken = {name.lower() for name in names}
            targets += [name for name in _VIRTUAL_COLUMNS if name not in taken]
            source = f"(SELECT {', '.join(targets)} FROM {scan.call} AS t({', '.join(tagged)}))"
            sql = f"{sql[: scan.start]}{source} AS {identifier(scan.alias)}{sql[scan.end :]}"
        return sql

    def _operator(self, node: _Node) -> Operator:
        name, info = node["name"].strip(), node.get("extra_info", {})
        details = {key: ", ".join(value) if isinstance(value, list) else str(value) for key, value in info.items()}
        table = None
        if name == "READ_PARQUET" and self.scans:
            table = self.job.tables[self._scan_of(details).alias]
        elif name == "RANGE" and (local := self.stand_ins.get(details.get(_ESTIMATE, ""))):
            name, table = "POSTGRES_SCAN", self.job.tables[local]
        elif name == "PROJECTION" and STAND_IN in details.get("Projections", ""):
            return self._operator(node["children"][0])
        elif name == "SEQ_SCAN":
            local = next(token.value for token in reversed(list(tokenize(details["Table"]))))
            if local not in self.job.tables and any(side.name == local for side in self.job.side_tables):
                name = "DELETED_ROWS"
            else:
                name, table = "POSTGRES_SCAN", self.job.tables.get(local, local)
            details.pop("Type", None)
            if local in self.job.cached:
                name = "READ_PARQUET" if local.startswith("lake") else name
                details["Source"] = "cached columns"
            elif local.startswith("lake") and local in self.job.tables:
                name, details["Source"] = "READ_PARQUET", "rows read first, for their keys"
        shown = {key: _TAG.sub("", value) for key, value in details.items() if value and key not in _HIDDEN}
        if table:
            shown = {"Table": table, **shown}
        children = tuple(self._operator(child) for child in node.get("children", ()))
        estimate = int(details[_ESTIMATE]) if _ESTIMATE in details else None
        return Operator(name, shown, children, estimate, node.get("intermediate_rows"), node.get("timing"))

    def _scan_of(self, details: dict[str, str]) -> _Scan:
        if not self.ambiguous:
            return self.scans[0]
        if tag := _TAG.search(" ".join(details.values())):
            return self.scans[int(tag[1])]
        # A scan that reads no column shows no tag. It has no filter either, so its estimate is its table's.
        candidates = self.unseen or list(self.scans)
        scan = next((scan for scan in candidates if self._estimate(scan) == details.get(_ESTIMATE)), candidates[0])
        candidates.remove(scan)
        return scan

    def _estimate(self, scan: _Scan) -> str:
        return str(self._root(f"FROM {scan.call}", False)["extra_info"].get(_ESTIMATE))


def _find_scans(sql: str) -> Iterator[_Scan]:
    tokens = list(tokenize(sql))
    keys = [*(token.key for token in tokens), "", "", ""]
    for index, token in enumerate(tokens):
        if keys[index : index + 2] == ["read_parquet", "("] and keys[(close := closing(tokens, index + 1)) + 1] == "as":
            last = closing(tokens, close + 3) if keys[close + 3] == "(" else close + 2
            yield _Scan(sql[token.start : tokens[close].end], tokens[close + 2].value, token.start, tokens[last].end)
