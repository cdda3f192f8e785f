"""Expressions and relations share their traversal, and facts about a whole subtree.

Every column of a statement has an id of its own, so a subtree means the same wherever it is moved.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import cached_property
from typing import Any, Self


class Trait(Flag):
    NONE = 0
    LAKE = auto()  # reads an attached table
    LOCAL = auto()  # may read PostgreSQL's tables under the statement's snapshot
    VOLATILE = auto()
    SUBQUERY = auto()


def _nodes_in(value: object) -> Iterator["Node"]:
    if isinstance(value, Node):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _nodes_in(item)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Node):
        return change(value)
    if isinstance(value, tuple):
        items = tuple(_mapped(item, change) for item in value)
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    return value


@dataclass(frozen=True, eq=False)
class Node:
    @cached_property
    def parts(self) -> tuple["Node", ...]:
        return tuple(node for name in self.__dataclass_fields__ for node in _nodes_in(getattr(self, name)))

    def map(self, change: Callable[[Any], Any]) -> Self:
        """Return the node with `change` applied to each direct part."""
        changes = {}
        for name in self.__dataclass_fields__:
            old = getattr(self, name)
            if (new := _mapped(old, change)) is not old:
                changes[name] = new
        return replace(self, **changes) if changes else self

    def walk(self) -> Iterator["Node"]:
        stack: list[Node] = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.parts))

    def own_traits(self) -> Trait:
        return Trait.NONE

    def own_definitions(self) -> frozenset[int]:
        return frozenset()

    def is_itself_repeatable(self) -> bool:
        return True

    @cached_property
    def repeatable(self) -> bool:
        """Say whether evaluating it twice must give the same rows, whatever the order in which its inputs come."""
        return self.is_itself_repeatable() and all(part.repeatable for part in self.parts)

    @cached_property
    def traits(self) -> Trait:
        traits = self.own_traits()
        for part in self.parts:
            traits |= part.traits
        return traits

    @cached_property
    def mentions(self) -> frozenset[int]:
        return frozenset().union(*(part.mentions for part in self.parts))

    @cached_property
    def definitions(self) -> frozenset[int]:
        return self.own_definitions().union(*(part.definitions for part in self.parts))

    @property
    def free(self) -> frozenset[int]:
        """Return the columns that it takes from around it."""
        return self.mentions - self.definitions
