"""Bounds the guards that are kept: in the gateway for all sessions together, and in PostgreSQL for each."""

import zlib
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from weakref import WeakSet

from pgmoor.backend.caller import Caller
from pgmoor.caching import BoundedCache, CacheBudget
from pgmoor.execute.requests import Preparation
from pgmoor.execute.shapes.renewal import Grounds
from pgmoor.query import nodetree
from pgmoor.query.blockers import Blocker
from pgmoor.query.freshness import Row
from pgmoor.query.inlining.bodies import FunctionBody
from pgmoor.query.masks.mask import Refinement
from pgmoor.query.nodetree import Tree

MAX_SHAPES = 256
MAX_TREE_BYTES = 8 << 20  # of a session's guards, as printed. PostgreSQL holds about as much for them
# A budget of their own, so that analyses, which can be made again from a shape, never push one out.
_BUDGET = CacheBudget(64 << 20)
_OVERHEAD = 2048
_ENTRY_BYTES = 200


@dataclass
class Shape:
    """A `Shape` is a prepared guard, with what PostgreSQL made of it."""

    name: bytes
    names: str = "{}"  # those in its text, as an array
    bodies: tuple[FunctionBody, ...] = ()  # of the SQL functions that the query calls, which it analyses too
    blocker: Blocker | None = None
    is_momentary: bool = False  # unless it is masked, its tree is good for one run only
    packed_tree: bytes = b""
    tree_bytes: int = 0
    objects: str = ""  # the answer to LOOKUP_SQL
    refinement: Refinement | None = None
    grounds: Grounds | None = None  # only where the tree gets into the log
    # The rest is what shows whether the tree still holds.
    types: str = "{}"
    collations: str = "{}"
    meanings: list[str | None] = field(default_factory=list)
    type_versions: list[str | None] = field(default_factory=list)
    serves: WeakSet[Preparation] = field(default_factory=WeakSet)
    prepared_at: list[Row] | None = None  # for a query of views, whose old definitions must not be kept

    @property
    def watched(self) -> tuple[str, str, str]:
        """Return the parameters of its fingerprint."""
        return self.names, self.types, self.collations

    def keep_tree(self, text: str) -> None:
        self.packed_tree = zlib.compress(text.encode(errors="surrogateescape"), 1)

    def tree(self) -> Tree:
        return nodetree.parse(zlib.decompress(self.packed_tree).decode(errors="surrogateescape"))

    @property
    def size(self) -> int:
        texts = (self.packed_tree, self.names, self.objects, *(body.sql for body in self.bodies))
        entries = (self.refinement.numbers if self.refinement else (), self.grounds.versions if self.grounds else ())
        return _OVERHEAD + sum(map(len, texts)) + _ENTRY_BYTES * sum(map(len, entries))


class KeptShapes:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._shapes: BoundedCache[Hashable, Shape] = BoundedCache(MAX_SHAPES + 1, _BUDGET)
        # The name and the size of each statement. It outlasts a shape that another session has pushed out.
        self._prepared: OrderedDict[Hashable, tuple[bytes, int]] = OrderedDict()

    def get(self, key: Hashable) -> Shape | None:
        if shape := self._shapes.get(key):
            self._prepared.move_to_end(key)
        return shape

    def put(self, key: Hashable, shape: Shape) -> None:
        self.drop(key)
        if shape.tree_bytes > MAX_TREE_BYTES:
            self._caller.discard(shape.name)
            return
        self._shapes.put(key, shape, shape.size)
        self._prepared[key] = shape.name, shape.tree_bytes
        while len(self._prepared) > MAX_SHAPES or sum(size for _, size in self._prepared.values()) > MAX_TREE_BYTES:
            self.drop(next(iter(self._prepared)))

    def drop(self, key: Hashable) -> None:
        self._shapes.discard(key)
        if prepared := self._prepared.pop(key, None):
            self._caller.discard(prepared[0])

    def clear(self) -> None:
        for key in list(self._prepared):
            self.drop(key)
