"""These options say how to read a folder of plain files, where a guess needs overriding.

A source keeps them after its format's name, as in `csv {"delimiter": ";"}`.
"""

import codecs
import io
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from pgmoor.errors import SqlError, SqlState

_SYNONYMS = {"jsonl": "json", "ndjson": "json"}
_FLAGS = ("header", "keep_empty_rows", "pad_rows", "skip_totals")
_CHOICES = {
    "compression": ("none", "gzip", "zstd", "bz2", "xz"),
    "decimal_separator": (".", ","),
    **dict.fromkeys(_FLAGS, ("true", "false")),
}


@dataclass(frozen=True)
class ReadOptions:
    comment: str | None = None
    compression: str | None = None
    date_format: str | None = None
    decimal_separator: str | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    escape: str | None = None
    header: bool | None = None
    header_rows: int | None = None
    keep_empty_rows: bool = False
    null: tuple[str, ...] | None = None
    pad_rows: bool = False
    quote: str | None = None
    records: tuple[str, ...] = ()  # the keys that lead to them
    skip: int | None = None
    skip_totals: bool | None = None
    text_columns: str = ""
    path_columns: str | None = None  # in a storage: those of Drill's columns that the statement names
    typed_columns: str = ""  # those that were given a type, each as its id, a colon, and the kind of reading

    @property
    def is_all_text(self) -> bool:
        return self.text_columns.strip() == "*"

    @property
    def quote_mark(self) -> str:
        return '"' if self.quote is None else self.quote


DEFAULTS = ReadOptions()
READING_OPTIONS = tuple(each.name for each in fields(ReadOptions) if each.name not in ("path_columns", "typed_columns"))
_CSV = tuple(name for name in READING_OPTIONS if name != "records")
_JSON = ("comment", "compression", "date_format", "encoding", "text_columns", "records")
_ALLOWED: dict[str, tuple[str, ...]] = {"csv": _CSV, "tsv": _CSV, "json": _JSON}


def pack(name: str, options: ReadOptions) -> str:
    given = {key: value for key, value in asdict(options).items() if value != getattr(DEFAULTS, key)}
    given.update({key: value[0] for key, value in given.items() if key == "null" and len(value) == 1})
    return f"{name} {json.dumps(given)}" if given else name


def unpack(format: str) -> tuple[str, ReadOptions]:
    name, _, text = format.partition(" ")
    given = json.loads(text or "{}")
    given.update({key: _several(given[key]) for key in given.keys() & {"null", "records"}})
    return name, ReadOptions(**given)


def with_options(name: str, given: Mapping[str, str | tuple[str, ...]]) -> str:
    name = _SYNONYMS.get(name, name)
    allowed = _ALLOWED.get(name, ())
    if not given.keys() <= set(allowed):  # the stray one goes unnamed, since it may be a misplaced secret
        hint = f"It takes {', '.join(sorted(allowed)).upper() or 'no options'}. Credentials go in CONNECTION = (...)."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'an option is not valid for the format "{name}"', hint)
    options = ReadOptions(**{key: _value(key, text) for key, text in given.items()})
    if options.delimiter in (options.quote_mark, options.escape or options.quote_mark):
        raise _invalid("delimiter", "different from QUOTE and ESCAPE")
    if options.header is False and options.header_rows:
        raise _invalid("header_rows", "left out if HEADER is false")
    return pack(name, options)


def as_written(format: str) -> tuple[str, dict[str, str | tuple[str, ...]]]:
    """Return its name and the options that were set. `with_options` makes the format of them again."""
    name, options = unpack(format)
    written: dict[str, str | tuple[str, ...]] = {}
    for key in READING_OPTIONS:
        if (value := getattr(options, key)) != getattr(DEFAULTS, key):
            written[key] = value if isinstance(value, str | tuple) else str(value).lower()
    return name, written


def _several(given: str | list[str] | tuple[str, ...]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _value(key: str, given: str | tuple[str, ...]) -> Any:
    if key == "null":
        return _several(given)
    if key == "records":
        return tuple(given.split(".")) if isinstance(given, str) else given
    if key == "text_columns":
        return ",".join(_several(given))
    if len(texts := _several(given)) != 1:
        raise _invalid(key, "one value, not a list")
    return _single(key, texts[0])


def _single(key: str, text: str) -> Any:
    if key in _CHOICES:
        if (choice := text.lower()) not in _CHOICES[key]:
            raise _invalid(key, " or ".join(f"'{each}'" for each in _CHOICES[key]))
        return choice == "true" if key in _FLAGS else choice
    if key == "encoding":
        return _codec(text)
    if key == "skip":
        if not (text.isdecimal() and len(text) < 7):
            raise _invalid(key, "a number of rows below a million")
        return int(text)
    if key == "header_rows":
        if not (text.isdecimal() and len(text) < 3 and int(text)):
            raise _invalid(key, "a number from 1 to 99")
        return int(text)
    if key in ("delimiter", "quote", "escape"):
        text = text.replace("\\t", "\t")
        if (len(text) != 1 and (text or key != "quote")) or not text.isascii() or text in ("\r", "\n"):
            raise _invalid(key, "one ASCII character other than a line break")
    if key == "comment" and (not text.isprintable() or '"' in text or text != text.strip()):
        raise _invalid(key, "what begins a comment line, such as '#' or '//'")
    if key == "date_format":
        text = text.upper()
        if not (text.count("DD") == 1 and text.count("MM") + text.count("MON") == 1 and "YY" in text) or "%" in text:
            raise _invalid(key, "made of DD, MM or MON, and YYYY or YY, as in 'DD/MM/YYYY'")
    return text


def _codec(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)  # which refuses the codecs that do not make text, such as base64
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise _invalid("encoding", "one that Python knows, such as 'windows-1252', 'utf-16' or 'shift_jis'") from None


def _invalid(key: str, expected: str) -> SqlError:
    return SqlError(SqlState.INVALID_PARAMETER_VALUE, f"{key.upper()} must be {expected}", "Correct the option.")
