"""Random files from Python's csv module, of which every cell must come back."""

import csv
import io
import random

import pytest
from support.formats.text import table
from support.lake import duck, scan_all

from pgmoor.lake.formats import open_table
from pgmoor.lake.plain.options import with_options
from pgmoor.lake.text import tidying
from pgmoor.storage import cache
from pgmoor.storage.locations import Location

ENDINGS = ["\n", "\r\n", "\r"]
PARTS = ["x", "é", "日本", " ", '"', '""', ",", ";", "\t", "|", "\\", "#", "'", "1,a,b", *ENDINGS, "\n\n", '\n7,"y",']


def written(seed, count, longest, endings):
    """The text, its names and its rows."""
    chance = random.Random(seed)
    parts = chance.sample(PARTS, chance.randint(3, len(PARTS)))
    delimiter, quoting = chance.choice(",;\t|"), chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
    cells = ["".join(chance.choices(parts, k=chance.randint(1, longest))) for _ in range(200)]
    names = ["n", chance.choice(["a", "a\nb", 'a "b"']), "c"]
    rows = [(number, chance.choice(cells), chance.choice(cells)) for number in range(count)]
    lines = []
    for row in [names, *rows]:
        # Given one kind of line end, the writer would leave the other kinds unquoted.
        csv.writer(line := io.StringIO(), delimiter=delimiter, quoting=quoting, lineterminator="\r\n").writerow(row)
        lines += [line.getvalue().removesuffix("\r\n"), chance.choice(endings)]
    return "".join(lines[: chance.choice([None, -1])]), names, rows


@pytest.mark.parametrize("seed", range(12))
def test_small_files(read, seed):
    text, names, rows = written(seed, 20, 6, [ENDINGS, *([each] for each in ENDINGS)][seed % 4])
    assert read(text) == (names, rows)


def test_a_file_of_30_megabytes(read):
    text, names, rows = written(1, 4100, 2500, ["\r\n"])
    assert 25e6 < len(text.encode()) < 35e6
    assert read(text) == (names, rows)


def test_lines_inside_a_cell_are_never_rows(tmp_path):
    note = "Dear Ann" + "\n1,it ships today,2" * 100
    (tmp_path / "t.csv").write_text("n,note,m\n" + "".join(f'{n},"{note}",1\n' for n in range(5000)))
    assert table(tmp_path)[1] == [(n, note, 1) for n in range(5000)]


def test_a_tidied_file_is_made_once_and_again_when_the_cache_is_cleared(tmp_path, monkeypatch, request):
    before = cache.configuration()
    request.addfinalizer(lambda: cache.configure(*before))
    cache.configure(tmp_path / "cache", 64 << 20)
    text, _, rows = written(2, 1500, 500, ENDINGS)
    (tmp_path / "t.csv").write_bytes(text.encode("utf-16"))
    source = open_table(with_options("csv", {"encoding": "utf-16"}), Location(str(tmp_path / "t.csv")))
    query = scan_all(source.snapshot()).sql
    made, apply = [], tidying.Recipe.apply
    monkeypatch.setattr(tidying.Recipe, "apply", lambda *given: made.append(given) or apply(*given))
    assert duck().sql(query).fetchall() == rows and not made
    assert cache.clear()
    assert duck().sql(query).fetchall() == duck().sql(query).fetchall() == rows
    assert len(made) == 1
