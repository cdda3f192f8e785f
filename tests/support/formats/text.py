"""Reading CSV and JSON through the scanner, with no server."""

from pgmoor.lake.formats import detect, open_table
from pgmoor.lake.plain.options import with_options
from pgmoor.storage.locations import Location
from support.lake import duck, scan_all


def table(path, **options):
    location = Location(str(path))
    snapshot = open_table(with_options(options.pop("format", None) or detect(location), options), location).snapshot()
    found = duck().sql(scan_all(snapshot).sql).to_arrow_table()
    assert snapshot.rows == len(found)
    return [column.name for column in snapshot.columns], list(zip(*found.to_pydict().values(), strict=True))
