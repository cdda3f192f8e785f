"""A `Mask` is the text that PostgreSQL analyses in a query's place, and the way back from its tree to the query's.

PostgreSQL takes equal expressions in GROUP BY, ORDER BY and the like for one, and NULLs are all equal. Where the tree
shows that it may have merged some, the mask is refined: its strings become parameters, of the types that the tree gave.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pgmoor import pgtypes as pg
from pgmoor.query import datums
from pgmoor.query.blockers import Declined
from pgmoor.query.masks.literals import LONG_LIST, STAND_INS, STILL_UNKNOWN, Item, Literal, Literals
from pgmoor.query.nodetree import Tree

_MAX_PARAMETERS = 30_000
_INTERVAL_SCALE = "1200"  # interval(interval, int4), which applies a type modifier
_CASTS = ("1", "2")
# Each of these decides the types of the strings in it.
_CALLS = ("FUNCEXPR", "OPEXPR", "SCALARARRAYOPEXPR", "DISTINCTEXPR", "NULLIFEXPR", "CASEEXPR", "COALESCEEXPR", "AGGREF")
_PACKED = {*pg.INTEGERS, *pg.FLOATS, *pg.STRINGS, pg.NUMERIC, pg.UUID, pg.DATE, pg.TIMESTAMP, pg.TIMESTAMPTZ}


@dataclass(frozen=True)
class Refinement:
    """It holds for every query of the shape. Strings go by their order in the text."""

    first: int  # the number of the first parameter that it adds
    numbers: tuple[int, ...]  # of each string's parameter
    types: tuple[int, ...]  # of those parameters; 0 where PostgreSQL decides
    seen: frozenset[int]  # the strings that were in the first tree

    @property
    def parameter_types(self) -> tuple[int, ...]:
        return tuple(pg.TEXT if oid == pg.UNKNOWN else oid for oid in self.types)


@dataclass(frozen=True)
class Blank:
    """A `Blank` is a constant of the tree that still lacks its value."""

    node: Tree
    item: Item


class _Holder(NamedTuple):
    """A node's `_Holder` is the nearest list around it that a list of literals can have become."""

    owner: Tree
    parts: list[Any]
    part: Tree  # the one that has the node


