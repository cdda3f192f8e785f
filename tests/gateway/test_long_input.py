"""The parts that keep long statements and parameters from costing other clients time or memory."""

import asyncio
import gc
import random
import tempfile
import weakref
from types import SimpleNamespace

import pytest

from pgmoor.caching import BoundedCache, CacheBudget
from pgmoor.errors import SqlError
from pgmoor.gateway import prefilter, prepared
from pgmoor.gateway.actions import PushQuery
from pgmoor.gateway.intake import Intake
from pgmoor.heap import Collector
from pgmoor.offloading import SLICE
from pgmoor.sql.lexer import Kind, tokenize
from pgmoor.sql.statements import split
from pgmoor.wire.framing import PIECE_BYTES, Framer, Message, SpooledMessage

PIECES = [
    "'",
    "'",
    "''",
    "\\",
    '"',
    "--",
    "-",
    "/*",
    "*/",
    "/",
    "*",
    "\n",
    " ",
    " ",
    "$",
    "$1",
    "$$",
    "`",
    "E",
    "use",
    "1",
]
CLOSED = ["use", "1", "'use'", "'a''b'", "E'\\n'", '"it\'s"', "-- it's\n", "/* it's */", " , "]


def test_caches_share_a_budget():
    budget, chance = CacheBudget(1000), random.Random(1)
    caches = [BoundedCache(10, budget) for _ in range(5)]
    for _ in range(2000):
        cache, key, size = chance.choice(caches), chance.randrange(20), chance.randrange(1, 150)
        cache.put(key, size, size)
        assert cache.get(key) == (size if size <= 125 else None)
        assert len(cache) <= 10
        assert budget.used == sum(each.get(key) or 0 for each in caches for key in range(20)) <= 1000
    del caches, cache
    assert budget.used == 0


def test_the_least_recently_used_entry_of_any_cache_goes():
    budget = CacheBudget(80)
    idle, busy = BoundedCache(10, budget), BoundedCache(10, budget)
    idle.put("old", 1, 10)
    idle.put("used", 2, 10)
    for key in range(8):
        assert idle.get("used") == 2
        busy.put(key, key, 10)
    assert (idle.get("old"), idle.get("used"), len(busy)) == (None, 2, 7)


@pytest.mark.parametrize("standard", [True, False])
def test_the_prefilter_finds_strings_where_the_lexer_does(monkeypatch, standard):
    chance, understood = random.Random(2), 0
    for _ in range(4000):
        monkeypatch.setattr(prefilter, "SEARCHED_BYTES", chance.choice([5, 12, 1000]))
        sql = "".join(chance.choices(PIECES + CLOSED * 4, k=chance.randrange(1, 9)))
        if (code := prefilter.without_strings(sql.encode())) is not None:
            understood += 1
            names = [token.value for token in tokenize(sql, standard) if token.is_name]
            assert all(name.encode() in code.lower() or name.encode() in code or '"' in name for name in names), sql
            assert not any(token.kind is Kind.STRING for token in tokenize(code.decode(), standard)), sql
    assert understood > 1000


@pytest.mark.parametrize(
    ("sql", "wanted"),
    [
        ("INSERT INTO notes VALUES (1, 'easy to use'), (2, 'a `sale`, C:\\show')", False),
        ("INSERT INTO notes VALUES " + "(1, 'easy to use')," * 20_000 + f"(2, '{'use ' * SLICE}')", False),
        ("SELECT 'a' /* it's */ FROM sale WHERE 'b' = 'c'", True),
        ("SELECT E'\\'' FROM sale WHERE '' = E'\\''", True),
        ("CREATE FUNCTION f() RETURNS SETOF int LANGUAGE sql AS 'TABLE sale'", True),
    ],
    ids=range(5),
)
def test_words_in_strings_do_not_stop_the_relay(sql, wanted):
    catalog = SimpleNamespace(names={"sale": frozenset({1})}, aliases=SimpleNamespace(deaf=False, in_order=[]))
    assert prefilter.Prefilter(catalog).matches(sql.encode()) is wanted


