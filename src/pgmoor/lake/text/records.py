"""JSON and JSON Lines give one row for each object, and one column for each of their keys.

DuckDB's parser turns a number with a fraction into a double. So wherever its digits matter, it is first rewritten as
a string that begins with NUL, which PostgreSQL's own strings cannot hold.
"""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from pgmoor.lake.nested.json_text import marked, unmarked
from pgmoor.lake.plain.options import ReadOptions
from pgmoor.lake.text.source import MAX_ROW_BYTES, TextFile, excerpt, line_of
from pgmoor.lake.text.spellings import date_kind, plain_kind
from pgmoor.lake.text.survey import VALUE, Connection, ReaderCall, Reading, Survey, check_width, tally
from pgmoor.lake.text.tidying import Recipe, row_pattern
from pgmoor.sql.quoting import duck_literal

_MARK = r'"\u0000'
_MARKED = marked("json")
_RESPELLED = r'(?:"\s*:|[,\[])\s*(?:-0|-?[0-9]+[.eE])'  # a number that DuckDB may print otherwise
_INTACT = f"CASE WHEN regexp_matches(json, '{_RESPELLED}') THEN {_MARKED} ELSE '[' || json || ']' END"
_EXTRACTIONS = {False: ("members", "json", ""), True: ("verbatim", _INTACT, "/0")}
_FAULTS = {
    "scalar": ("has a record that is not an object", 'Each must look like {"column": value}. Check RECORDS, if given.'),
    "repeated": ("has a key twice in one record", "Keep one of them."),
    "nul": ("has a string that begins with \\u0000", "PostgreSQL cannot store that character. Remove it."),
}


def as_json(value: str) -> str:
    """Return a member, with its numbers as they were written."""
    return f"nullif({unmarked(value)}, 'null')"


def as_text(value: str) -> str:
    return f"ltrim(json_extract_string({value}, '$'), chr(0))"


@dataclass(frozen=True)
class Records:
    call: ReaderCall
    keys: tuple[str, ...]

    def query(self, readings: Sequence[tuple[int, Reading, int]]) -> tuple[str, str]:
        lists, targets = "", ""
        # Apart, so that a filter on the others can spare the rewriting.
        for verbatim, (name, record, root) in _EXTRACTIONS.items():
            chosen = [(at, each, position) for at, each, position in readings if each.verbatim == verbatim]
            keys = (self.keys[at].replace("~", "~0").replace("/", "~1") for at, _, _ in chosen)
            if pointers := ", ".join(duck_literal(f"{root}/{key}") for key in keys):
                lists += f", json_extract({record}, [{pointers}]) AS {name}"
            for number, (_, each, position) in enumerate(chosen, 1):
                targets += f", {each.template.replace(VALUE, f'{name}[{number}]')} AS c{position}"
        before, after = self.call.around()
        return f"(SELECT file_index{targets} FROM (SELECT file_index{lists} FROM {before}", f"{after}))"


def _call(file: TextFile, options: ReadOptions) -> ReaderCall:
    row = row_pattern(options.comment) if options.comment else ""
    recipe = Recipe(file.compression, file.encoding, row=row, records=options.records)
    limit = f"maximum_object_size = {MAX_ROW_BYTES}"
    # DuckDB takes an array after a byte-order mark for one record.
    if not recipe.changes_nothing or next(file.blocks(), b"").startswith(codecs.BOM_UTF8):
        format = "newline_delimited" if options.records else "auto"
        return ReaderCall("read_json_objects", recipe, f"format = '{format}', compression = 'uncompressed', {limit}")
    compression = file.compression.replace("none", "uncompressed")
    return ReaderCall("read_json_objects", None, f"format = 'auto', compression = '{compression}', {limit}")


def survey(connection: Connection, file: TextFile, options: ReadOptions) -> Survey | None:
    for _ in file.pieces():  # DuckDB would not say which line is in another encoding, or that it is no text at all
        pass
    call = _call(file, options)
    source = call.on(file)
    records = f"SELECT json, row_number() OVER () AS number, json_keys(json) AS keys FROM {source}"
    fault = f"""CASE WHEN NOT starts_with(json, '{{') THEN 'scalar' WHEN contains(json, '{_MARK}') THEN 'nul'
        WHEN list_unique(keys) < len(keys) THEN 'repeated' END"""
    # One more member, whose key is NULL, stands for the record itself.
    members = f"""SELECT unnest(list_append(keys, NULL)) AS key, unnest(json_extract({_MARKED}, '$[0].*')) AS member,
        (number, unnest(range(len(keys) + 1))) AS place, fault,
        CASE WHEN fault IS NOT NULL THEN json[:80] END AS start FROM (SELECT *, {fault} AS fault FROM ({records}))"""
    kind = f"""CASE WHEN key IS NULL THEN coalesce(fault, 'record') WHEN member IS NULL OR member = 'null' THEN 'null'
        WHEN starts_with(member, '{_MARK}') THEN
            CASE WHEN contains(lower(value), 'e') THEN 'float' ELSE {plain_kind("value")} END
        WHEN starts_with(member, '"') THEN {date_kind("value", options.date_format)}
        WHEN member IN ('true', 'false') THEN 'boolean'
        WHEN member[1] IN ('[', '{{') THEN 'nested' ELSE 'special' END"""
    value = f"CASE WHEN key IS NULL THEN start WHEN starts_with(member, '\"') THEN {as_text('member')} END"
    values = f"SELECT key, place, fault, CAST(member AS VARCHAR) AS member, {value} AS value FROM ({members})"
    seen = tally(connection, f"SELECT key, place, value, {kind} AS kind FROM ({values})", "place")
    whole = seen.pop(None, ())
    check_width(file, len(seen))
    for each in whole:
        if each.kind in _FAULTS:
            problem, hint = _FAULTS[each.kind]
            line = line_of(file, each.example) if len(each.example) < 80 else None
            raise file.error(line, f"{problem}: {excerpt(each.example)}", hint)
    if not whole:
        return None
    return Survey(file, Records(call, tuple(seen)), whole[0].total, tuple(seen.items()), ".")
