"""This module spells jsonb's many operators and functions in terms of one node, which reads a member.

Before: (doc -> 'geo' ->> 'lat')::float8        doc @> '{"os": "iOS"}'
After:  the float8 parsed at geo, lat           the string at os = 'iOS', or false unless doc is NULL

A comparison's constant stays outside the member where it can, so that one copy of the member serves every constant.
"""

import json
import re
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pgmoor import pgtypes as pg
from pgmoor.lake.nested.jsonpath import predicate_of
from pgmoor.lake.nested.members import Aspect, Member, PathStep
from pgmoor.lake.nested.reading import SPELLINGS, number_key, parse_constant
from pgmoor.query import algebra as ir
from pgmoor.query.algebra import BOOLEAN, Expr, Ty
from pgmoor.query.blockers import Declined
from pgmoor.query.records import Defined, Field
from pgmoor.translate.documents.nodes import Read, unnested
from pgmoor.translate.literals import array_items
from pgmoor.translate.values import Environment

Path = tuple[PathStep, ...]

_TEXT = Ty.of(pg.TEXT)
_TEXTS = {pg.TEXT, pg.VARCHAR}
_INDEX = re.compile(r"[ \t-\r]*[+-]?[0-9]+")  # as strtol reads it
_MAX_CONSTANT = 2000  # characters of JSON; each of its values becomes a test
_MAX_NESTING = 8
_MAX_KEYS = 32
_ITEMS = Member((), Aspect.ITEMS, each=Member((), Aspect.JSON))

STEPS = ("->(jsonb,text)", "->(jsonb,int4)", "#>(jsonb,_text)", "jsonb_extract_path(jsonb,_text)")
TEXT_STEPS = ("->>(jsonb,text)", "->>(jsonb,int4)", "#>>(jsonb,_text)", "jsonb_extract_path_text(jsonb,_text)")
JSON_STEP, JSON_TEXT_STEP = "->(json,text)", "->>(json,text)"
ASPECTS = {"jsonb_typeof(jsonb)": Aspect.KIND, "jsonb_array_length(jsonb)": Aspect.LENGTH}
CASTS = tuple(f"{pg.BUILTINS[oid].name}(jsonb)" for oid in SPELLINGS)
SETS = {
    "jsonb_array_elements(jsonb)": _ITEMS,
    "jsonb_array_elements_text(jsonb)": Member((), Aspect.ITEMS, each=Member((), Aspect.TEXT)),
    "jsonb_object_keys(jsonb)": Member((), Aspect.KEYS),
}
PAIRS = {"jsonb_each(jsonb)": Aspect.JSON, "jsonb_each_text(jsonb)": Aspect.TEXT}
_RECORDS = {"jsonb_to_record(jsonb)": Aspect.RECORD, "jsonb_to_recordset(jsonb)": Aspect.ITEMS}
KEY_TESTS = {
    **dict.fromkeys(("?(jsonb,text)", "jsonb_exists(jsonb,text)"), "OR"),
    **dict.fromkeys(("?|(jsonb,_text)", "jsonb_exists_any(jsonb,_text)"), "OR"),
    **dict.fromkeys(("?&(jsonb,_text)", "jsonb_exists_all(jsonb,_text)"), "AND"),
}
PATH_SET = "jsonb_path_query(jsonb,jsonpath,jsonb,bool)"
PATHS = {
    **dict.fromkeys(("@?(jsonb,jsonpath)", "jsonb_path_exists(jsonb,jsonpath,jsonb,bool)"), Aspect.REACHES),
    **dict.fromkeys(("@@(jsonb,jsonpath)", "jsonb_path_match(jsonb,jsonpath,jsonb,bool)"), Aspect.MATCHES),
    "jsonb_path_query_first(jsonb,jsonpath,jsonb,bool)": Aspect.FIRST,
    **dict.fromkeys(("jsonb_path_query_array(jsonb,jsonpath,jsonb,bool)", PATH_SET), Aspect.FOUND),
}
CONTAINS, CONTAINED, EQUAL, UNEQUAL = (f"{operator}(jsonb,jsonb)" for operator in ("@>", "<@", "=", "<>"))


