"""Any text gives statements, and any statement a command, nothing or a SqlError."""

import re
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fuzzing import fuzz, mutations
from support.statements import NAMES, OURS, PIECES

from pgmoor.commands import dispatch
from pgmoor.errors import SqlError
from pgmoor.gateway.dispatch import REWRITERS
from pgmoor.rewrite.aliases import Aliases
from pgmoor.rewrite.long_statements import require_relayable
from pgmoor.sql import embedding, statements
from pgmoor.sql.lexer import tokenize
from pgmoor.sql.statements import Excessive, split


def read(text):
    for statement in split(text, limited=True):
        with suppress(SqlError):
            dispatch.is_own(statement)
            embedding.find(statement)
            for rewriter in (Aliases(NAMES), *REWRITERS):
                rewriter.wants(statement, NAMES)
        try:
            dispatch.parse(statement, NAMES)
        except SqlError as error:
            assert error.position is None or 0 < error.position <= len(text) + 1


@fuzz(300)
@given(st.text("'\"`$\\eE/*-;()a1. \nxuU0é"), st.booleans())
def test_tokens_are_in_order_and_leave_out_only_spaces_and_comments(text, standard):
    end = 0
    for token in tokenize(text, standard):
        assert end <= token.start < token.end <= len(text)
        assert re.fullmatch(r"\s*((--|/\*).*)?", text[end : token.start], re.DOTALL)
        end = token.end


@fuzz(1000)
@given(st.sampled_from(OURS).flatmap(lambda words: mutations(words, PIECES)))
def test_our_statements(words):
    read(" ".join(words))


def test_our_statements_cut_anywhere():
    for words in OURS:
        for count in range(len(words) + 1):
            read(" ".join(words[:count]))


def steps(work):
    """Lines of Python run, which unlike time is the same on every machine."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize(
    "make",
    [
        lambda n: "WITH a AS (" * n + "TABLE t" + ") TABLE a" * n,
        lambda n: "SELECT FROM t, (" * n + ")" * n,
        lambda n: "WITH a (" * n,
        lambda n: "SELECT FROM " + "t.a, " * n,
        lambda n: "INSERT INTO t SELECT 1; " * n,
        lambda n: "/* " * n,
    ],
)
def test_work_grows_no_faster_than_the_text(make):
    assert steps(lambda: read(make(400))) < 2.2 * steps(lambda: read(make(200)))


def test_limits(monkeypatch):
    monkeypatch.setattr(statements, "MAX_TOKENS", 3000)
    assert len(split("(" * 1000 + ")" * 1000 + ";" + "1 " * 999, limited=True)) == 2
    for text in ("([" * 501, "1;" * 1501):
        with pytest.raises(Excessive):
            split(text, limited=True)


@pytest.mark.parametrize("at", [0, 9_990, 9_998, 9_999, 10_000])
@pytest.mark.parametrize("needy", ["FROM nick", "FROM s.`f`", "; ATTACH TABLE t 'x'", "'x' CONNECTION = (k = 'v')"])
def test_past_the_limits_only_what_postgresql_understands_is_relayed(at, needy):
    require_relayable("1 " * at + "attach_, 'nick', '`'", True, {"nick"}, "too much")
    with pytest.raises(SqlError):
        require_relayable("1 " * at + needy, True, {"nick"}, "too much")
