"""The router waits for PostgreSQL once for a batch, and again after whatever may end the transaction."""

from types import SimpleNamespace

import pytest

from pgmoor.gateway.batches import Batches
from pgmoor.wire.framing import Message
from pgmoor.wire.frontend import Bind, Execute, Parse


def stops(batches, *messages):
    return [batches.stops_at(Message(data[:1], data[5:])) for data in (each.encode() for each in messages)]


def run(statement):
    return Bind(b"", statement), Execute(b"")


@pytest.fixture
def transaction():
    return SimpleNamespace(is_followed=True, is_steady=True, has_pins_for=lambda portal: False)


def test_only_the_first_statement_of_a_batch_waits(transaction):
    insert = Parse(b"", b"/* app */ INSERT INTO t VALUES (1)", ())
    assert stops(Batches(transaction), *(insert, *run(b"")) * 3) == [False, True] + [False] * 7


@pytest.mark.parametrize("sql", [b"COMMIT", b"/* /* */ SELECT */ END", b"-- SELECT\nFETCH c"])
def test_another_statement_is_known_from_before_the_lake_was_read(transaction, sql):
    batches = Batches(transaction)
    transaction.is_followed = False
    assert stops(batches, Parse(b"other", sql, ()), Parse(b"query", b"SELECT 1", ())) == [False, False]
    transaction.is_followed = True
    assert stops(batches, *run(b"query"), *run(b"other"), *run(b"query")) == [True, False, True, True, True, False]