class Speller:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    def spelled(self, expr: Expr, filtering: bool = False) -> Expr | None:
        """Return the expression in terms of members, if it reads any. With `filtering`, NULL may stand for false."""
        match expr:
            case ir.Cast(method="text") if expr.ty.type.oid in SPELLINGS and expr.ty.typmod < 0:
                inner = self.spelled(_unlabelled(expr.arg))
                if isinstance(inner, Read) and inner.member.aspect is Aspect.TEXT:
                    parsed = replace(inner.member, aspect=Aspect.PARSED, target=expr.ty.oid)
                    # Once that gamble is lost, the text may still be read, and the cast be left to its own rule.
                    return None if parsed.doubt in self._environment.lost else Read(expr.ty, inner.document, parsed)
            case ir.Syntax(form="SUBSCRIPT") if self._step(expr):
                return self._read(expr.ty, expr, Aspect.JSON)
            case ir.Syntax(form="IS NULL" | "IS NOT NULL", args=(arg,)) if arg.ty.oid == pg.JSONB and self._step(arg):
                return replace(expr, args=(self.kind(arg),))
            case Field(args=(ir.Call() as call,)) if call.routine.signature in PAIRS:
                if expr.label == "key":
                    return unnested(self._read(expr.ty, call.args[0], Aspect.KEYS))
                each = Member((), PAIRS[call.routine.signature])
                return unnested(self._read(expr.ty, call.args[0], Aspect.VALUES, each=each))
            case ir.Compare(form="distinct", tests=(test,)) if test.routine.signature == EQUAL:
                equal = self._comparison(test, filtering=True)
                return equal and ir.Syntax(BOOLEAN, "IS NOT TRUE", (equal,))
            case ir.Call() if expr.args and expr.args[0].ty.oid in (pg.JSON, pg.JSONB):
                return self._call(expr, filtering)
        return None

    def kind(self, document: Expr) -> Read:
        return self._read(_TEXT, document, Aspect.KIND)

    def sets(self, scan: ir.FunctionScan) -> tuple[ir.Binding, ...]:
        """Return a select list that gives the rows of a function in FROM, if that takes a document apart."""
        call = scan.calls[0]
        if len(scan.calls) > 1 or scan.ordinality:
            return ()
        if isinstance(call, Defined):
            return self._fields(call, scan.columns)
        if not isinstance(call, ir.Call):
            return ()
        if call.routine.signature in SETS or (call.routine.signature == PATH_SET and self.spelled(call)):
            return (ir.Binding(scan.columns[0], call),)
        if call.routine.signature not in PAIRS:
            return ()
        key, value = scan.columns
        each = Member((), PAIRS[call.routine.signature])
        keys = self._read(_typed(key, pg.TEXT), call.args[0], Aspect.KEYS)
        values = self._read(_typed(value, each.oid), call.args[0], Aspect.VALUES, each=each)
        pairs = ir.Binding(key, unnested(keys)), ir.Binding(value, unnested(values))
        return tuple(pair for pair in pairs if pair.column.ty == pair.expr.ty) or pairs[:1]

    def _fields(self, records: Defined, columns: tuple[ir.Column, ...]) -> tuple[ir.Binding, ...]:
        """Read every field of the records, since PostgreSQL fails on a bad value even of an unused one."""
        (call,) = records.args
        if not isinstance(call, ir.Call) or call.routine.signature not in _RECORDS:
            return ()
        bindings = []
        for column, (label, ty) in zip(columns, records.fields, strict=True):
            if ty.typmod >= 0 or ty.type.oid not in (*_TEXTS, *SPELLINGS):
                return ()
            aspect, target = (Aspect.TEXT, 0) if ty.oid in _TEXTS else (Aspect.PARSED, ty.oid)
            each = Member((PathStep(label),), aspect, target=target, is_field=True)
            items = self._read(ty, call.args[0], _RECORDS[call.routine.signature], each=each)
            values = unnested(items, keeps_null=not call.returns_set)
            bindings.append(ir.Binding(column if column.ty == ty else ir.Column(ty), values))
        return tuple(bindings)

    def _call(self, call: ir.Call, filtering: bool) -> Expr | None:
        signature, document = call.routine.signature, call.args[0]
        if signature in (*STEPS, *TEXT_STEPS, JSON_TEXT_STEP):
            if (path := self._path(call)) is None:
                return None
            aspect = Aspect.JSON if signature in STEPS else Aspect.TEXT if signature in TEXT_STEPS else Aspect.SPELLING
            return self._read(call.ty, document, aspect, path)
        if signature in ASPECTS:
            return self._read(call.ty, document, ASPECTS[signature])
        if signature in CASTS:
            return self._read(call.ty, document, Aspect.CAST, target=call.ty.oid)
        if signature in SETS:
            return unnested(self._read(call.ty, document, SETS[signature].aspect, each=SETS[signature].each))
        if signature in KEY_TESTS:
            keys = self._texts(call.args[1])
            if not keys or len(keys) > _MAX_KEYS:
                return None
            tests = [self._read(BOOLEAN, document, Aspect.HAS, operand=key) for key in keys]
            return ir.combine("AND" if KEY_TESTS[signature] == "AND" else "OR", tests)
        if signature in PATHS:
            return self._by_path(call, PATHS[signature])
        if signature in (CONTAINS, CONTAINED, EQUAL, UNEQUAL):
            return self._comparison(call, filtering)
        return None

    def _by_path(self, call: ir.Call, aspect: Aspect) -> Expr | None:
        document, path, *options = call.args
        text = self._constant(path)
        if text is None or not predicate_of(text, aspect is Aspect.MATCHES):
            return None
        # The path has no variables and raises no error, so the options matter only if they are NULL or invalid.
        if [self._constant(option) for option in options] not in ([], ["{}"], ["{}", "t"], ["{}", "f"]):
            return None
        read = self._read(call.ty, document, aspect, operand=text)
        if call.returns_set:
            return unnested(Read(call.ty, read, _ITEMS))
        # In text DuckDB follows a path no faster than PostgreSQL, so a look-up is better until its inputs prove many.
        are_many = any(call.routine.display in gamble for gamble in self._environment.lost)
        return None if parsed_text(read.document) and self._environment.looks_up and not are_many else read

    def by_arms(self, read: Read) -> Expr | None:
        """Return a member of a COALESCE or CASE as a choice among the members of its arms."""
        choice = read.document
        if not isinstance(choice, ir.Syntax) or choice.ty.oid != pg.JSONB or read.member.is_list:
            return None
        # A scan would parse the text of all rows, also where a condition is there to prevent that.
        if choice.traits or any(isinstance(node, Expr) and parsed_text(node) for node in choice.walk()):
            return None

        def of(arm: Expr) -> Read:
            whole = self._read(read.ty, arm, Aspect.JSON, read.member.path)
            return replace(whole, member=replace(read.member, path=whole.member.path))

        parts: list[Expr]
        if choice.form == "COALESCE":
            arms = [(ir.Syntax(BOOLEAN, "IS NOT NULL", (arm,)), arm) for arm in choice.args[:-1]]
            parts = [part for condition, arm in arms for part in (condition, of(arm))]
        elif choice.form == "CASE":
            parts = [of(part) if place % 2 else part for place, part in enumerate(choice.args[:-1])]
        else:
            return None
        return ir.Syntax(read.ty, "CASE", (*parts, of(choice.args[-1])))

    def _comparison(self, call: ir.Call, filtering: bool) -> Expr | None:
        signature = call.routine.signature
        document, other = call.args
        if signature == CONTAINED or (signature != CONTAINS and self._constant(other) is None):
            document, other = other, document
        text = self._constant(other)
        if text is None or len(text) > _MAX_CONSTANT or text.count("[") + text.count("{") > _MAX_NESTING:
            return None
        constant = parse_constant(text)
        if signature in (CONTAINS, CONTAINED) and not isinstance(constant, dict):
            return self._read(BOOLEAN, document, Aspect.CONTAINS, operand=text)
        if signature in (EQUAL, UNEQUAL) and isinstance(constant, dict | list):
            return None
        test = self._holds(document, (), constant)
        if filtering and signature != UNEQUAL:
            return test
        known = ir.Syntax(BOOLEAN, "IS NOT NULL", (self.kind(document),))
        result = ir.Syntax(BOOLEAN, "IS NOT TRUE" if signature == UNEQUAL else "IS TRUE", (test,))
        return ir.Syntax(BOOLEAN, "CASE", (known, result, ir.Const(BOOLEAN, None)))

    def _holds(self, document: Expr, path: Path, constant: Any) -> Expr:
        """Return a condition that may be NULL for false."""

        def equals(aspect: Aspect, value: str) -> Expr:
            ty = BOOLEAN if aspect is Aspect.BOOLEAN else _TEXT
            return ir.builtin_call("=", BOOLEAN, self._read(ty, document, aspect, path), ir.Const(ty, value))

        match constant:
            case dict() if constant:
                tests = (self._holds(document, (*path, PathStep(key)), value) for key, value in constant.items())
                return ir.combine("AND", tests)
            case dict():
                return equals(Aspect.KIND, "object")
            case list():
                return self._read(BOOLEAN, document, Aspect.HOLDS, path, operand=_written(constant))
            case str():
                return equals(Aspect.STRING, constant)
            case bool():
                return equals(Aspect.BOOLEAN, "t" if constant else "f")
            case None:
                return equals(Aspect.KIND, "null")
        return equals(Aspect.NUMBER, number_key(constant))

    def _read(self, ty: Ty, document: Expr, aspect: Aspect, path: Path = (), **details: Any) -> Read:
        """Read at the path, which goes on from whatever steps the document itself takes."""
        while found := self._step(document):
            document, before = found
            path = before + path
        return Read(ty, document, Member(path, aspect, **details))

    def _step(self, expr: Expr) -> tuple[Expr, Path] | None:
        if isinstance(expr, ir.Syntax) and expr.form == "SUBSCRIPT" and expr.args[0].ty.oid == pg.JSONB:
            texts = [self._constant(arg) for arg in expr.args[1:]]
            return None if (path := _as_path(texts)) is None else (expr.args[0], path)
        if isinstance(expr, ir.Call) and expr.routine.signature in (*STEPS, JSON_STEP):
            return None if (path := self._path(expr)) is None else (expr.args[0], path)
        return None

    def _path(self, call: ir.Call) -> Path | None:
        operand = call.routine.arguments[1]
        if operand != "_text":
            text = self._constant(call.args[1])
            return None if text is None else (PathStep(None, int(text)) if operand == "int4" else PathStep(text),)
        return _as_path(self._items(call.args[1]))

    def _constant(self, expr: Expr) -> str | None:
        return self._environment.text_of(_unlabelled(expr))

    def _items(self, array: Expr) -> list[str | None] | None:
        text = self._constant(array)
        try:
            return None if text is None else array_items(text)
        except Declined:
            return None

    def _texts(self, expr: Expr) -> list[str]:
        items = [self._constant(expr)] if expr.ty.oid not in pg.ELEMENTS else self._items(expr)
        return [item for item in items or () if item is not None]


