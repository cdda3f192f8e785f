"""Paths can hold columns: Hive's key=value folders, and Drill's dir0, dir1 and filename."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from urllib.parse import unquote

from pgmoor import pgtypes
from pgmoor.lake.snapshot import Constant
from pgmoor.lake.types import TEXT_SCALAR, Null, Stored, decimal, scalar_of
from pgmoor.sql.lexer import fold

DRILL_COLUMN = re.compile(r"dir(0|[1-9]\d?)|filename|suffix")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_DAY = r"\d{4}-\d\d-\d\d"
# Only spellings that the type gives back, so that 007 stays text.
_TYPES = {
    r"0|-?[1-9]\d{0,17}": scalar_of(pgtypes.INT8),
    r"true|false": scalar_of(pgtypes.BOOL),
    _DAY: scalar_of(pgtypes.DATE),
    rf"{_DAY}[ T]\d\d:\d\d:\d\d(\.\d{{1,6}}0*)?": scalar_of(pgtypes.TIMESTAMP),
    rf"{_DAY}[ T]\d\d:\d\d:\d\d(\.\d{{1,6}}0*)?(Z|[+-]\d\d(:\d\d)?)": scalar_of(pgtypes.TIMESTAMPTZ),
}


class FromPath(Constant):
    """Its value is the path's own text, and its type only a guess."""


Constants = tuple[tuple[str, Constant], ...]  # by column name


def path_columns(paths: Sequence[str], named: str | None) -> list[Constants]:
    """Return the columns for each path below the table's root. `named` is ReadOptions.path_columns."""
    folders = [path.rpartition("/")[0] for path in paths]
    keys = {folder: _keys(folder) for folder in dict.fromkeys(folders)}
    values: dict[str, set[str]] = {}
    for found in keys.values():
        for key, value in found.items():
            values.setdefault(key, set()).update(() if value is None else [value])
    types = {key: _type(found) for key, found in values.items()}
    hive = {}
    for folder, found in keys.items():
        hive[folder] = tuple((key, FromPath(types[key], value)) for key, value in found.items())
    if named is None:
        return [hive[folder] for folder in folders]
    levels = {level for folder in keys for level, part in enumerate(folder.split("/")) if part and "=" not in part}
    names = sorted({*named.split(), *(f"dir{level}" for level in levels)}, key=lambda name: (len(name), name))
    return [
        (*hive[folder], *((name, Constant(TEXT_SCALAR, _drill(name, path))) for name in names if name not in types))
        for folder, path in zip(folders, paths, strict=True)
    ]


def _keys(folder: str) -> dict[str, str | None]:
    keys = {}
    for part in folder.split("/"):
        key, sign, text = part.partition("=")
        if key and sign:
            keys[fold(_decoded(key))] = None if text == _HIVE_NULL else _decoded(text)
    return keys


def _decoded(text: str) -> str:
    """A percent sign that does not lead to text was never an escape."""
    plain = unquote(text)
    return text if "\ufffd" in plain or "\0" in plain else plain


def _drill(name: str, path: str) -> str | None:
    *folders, file = path.split("/")
    if name.startswith("dir"):
        return dict(enumerate(folders)).get(int(name[3:]))
    if name == "filename":
        return file
    return file.rpartition(".")[2] if "." in file else ""


def _type(values: set[str]) -> Stored:
    if not values:
        return Null()
    for pattern, scalar in _TYPES.items():
        if _all_match(pattern, values) and (not pattern.startswith(_DAY) or all(map(_is_date, values))):
            return scalar
    scale = len(min(values).partition(".")[2])
    if 0 < scale <= 20 and _all_match(rf"-?(0|[1-9]\d{{0,17}})\.\d{{{scale}}}", values):
        return decimal(pgtypes.MAX_DECIMAL_WIDTH, scale)
    return TEXT_SCALAR


def _all_match(pattern: str, values: Iterable[str]) -> bool:
    return all(map(re.compile(pattern, re.ASCII).fullmatch, values))


def _is_date(text: str) -> bool:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    return True
