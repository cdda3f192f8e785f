"""This module finds the query inside a statement that consumes one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from pgmoor.errors import SqlError
from pgmoor.sql.brackets import closing, outermost
from pgmoor.sql.lexer import Kind, Token
from pgmoor.sql.reader import TokenReader
from pgmoor.sql.statements import Statement

_QUERIES = ("select", "with", "values", "table", "(")
_WRITES = ("into", "update", "delete")  # which a guard cannot hold; a column of such a name only costs speed
_PERSISTENCE = {"global", "local", "temp", "temporary", "unlogged"}

Consumer = Literal["insert", "create", "merge", "declare", "copy"]


@dataclass(frozen=True)
class Embedding:
    """The statement is before + query + after."""

    consumer: Consumer
    before: str
    query: str
    after: str = ""
    rereads: bool = False  # the rest of the statement reads tables too
    target: tuple[str, ...] = ()  # of an INSERT that has no other clause
    columns: tuple[str, ...] = ()
    options: dict[str, str] | None = None  # of a COPY TO STDOUT, if they are plain names and values


def is_query(tokens: list[Token]) -> bool:
    return bool(tokens) and tokens[0].key in _QUERIES and not any(token.key in _WRITES for token in tokens)


def text_of(statement: Statement, first: int, end: int | None = None) -> str:
    tokens = statement.tokens[first:end]
    return statement.script[tokens[0].start : tokens[-1].end] if tokens else ""


def find(statement: Statement) -> Embedding | None:
    finder = {"insert": _insert, "create": _create, "merge": _merge, "declare": _declare, "copy": _copy}
    with suppress(SqlError, StopIteration):  # a malformed statement is for PostgreSQL to complain about
        if method := finder.get(statement.tokens[0].key):
            return method(TokenReader(statement))
    return None


def _search(reader: TokenReader, *phrases: tuple[str, ...]) -> Iterator[int]:
    """Yield the index of each of these phrases that is still to come and stands outside parentheses."""
    keys = reader.statement.keys
    for index in outermost(reader.statement.tokens, reader.index):
        if keys[index : index + 1] in phrases or keys[index : index + 2] in phrases:
            yield index


def _around(consumer: Consumer, statement: Statement, first: int, end: int, **extras: object) -> Embedding | None:
    if not is_query(statement.tokens[first:end]):
        return None
    rereads = consumer == "merge" or any(token.key in ("select", "table") for token in statement.tokens[end:])
    parts = text_of(statement, 0, first), text_of(statement, first, end), text_of(statement, end)
    return Embedding(consumer, *parts, rereads, **extras)  # type: ignore[arg-type]


def _insert(reader: TokenReader) -> Embedding | None:
    reader.expect("insert", "into")
    target = reader.dotted_name()
    if reader.accept("as"):
        reader.name()
    following = reader.peek(1)
    columns = reader.column_names() if following and following.key not in _QUERIES else ()
    plain = not (reader.accept("overriding") and reader.name() and reader.accept("value"))
    size = len(reader.statement.tokens)
    end = next(_search(reader, ("returning",), ("on", "conflict")), size)
    if reader.at("values"):  # which is typed by the target, and may say DEFAULT
        return None
    bulk = {"target": target, "columns": columns} if plain and end == size else {}
    return _around("insert", reader.statement, reader.index, end, **bulk)


def _create(reader: TokenReader) -> Embedding | None:
    keys = reader.statement.keys
    if "table" not in keys or not set(keys[1 : keys.index("table")]) <= _PERSISTENCE or keys[-2:] == ("no", "data"):
        return None
    end = len(keys) - 2 if keys[-2:] == ("with", "data") else len(keys)
    return _around("create", reader.statement, next(_search(reader, ("as",))) + 1, end)


def _declare(reader: TokenReader) -> Embedding | None:
    reader.index = 2
    first = next(_search(reader, ("for",))) + 1
    return _around("declare", reader.statement, first, len(reader.statement.tokens))


def _parenthesised(reader: TokenReader) -> tuple[int, int]:
    """Consume the parentheses that come next, and return the range of the tokens inside them."""
    first = reader.index + 1
    reader.index = end = closing(reader.statement.tokens, reader.index)
    reader.expect(")")
    return first, end


def _merge(reader: TokenReader) -> Embedding | None:
    statement = reader.statement
    reader.index = start = next(_search(reader, ("using",))) + 1
    if reader.at("("):
        return _around("merge", statement, *_parenthesised(reader))
    reader.dotted_name()
    alias = text_of(statement, reader.index - 1, reader.index) if reader.at("on") else ""
    query = f"TABLE {text_of(statement, start, reader.index)}"
    after = f") {alias} {text_of(statement, reader.index)}"
    return Embedding("merge", text_of(statement, 0, start) + " (", query, after, rereads=True)


def _copy(reader: TokenReader) -> Embedding | None:
    reader.expect("copy")
    if not reader.at("("):
        return None
    first, end = _parenthesised(reader)
    options = None
    with suppress(SqlError):
        reader.expect("to", "stdout")
        options = _copy_options(reader)
    return _around("copy", reader.statement, first, end, options=options)


def _copy_options(reader: TokenReader) -> dict[str, str] | None:
    pairs = []
    reader.accept("with")
    listed = reader.accept("(")
    while not (reader.accept(")") if listed else reader.peek() is None):
        name = reader.name()
        if not listed and name in ("csv", "binary"):
            pairs.append(("format", name))
        elif reader.at(",") or reader.at(")") or (not listed and name == "header"):
            pairs.append((name, "true"))
        else:
            reader.accept("as")
            pairs.append((name, reader.take("a value", Kind.WORD, Kind.STRING).value))
        reader.accept(",")
    reader.finish()
    return dict(pairs) if len(dict(pairs)) == len(pairs) else None