@pytest.mark.parametrize("standard", [True, False])
def test_long_tokens_are_read_in_slices_to_the_same_end(standard):
    chance = random.Random(3)
    for _ in range(30):
        plain = "".join(chance.choices(["''", "''", "x" * 4100, "é", "--"], k=chance.randrange(150)))
        escapes = ["''", "\\'", "\\x41", "\\101", "\\\\", "7"] * 5
        escaped = "".join(chance.choices([*escapes, "y" * 4100], k=chance.randrange(300)))
        sql = f"a '{plain}' E'{escaped}' --{'z' * chance.choice([9, 5000])}" + "\n--" * 70 + "\n b /* /* c */ */ d"
        assert len(sql) <= SLICE
        padded = f"{sql} /*{' ' * (SLICE - chance.randrange(-2, 3))}*/"
        assert list(tokenize(padded, standard)) == list(tokenize(sql, standard))


def test_an_idle_prepared_statement_gives_up_its_tokens(monkeypatch):
    monkeypatch.setattr(prepared, "IDLE_SECONDS", 0)
    (statement,) = split(f" SELECT * FROM sale WHERE id IN ({', '.join(map(str, range(5000)))}); -- end")
    action = PushQuery(statement, statement.text, None, None, sources=frozenset({1}))

    async def rest_and_wake():
        kept = prepared.Prepared(action, action)
        kept.rest()
        await asyncio.sleep(0.01)
        assert len(kept.written.statement.tokens) == len(kept.action.statement.tokens) == 2
        assert kept.action.statement.text == statement.text
        await kept.wake()
        assert kept.written == kept.action == action

    asyncio.run(rest_and_wake())


def test_a_long_message_waits_in_a_file_however_it_arrives():
    chance = random.Random(4)
    messages = [Message(b"Q", chance.randbytes(size)) for size in (10, 3 * PIECE_BYTES, 0, 2 * PIECE_BYTES, 5)]
    wire = b"".join(message.encode() for message in messages)
    for _ in range(5):
        framer, got, at = Framer(), [], 0
        framer.needs_whole, framer.new_spool = lambda _: True, tempfile.TemporaryFile
        while at < len(wire):
            framer.feed(wire[at : (at := at + chance.choice([1, 7, 256 << 10]))])
            while (message := framer.next()) is not None:
                if isinstance(message, SpooledMessage):
                    with message.file:
                        message = message.whole()
                got.append(message)
            assert len(framer.buffer) <= PIECE_BYTES + 5
        assert got == messages


def test_long_messages_take_turns_and_let_shorter_ones_by():
    long, short = Message(b"B", bytes(1 << 20)), Message(b"B", bytes(20 << 10))

    async def crowd():
        intake, inside, leave = Intake(budget=3 << 20, wait_seconds=30), [], asyncio.Event()

        async def stay(message):
            inside.append(message)
            await leave.wait()

        tasks = [asyncio.create_task(intake.handle(message, stay)) for message in (long, long, long, long, short)]
        await asyncio.sleep(0)
        assert inside == [long, long, short]
        tasks.pop(0).cancel()
        leave.set()
        await asyncio.gather(*tasks)
        assert len(inside) == 5

    asyncio.run(crowd())


def test_a_wait_for_memory_ends_in_an_error():
    long = Message(b"B", bytes(1 << 20))

    async def deadlock():
        intake = Intake(budget=3 << 20, wait_seconds=0.01)

        async def wait_for_another(_):
            await intake.handle(long, wait_for_another)

        with pytest.raises(SqlError) as caught:
            await wait_for_another(None)
        assert caught.value.sqlstate == "53200"
        await intake.handle(long, lambda _: asyncio.sleep(0))

    asyncio.run(deadlock())


def test_frozen_cycles_are_collected_in_the_end():
    class Cycle:
        pass

    collector = Collector(slow_seconds=-1, thaw_seconds=0)
    cycle = Cycle()
    cycle.itself, alive = cycle, weakref.ref(cycle)
    try:
        collector.observe("stop", {"generation": 2})
        del cycle
        gc.collect()
        assert alive()
        collector.thaw_if_due()
        assert not alive()
    finally:
        gc.unfreeze()