class Mask:
    def __init__(self, sql: str, standard_strings: bool, boundary: int = 0) -> None:
        self.source = sql
        self.refinement: Refinement | None = None
        self._literals = Literals(sql, standard_strings, boundary)
        self._strings = [piece for piece in self._literals.pieces if isinstance(piece, Literal)]
        self.tree_bytes = self._literals.tree_bytes

    @property
    def shape(self) -> str:
        """Return a text that two queries share if one tree serves for both."""
        return f"{''.join(self._pieces(None))} -- {[(each.identity, each.is_rest) for each in self._strings]}"

    def text(self) -> str:
        return "".join(self._pieces(self.refinement))

    def _pieces(self, refinement: Refinement | None) -> Iterator[str]:
        numbers = iter(refinement.numbers if refinement else ())
        for piece in self._literals.pieces:
            if isinstance(piece, Literal):
                yield f"${next(numbers)}" if refinement else "NULL"
            else:
                yield "" if refinement and piece == STILL_UNKNOWN else piece

    def _places(self) -> dict[str, int]:
        """Return the order of the string at each location that the tree of `text` can give."""
        places: dict[str, int] = {}
        offset = 0
        for piece, text in zip(self._literals.pieces, self._pieces(self.refinement), strict=True):
            if isinstance(piece, Literal):
                places[str(offset)] = len(places)
            offset += len(text) if text.isascii() else len(text.encode(errors="surrogateescape"))
        return places

    def refine(self, tree: Tree, parameters: int) -> Refinement | None:
        """Make `text` tell the strings apart, if its tree does not. The query has so many parameters of its own."""
        if not self._strings:
            return None
        places = self._places()
        types: dict[int, set[int]] = defaultdict(set)
        has_twins = False
        for node in tree.walk():
            if node.kind == "CONST" and node["constisnull"] and node["location"] in places:
                types[places[node["location"]]].add(node.number("consttype"))
            elif node.kind == "QUERY" and node["groupClause"]:
                keys = [_essence(entry["expr"]) for entry in node["targetList"] if entry["ressortgroupref"] != "0"]
                has_twins = has_twins or len(set(keys)) < len(keys)
        if len(types) == len(self._strings) and not has_twins:
            return None
        if any(len(each) > 1 for each in types.values()) or parameters + len(self._strings) > _MAX_PARAMETERS:
            raise _merged()
        seen = {order: oid for order, (oid,) in sorted(types.items())}
        # A string that is gone was merged rightly only if that was with one of its text.
        lent = {self._strings[order].identity: oid for order, oid in reversed(seen.items())}
        identities = enumerate(each.identity for each in self._strings)
        keys_of = [(identity, seen.get(order, lent.get(identity, 0))) for order, identity in identities]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys_of), parameters + 1)}
        declared = tuple(oid for _, oid in numbers)
        self.refinement = Refinement(
            parameters + 1, tuple(map(numbers.__getitem__, keys_of)), declared, frozenset(seen)
        )
        return self.refinement

    def checked(self, tree: Tree | None) -> Tree:
        """Return the refined tree, unless a string in it has its type only from another of the same text.

        That type is right if the call that has the string is like one whose strings were all in the first tree.
        """
        if not tree or not self.refinement:
            raise _merged()
        places = self._places()
        nodes = _nodes(tree)
        parents = {id(node): parent for node, parent, _ in nodes}
        uses: list[tuple[Tree, int, Tree]] = []
        for node, call, _ in nodes:
            if number := self._parameter(node):
                while call is not tree and (call.kind not in _CALLS or call.get("funcformat") in _CASTS):
                    call = parents[id(call)]
                uses.append((node, number, call))
        unseen = [use for use in uses if places.get(use[0]["location"]) not in self.refinement.seen]
        doubtful = {id(call) for _, _, call in unseen}
        first = self.refinement.first
        forms = {id(call): _essence(call, first) if call is not tree else object() for _, _, call in uses if unseen}
        proven = {form for call, form in forms.items() if call not in doubtful}
        deduced: dict[int, tuple[str, object]] = {}  # PostgreSQL gives an undeclared parameter the type of one use
        for node, number, call in unseen:
            form = forms[id(call)]
            if self._declared(number):
                is_right = form in proven
            else:
                location, first_form = deduced.setdefault(number, (node["location"], form))
                is_right = form == first_form and (call is not tree or location == node["location"])
            if not is_right:
                raise _merged()
        for node, number, _ in uses:
            if self._declared(number) == pg.UNKNOWN:  # so that this type is looked up
                node["paramtype"] = str(pg.UNKNOWN)
        return tree

    def _declared(self, number: int) -> int:
        assert self.refinement
        return self.refinement.types[number - self.refinement.first]

    def _parameter(self, node: Tree) -> int | None:
        """Return the number of the parameter that this node is, if that stands for a string."""
        if self.refinement and node.kind == "PARAM" and node["paramkind"] == "0":
            return node.number("paramid") if node.number("paramid") >= self.refinement.first else None
        return None

    def blanks(self, tree: Tree) -> list[Blank]:
        """Give the tree of `text` a constant for each value of the query's, and return those."""
        places = {} if self.refinement else self._places()
        orders = {number: order for order, number in enumerate(self.refinement.numbers)} if self.refinement else {}
        found: list[tuple[Tree, Literal, _Holder | None]] = []
        for node, parent, holder in _nodes(tree):
            if number := self._parameter(node):
                _make_constant(node, parent, self._declared(number) == pg.UNKNOWN)
                found.append((node, self._strings[orders[number]], holder))
            elif node.kind != "CONST" or node["location"] == "-1":
                continue
            elif node["constisnull"]:
                if node["location"] in places:
                    found.append((node, self._strings[places[node["location"]]], holder))
            elif (oid := node.number("consttype")) in STAND_INS:
                text = datums.decode(oid, node["constvalue"]) or ""
                if literal := self._literals.numbers.get(abs(int(text.partition(".")[0]))):
                    found.append((node, _negated(literal) if text.startswith("-") else literal, holder))
        return _blanks(found)


def _blanks(found: Sequence[tuple[Tree, Literal, _Holder | None]]) -> list[Blank]:
    """Make one constant of each long list that allows it. Any other gets a copy of its stand-in for each item."""
    literals = {id(node): literal for node, literal, _ in found}
    packed: set[int] = set()
    blanks = []
    for _, literal, holder in found:
        if holder and len(literal.items) + 1 >= LONG_LIST and (pair := _plain_elements(holder.owner)):
            head, rest = (literals.get(id(node)) for node in pair)
            if head and rest is literal:
                blanks.append(_packed(holder.owner, [*head.items, *rest.items]))
                packed.update(map(id, pair))
    for node, literal, holder in found:
        if id(node) in packed:
            continue
        if literal.is_mixed:
            raise Declined("SQL syntax", "a long list of numbers of several types, compared with another type")
        blanks.append(Blank(node, literal.items[0]))
        for item in literal.items[1:]:
            assert holder
            copy = _copied(node)
            holder.parts.append(_replaced(holder.part, node, copy))
            blanks.append(Blank(copy, item))
    return blanks


