"""Reads EXPLAIN's options, and prints its output in PostgreSQL's four formats."""

import json
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from xml.etree import ElementTree

from pgmoor.engine.jobs import Operator
from pgmoor.execute.results import FragmentJob
from pgmoor.plan.split import Level
from pgmoor.query.blockers import Blocker
from pgmoor.scan.fragments import TOKEN
from pgmoor.sql.lexer import tokenize
from pgmoor.sql.quoting import pg_literal
from pgmoor.sql.reader import TokenReader
from pgmoor.storage.reading import Traffic

Node = dict[str, Any]
Translate = Callable[[str], Awaitable[str]]

_OFF = ("false", "off", "0")
_MEASURES = ("Node Type", "Plans", "Plan Rows", "Actual Rows", "Actual Total Time", "Custom Plan Provider")
_NAMING = ("Table", "Source")
_NAME = re.compile(r"\bc[0-9]+\b")
_FOREIGN_SCAN = re.compile(r"( *(?:->  )?)Foreign Scan on (.*)")
_LONG_ARRAY = re.compile(r"'\{(?:[^']|''){200,}+'(?=::text\[\])")  # a fragment's rows, as a parameter


@dataclass(frozen=True)
class Options:
    given: dict[str, str]

    @classmethod
    def read(cls, reader: TokenReader) -> "Options":
        """Read up to the query. PostgreSQL checks the options when it parses the statement."""
        given = {}
        following = reader.peek(1)
        if following and following.key not in ("select", "with", "values", "table", "(") and reader.accept("("):
            while not reader.accept(")"):
                name = reader.name()
                value = reader.peek()
                given[name] = "on" if not value or value.key in (",", ")") else reader.take("a value", value.kind).value
                reader.accept(",")
        for name in ("analyze", "analyse", "verbose"):
            if reader.accept(name):
                given[name] = "on"
        return cls({name.replace("analyse", "analyze"): value.lower() for name, value in given.items()})

    def on(self, name: str, default: bool = False) -> bool:
        return self.given[name] not in _OFF if name in self.given else default

    @property
    def analyze(self) -> bool:
        return self.on("analyze")

    @property
    def timed(self) -> bool:
        return self.analyze and self.on("summary", True)

    @property
    def format(self) -> str:
        return self.given.get("format", "text")

    def prefix(self) -> str:
        """Write the same EXPLAIN for PostgreSQL, in a format that is easy to read back."""
        given = self.given | {"format": "text" if self.format == "text" else "json"}
        return f"EXPLAIN ({', '.join(f'{name} {pg_literal(value)}' for name, value in given.items())}) "


def _counters(traffic: Traffic) -> Node:
    files = {"Files Read": traffic.files_read, "Files Pruned": traffic.files_pruned}
    remote = {"Requests": traffic.requests, "Cached Bytes": traffic.cached_bytes, "Remote Bytes": traffic.remote_bytes}
    return files | remote if any(remote.values()) else files


def custom_scan(
    root: Operator, traffic: Traffic, fragment: FragmentJob, options: Options, seconds: float, hidden: bool
) -> Node:
    """Describe a fragment. With `hidden` columns it shows no expressions, which can hold values of the files."""

    def describe(operator: Operator) -> Node:
        node: Node = {"Node Type": operator.name}
        if options.on("costs", True) and operator.estimated_rows is not None:
            node["Plan Rows"] = operator.estimated_rows
        if operator.seconds is not None and options.on("timing", True):
            node["Actual Total Time"] = round(operator.seconds * 1000, 3)
        if operator.actual_rows is not None:
            node["Actual Rows"] = operator.actual_rows
        for label, text in operator.details.items():
            if not hidden or label in _NAMING:
                node[label] = _NAME.sub(rename, text)
        if operator.children:
            node["Plans"] = [describe(child) for child in operator.children]
        return node

    def rename(match: re.Match[str]) -> str:
        return fragment.translation.names.get(match[0], match[0])

    top = describe(replace(root, name="Custom Scan", details={}, children=(root,), seconds=root.seconds and seconds))
    plans = top.pop("Plans")
    top |= fragment.notes
    if options.on("verbose") and not hidden:
        top["Pushdown SQL"] = fragment.display_sql
    if options.analyze:
        traffic = replace(traffic)
        traffic.add(fragment.probed)
        read = sum(scan.files_read for scan in fragment.scans)
        top |= _counters(replace(traffic, files_read=read, files_pruned=sum(s.files_pruned for s in fragment.scans)))
    return top | {"Custom Plan Provider": "pgmoor", "Plans": plans}


def _attached_name(target: str, attached: frozenset[str]) -> str | None:
    tokens = list(tokenize(target))
    name = tokens[2 if tokens[1:] and tokens[1].key == "." else 0].value
    return name if name in attached else None


def _without_rows(text: str) -> str:
    """Leave out a fragment's rows, or the token that stands for them."""
    return TOKEN.sub("...", _LONG_ARRAY.sub("'{...}'", text))


