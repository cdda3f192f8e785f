"""This module reads the text in which PostgreSQL prints a query tree (debug_print_rewritten)."""

import re
from collections.abc import Iterator
from sys import intern
from typing import Any

from pgmoor.query.blockers import Declined

MAX_TREE_BYTES = 16 << 20
_AT_ONCE = 256 << 10

_TOKEN = re.compile(r"[(){}]|(?:[^\s(){}\\]++|\\.)++", re.DOTALL | re.ASCII)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_ATOMS = {"<>": None, "true": True, "false": False}
_LIST_MARKS = ("i", "o", "b", "x")


class Tree(dict[str, Any]):
    """A `Tree` is one node. Its values are nodes, lists, booleans, None, a datum's bytes, or a token's text."""

    kind = ""

    def number(self, name: str) -> int:
        return int(self[name])

    def each(self, name: str) -> list[Any]:
        return self.get(name) or []

    def label(self, name: str) -> str:
        if isinstance(self[name], bool):  # the names true and false are printed without quotes
            return str(self[name]).lower()
        # Long lines are wrapped at spaces, escaped ones included.
        return _ESCAPED.sub(r"\1", str(self[name])).replace("\n", " ")

    def walk(self) -> Iterator["Tree"]:
        stack: list[Any] = [self]
        while stack:
            item = stack.pop()
            if isinstance(item, Tree):
                yield item
                stack.extend(item.values())
            elif isinstance(item, list):
                stack.extend(item)


def parse(text: str) -> Tree:
    if len(text) > MAX_TREE_BYTES:
        raise Declined("SQL syntax", f"a query tree of more than {MAX_TREE_BYTES >> 20} MB")
    # findall is faster, but lets no other thread run until it has ended.
    tokens = iter(_TOKEN.findall(text)) if len(text) <= _AT_ONCE else (match[0] for match in _TOKEN.finditer(text))
    try:
        match _value(next(tokens), tokens):
            case [Tree() as tree]:
                return tree
    except (StopIteration, ValueError, RecursionError):
        pass
    raise Declined("SQL syntax", "a query tree that is too deep, or in an unknown format")


def _value(token: str, tokens: Iterator[str]) -> Any:
    if token == "{":
        node = Tree()
        node.kind = intern(next(tokens))
        while (name := next(tokens)) != "}":
            if name == "[":
                node["constvalue"] = bytes(int(byte) & 0xFF for byte in iter(tokens.__next__, "]"))
            elif name[0] == ":":
                node[intern(name[1:])] = _value(next(tokens), tokens)
            else:
                raise ValueError(name)
        return node
    if token == "(":
        items = [_value(item, tokens) for item in iter(tokens.__next__, ")")]
        return items[1:] if items and items[0] in _LIST_MARKS else items
    return _ATOMS.get(token, token)
