"""pgmoor's readers see all of a COPY into a folder or none of it, wherever the writer stops."""

import pytest
from support.lake import write
from support.servers import fresh_name

from pgmoor.export.destination import Destination
from pgmoor.lake.plain import listing
from pgmoor.lake.plain.parquet import ParquetTable
from pgmoor.storage.locations import Location, parse

OLD = "SELECT k FROM generate_series(1, 3) k"
NEW = "SELECT k FROM generate_series(2, 4) k, generate_series(1, 10)"


class Killed(BaseException):
    pass


def rows(location):
    return ParquetTable(location).snapshot().rows


def after_each_step(monkeypatch, action):
    def followed(real):
        def step(*arguments, **options):
            result = real(*arguments, **options)
            action()
            return result

        return step

    for name in ("put", "delete"):  # a file's move ends with a delete
        monkeypatch.setattr(Destination, name, followed(getattr(Destination, name)))


def numbered(query):
    return f"SELECT 1 AS a, k FROM ({query}) t"


@pytest.mark.parametrize(
    ("place", "mode", "total"),
    [("disk", "append", 33), ("disk", "overwrite", 30), ("disk", "overwrite_partitions", 31), ("s3", "overwrite", 30)],
)
def test_no_step_of_a_commit_shows(copy, out, request, monkeypatch, place, mode, total):
    location = Location(str(out))
    if place == "s3":
        s3 = request.getfixturevalue("s3")
        location = parse(s3.url(f"{fresh_name('folder')}/"), s3.options, False)
    copy(numbered(OLD), "parquet", keys=("k",), to=location)
    table, seen = ParquetTable(location), []
    after_each_step(monkeypatch, lambda: seen.append(table.snapshot().rows))
    copy(numbered(NEW), "parquet", mode, ("k",), to=location)
    assert seen == sorted(seen)
    assert set(seen) == {3, total}
    assert not [path for path in Destination(location).paths() if "_pgmoor" in path]


def test_what_a_killed_writer_left_hides_no_later_file(copy, out, monkeypatch):
    write(out / "old.parquet", {"k": [1]})

    def die():
        if any(out.glob("*.committed")):
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        after_each_step(patch, die)
        patch.setattr(Destination, "discard_uncommitted", lambda _: False)
        copy(NEW, "parquet", "overwrite")
    assert rows(str(out)) == 30
    write(out / "old.parquet", {"k": [1, 2]})
    assert rows(str(out)) == 32


def test_a_listing_that_a_commit_overtakes_is_made_again(copy, out, monkeypatch):
    copy(numbered(OLD), "parquet", keys=("k",))
    (marker := out / f"_pgmoor-{'0' * 32}.started").write_text("{}")
    write(out / "k=9" / f"part-{'0' * 32}-00000.parquet", {"a": [1] * 10})
    describe = listing.describe

    def overtaken(*arguments):
        for file in [marker, *out.glob("k=[123]/*")]:
            file.unlink(missing_ok=True)
        return describe(*arguments)

    monkeypatch.setattr(listing, "describe", overtaken)
    assert rows(str(out)) == 10