def _plain_elements(array: Tree) -> list[Tree] | None:
    """Return the two constants of an ARRAY, if a cast to its type is all that it does to them."""
    if array.kind != "ARRAYEXPR" or len(array["elements"]) != 2:
        return None
    element = pg.ELEMENTS.get(array.number("array_typeid"))
    constants = []
    for node in array["elements"]:
        is_cast = node.kind == "FUNCEXPR" and node["funcformat"] in _CASTS and len(node["args"]) == 1
        constant = node["args"][0] if is_cast else node
        if constant.kind != "CONST" or node.number("funcresulttype" if is_cast else "consttype") != element:
            return None
        constants.append(constant)
    return constants if element in _PACKED else None


def _packed(array: Tree, items: Sequence[Item]) -> Blank:
    _become_constant(array, array["array_typeid"], "-1", array["array_collid"])
    # It starts before its first item, so that this is not read as the text of the whole.
    return Blank(array, Item(f"ARRAY[{','.join([item.sql for item in items])}]", None, items[0].start - 1))


def _make_constant(node: Tree, parent: Tree, is_unknown: bool) -> None:
    oid, collation = (str(pg.UNKNOWN), "0") if is_unknown else (node["paramtype"], node["paramcollid"])
    typmod = "-1"
    if parent.get("funcid") == _INTERVAL_SCALE and parent["funcformat"] in _CASTS:  # '1' may mean a day
        typmod = datums.decode(pg.INT4, parent["args"][1]["constvalue"]) or typmod
    _become_constant(node, oid, typmod, collation)


def _become_constant(node: Tree, oid: str, typmod: str, collation: str) -> None:
    node.clear()
    node.kind = "CONST"
    node.update(consttype=oid, consttypmod=typmod, constcollid=collation, constisnull=True, location="-1")


def _nodes(tree: Tree) -> list[tuple[Tree, Tree, _Holder | None]]:
    """List each node, with its parent and its holder."""
    found = []
    stack: list[tuple[Any, Tree, _Holder | None]] = [(tree, tree, None)]
    while stack:
        value, parent, holder = stack.pop()
        if isinstance(value, Tree):
            found.append((value, parent, holder))
            stack += [(part, value, holder) for part in value.values() if isinstance(part, Tree | list)]
        elif isinstance(value, list):
            holds = parent.kind in ("ARRAYEXPR", "BOOLEXPR")
            stack += [(part, parent, _Holder(parent, value, part) if holds else holder) for part in value]
    return found


def _copied(node: Tree) -> Tree:
    copy = Tree(node)
    copy.kind = node.kind
    return copy


def _replaced(value: Any, old: Tree, new: Tree) -> Any:
    """Return the value with one node replaced. What does not hold that node is shared."""
    if value is old:
        return new
    if isinstance(value, list):
        parts = [_replaced(part, old, new) for part in value]
        return value if all(a is b for a, b in zip(parts, value, strict=True)) else parts
    if not isinstance(value, Tree):
        return value
    fields = {name: _replaced(part, old, new) for name, part in value.items() if isinstance(part, Tree | list)}
    if all(part is value[name] for name, part in fields.items()):
        return value
    copy = _copied(value)
    copy.update(fields)
    return copy


def _negated(literal: Literal) -> Literal:
    (item,) = literal.items
    return Literal([Item(f"-{item.sql}", item.value and f"-{item.value}", item.start)], literal.identity, literal.type)


def _essence(value: Any, first_string: int = 0) -> object:
    """Return what is equal for expressions that are. Parameters from that number on differ only by their types."""
    if isinstance(value, list):
        return tuple(_essence(part, first_string) for part in value)
    if not isinstance(value, Tree):
        return value
    if value.kind == "PARAM" and 0 < first_string <= value.number("paramid"):
        return value["paramtype"]
    fields = (part for name, part in value.items() if not name.endswith(("location", "_start", "_end", "syn")))
    return value.kind, *(_essence(part, first_string) for part in fields)


def _merged() -> Declined:
    hint = "In GROUP BY and ORDER BY, give the positions of expressions that are in the select list."
    return Declined("SQL syntax", "strings that cannot be told apart outside the server's log", hint)
