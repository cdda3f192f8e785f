"""This module finds a tree's calls of users' functions, and what the meaning of a body depends on in each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.query.nodetree import Tree
from pgmoor.query.objects import Objects

# PostgreSQL evaluates these itself, from its own copy.
UNREAD_FIELDS = ("securityQuals", "elemexpr")
_TYPE_FIELDS = (
    *("vartype", "consttype", "paramtype", "aggtype", "wintype", "funcresulttype", "opresulttype", "resulttype"),
    *("casetype", "array_typeid", "row_typeid", "coalescetype", "minmaxtype", "refrestype", "type"),
)
_BOOLEANS = ("BOOLEXPR", "NULLTEST", "BOOLEANTEST", "SCALARARRAYOPEXPR", "ROWCOMPAREEXPR")
_SCALAR_SUBLINK = "4"
_BOOLEAN_SUBLINKS = ("0", "1", "2")


@dataclass(frozen=True)
class Use:
    """The calls that make the same `Use` of a function share one analysis of its body."""

    function: int
    types: tuple[tuple[int, int], ...]  # the position and the actual type of each argument that is given
    result: int
    input_collation: int
    result_collation: int


def arguments(call: Tree) -> dict[int, Tree]:
    """Return the arguments that are given, by their positions in the function's definition."""
    named = (arg.kind == "NAMEDARGEXPR" for arg in call.each("args"))
    pairs = enumerate(zip(call.each("args"), named, strict=True))
    return {arg.number("argnumber") if is_named else n: arg["arg"] if is_named else arg for n, (arg, is_named) in pairs}


def use_of(call: Tree, objects: Objects) -> Use | None:
    """Return None unless the node calls a user's function on arguments whose types are known."""
    if call.kind == "FUNCEXPR":
        routine = objects.functions[call.number("funcid")]
        result, collation = call.number("funcresulttype"), call.number("funccollid")
    elif call.kind == "OPEXPR":
        routine = objects.operators[call.number("opno")]
        result, collation = call.number("opresulttype"), call.number("opcollid")
    else:
        return None
    if routine.function < pg.FIRST_USER_OID or routine.sql.startswith("pgmoor."):
        return None
    types = tuple(sorted((position, _type_of(arg)) for position, arg in arguments(call).items()))
    if not all(oid for _, oid in types):
        return None
    return Use(routine.function, types, result, call.number("inputcollid"), collation)


def uses_in(value: Any, objects: Objects) -> Iterator[Use]:
    return filter(None, (use_of(node, objects) for node in nodes_in(value)))


def nodes_in(value: Any) -> Iterator[Tree]:
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, Tree):
            yield item
            stack.extend(part for name, part in item.items() if name not in UNREAD_FIELDS)
        elif isinstance(item, list):
            stack.extend(item)


def _type_of(node: Tree) -> int:
    """Return an expression's type, or 0 for a rare kind of node."""
    if node.kind == "COLLATEEXPR":
        return _type_of(node["arg"])
    if node.kind in _BOOLEANS or node.get("subLinkType") in _BOOLEAN_SUBLINKS:
        return pg.BOOL
    if node.get("subLinkType") == _SCALAR_SUBLINK:
        return _type_of(node["subselect"]["targetList"][0]["expr"])
    return next((int(node[name]) for name in _TYPE_FIELDS if str(node.get(name)).isdecimal()), 0)