async def annotate_text(lines: list[str], attached: frozenset[str], translate: Translate) -> list[str]:
    result: list[str] = []
    leaf: list[str] = []
    depth = 0
    for line in lines:
        text = line.lstrip(" ")
        if leaf and (len(line) - len(text) <= depth or text.startswith(("->", "SubPlan", "InitPlan"))):
            result += leaf
            leaf = []
        if (scan := _FOREIGN_SCAN.fullmatch(line)) and (name := _attached_name(scan[2], attached)):
            line = f"{scan[1]}Custom Scan on {scan[2]}"
            depth = len(scan[1])
            leaf = [f"{' ' * depth}  ->  READ_PARQUET", f"{' ' * depth}        Table: {name}"]
        elif text.startswith("Remote SQL: ") and 'pgmoor."' in text:
            line = f"{line[: -len(text)]}Pushdown SQL: {await translate(text.removeprefix('Remote SQL: '))}"
        result.append(_without_rows(line))
    return result + leaf


async def annotate_json(node: Any, attached: frozenset[str], translate: Translate) -> Any:
    if isinstance(node, list):
        return [await annotate_json(item, attached, translate) for item in node]
    if not isinstance(node, dict):
        return _without_rows(node) if isinstance(node, str) else node
    node = {key: await annotate_json(value, attached, translate) for key, value in node.items()}
    if node.get("Node Type") == "Foreign Scan" and node.get("Relation Name") in attached:
        node |= {"Node Type": "Custom Scan", "Custom Plan Provider": "pgmoor"}
        if "Remote SQL" in node:
            node["Pushdown SQL"] = await translate(node.pop("Remote SQL"))
        node["Plans"] = [*node.get("Plans", ()), {"Node Type": "READ_PARQUET", "Table": node["Relation Name"]}]
    return node


@dataclass(frozen=True)
class Report:
    level: Level
    blockers: tuple[Blocker, ...]
    body: Node | list[str]  # a document with a "Plan", or PostgreSQL's lines
    fragments: tuple[Node, ...] = ()
    traffic: Traffic = field(default_factory=Traffic)  # of all the table scans in PostgreSQL's plan

    @property
    def _totals(self) -> Node:
        return _counters(self.traffic) if self.traffic != Traffic() else {}

    def render(self, options: Options) -> list[str]:
        blockers = [
            {"Category": b.category, "Description": b.description} | ({"Hint": b.hint} if b.hint else {})
            for b in self.blockers
        ]
        if options.format == "text":
            return list(self._text(blockers))
        assert isinstance(self.body, dict)
        extras = {
            "Fragments": list(self.fragments),
            "Pushdown": self.level.value,
            "Unsupported Pushdown Expressions": blockers,
        }
        document = [self.body | self._totals | {key: value for key, value in extras.items() if value}]
        if options.format == "xml":
            root = ElementTree.Element("explain", xmlns="http://www.postgresql.org/2009/explain")
            ElementTree.indent(_xml(root, document, "Query"))
            return [ElementTree.tostring(root, "unicode")]
        return [json.dumps(document, indent=2, ensure_ascii=False) if options.format == "json" else _yaml(document, "")]

    def _text(self, blockers: list[dict[str, str]]) -> Iterator[str]:
        yield from self.body if isinstance(self.body, list) else _tree(self.body["Plan"], 0)
        for number, fragment in enumerate(self.fragments, 1):
            yield f"Fragment {number}"
            yield from _tree(fragment, 6)
        if isinstance(self.body, dict):
            yield from (f"{label}: {ms:.3f} ms" for label, ms in self.body.items() if label.endswith(" Time"))
        yield from (f"{label}: {count}" for label, count in self._totals.items())
        yield f"Pushdown: {self.level.value}"
        if blockers:
            yield "Unsupported Pushdown Expressions:"
        for number, blocker in enumerate(blockers, 1):
            yield f"{number}: {blocker['Category']}"
            yield from (f"   {label}: {text}" for label, text in blocker.items() if label != "Category")


def _tree(node: Node, column: int) -> Iterator[str]:
    """Print the node in PostgreSQL's layout, with its name at this column."""
    estimate = f"  (rows={node['Plan Rows']})" if "Plan Rows" in node else ""
    clock = f"time={node['Actual Total Time']:.3f} " if "Actual Total Time" in node else ""
    actual = f" (actual {clock}rows={node['Actual Rows']})" if "Actual Rows" in node else ""
    yield f"{'->  '.rjust(column) if column else ''}{node['Node Type']}{estimate}{actual}"
    yield from (f"{' ' * column}  {label}: {text}" for label, text in node.items() if label not in _MEASURES)
    for child in node.get("Plans", ()):
        yield from _tree(child, column + 6)


def _xml(element: ElementTree.Element, value: Any, item: str) -> ElementTree.Element:
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else [(item, part) for part in value]
        for key, part in parts:
            _xml(ElementTree.SubElement(element, re.sub(r"\W", "-", key)), part, "Plan" if key == "Plans" else "Item")
    else:
        element.text = value if isinstance(value, str) else json.dumps(value)
    return element


def _yaml(value: Any, indent: str) -> str:
    deeper = indent + "  "
    if isinstance(value, list) and value:
        return f"\n{indent}".join(f"- {_yaml(item, deeper)}" for item in value)
    if isinstance(value, dict) and value:
        gaps = {key: f"\n{deeper}" if part and isinstance(part, dict | list) else " " for key, part in value.items()}
        return f"\n{indent}".join(f"{key}:{gaps[key]}{_yaml(part, deeper)}" for key, part in value.items())
    return json.dumps(value, ensure_ascii=False)