def parsed_text(expr: Expr) -> Expr | None:
    """Return the text that the expression reads as json or jsonb, if that is all that it does."""
    if isinstance(expr, ir.Cast) and expr.method == "text" and expr.ty.type.oid in (pg.JSON, pg.JSONB):
        return _unlabelled(expr.arg) if expr.arg.ty.oid in (*_TEXTS, pg.JSON) else None
    return None


def _typed(column: ir.Column, oid: int) -> Ty:
    """A function's column that the query does not use has no type of its own."""
    return column.ty if column.ty.oid == oid else Ty.of(oid)


def _unlabelled(expr: Expr) -> Expr:
    while isinstance(expr, ir.Cast) and expr.method == "relabel" and {expr.ty.oid, expr.arg.ty.oid} <= _TEXTS:
        expr = expr.arg
    return expr


def _as_path(texts: list[str | None] | None) -> Path | None:
    if texts is None or None in texts:
        return None
    return tuple(_key_or_index(text) for text in texts if text is not None)


def _key_or_index(text: str) -> PathStep:
    index = int(text) if len(text) < 1000 and _INDEX.fullmatch(text) else None
    return PathStep(text, index if index is not None and abs(index) < 2**31 else None)


def _written(constant: Any) -> str:
    match constant:
        case dict():
            return "{" + ",".join(f"{json.dumps(key)}:{_written(value)}" for key, value in constant.items()) + "}"
        case list():
            return f"[{','.join(map(_written, constant))}]"
        case Decimal():
            return number_key(constant)
    return json.dumps(constant)
