"""How to read a folder of plain files, where a guess needs overriding.

A source keeps them after its format's name, as in `csv {"delimiter": ";"}`.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from pgmoor.errors import SqlError, SqlState

_ANY_TEXT = ("compression", "date_format", "text_columns")
_CSV: tuple[str, ...] = (
    *_ANY_TEXT,
    "decimal_separator",
    "delimiter",
    "encoding",
    "escape",
    "header",
    "keep_empty_rows",
    "null",
)
_CSV += ("pad_rows", "quote", "skip", "skip_totals")
_ALLOWED = {"csv": _CSV, "tsv": _CSV, "json": _ANY_TEXT}
_SYNONYMS = {"jsonl": "json", "ndjson": "json"}
_FLAGS = ("header", "keep_empty_rows", "pad_rows", "skip_totals")
_CHOICES = {
    "compression": ("none", "gzip", "zstd"),
    "decimal_separator": (".", ","),
    "encoding": ("utf-8", "utf-16", "latin-1"),
    **dict.fromkeys(_FLAGS, ("true", "false")),
}


@dataclass(frozen=True)
class ReadOptions:
    compression: str | None = None
    date_format: str | None = None
    decimal_separator: str | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    escape: str | None = None
    header: bool | None = None
    keep_empty_rows: bool = False
    null: str | None = None
    pad_rows: bool = False
    quote: str = '"'
    skip: int | None = None
    skip_totals: bool | None = None
    text_columns: str = ""
    path_columns: str | None = None  # in a storage: those of Drill's columns that the statement names


DEFAULTS = ReadOptions()


def pack(name: str, options: ReadOptions) -> str:
    given = {key: value for key, value in asdict(options).items() if value != getattr(DEFAULTS, key)}
    return f"{name} {json.dumps(given)}" if given else name


def unpack(format: str) -> tuple[str, ReadOptions]:
    name, _, given = format.partition(" ")
    return name, ReadOptions(**json.loads(given or "{}"))


def with_options(name: str, given: Mapping[str, str]) -> str:
    """The format, given its name and the options as a user wrote them."""
    name = _SYNONYMS.get(name, name)
    allowed = _ALLOWED.get(name, ())
    if not given.keys() <= set(allowed):  # the stray one goes unnamed, since it may be a misplaced secret
        hint = f"It takes {', '.join(sorted(allowed)).upper() or 'no options'}. Credentials go in CONNECTION = (...)."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'an option is not valid for the format "{name}"', hint)
    options = ReadOptions(**{key: _value(key, text) for key, text in given.items()})
    if options.delimiter in (options.quote, options.escape or options.quote):
        raise _invalid("delimiter", "different from QUOTE and ESCAPE")
    return pack(name, options)


def _value(key: str, text: str) -> Any:
    if key in _CHOICES:
        spellings = {choice.replace("-", ""): choice for choice in _CHOICES[key]}
        if not (choice := spellings.get(text.lower().replace("-", ""))):
            raise _invalid(key, " or ".join(f"'{each}'" for each in _CHOICES[key]))
        return choice == "true" if key in _FLAGS else choice
    if key == "skip":
        if not (text.isdecimal() and len(text) < 7):
            raise _invalid(key, "a number of rows below a million")
        return int(text)
    if key in ("delimiter", "quote", "escape"):
        text = text.replace("\\t", "\t")
        if (len(text) != 1 and (text or key != "quote")) or not text.isascii() or text in ("\r", "\n"):
            raise _invalid(key, "one ASCII character other than a line break")
    if key == "date_format":
        text = text.upper()
        if not (text.count("DD") == 1 and text.count("MM") + text.count("MON") == 1 and "YY" in text) or "%" in text:
            raise _invalid(key, "made of DD, MM or MON, and YYYY or YY, as in 'DD/MM/YYYY'")
    return text


def _invalid(key: str, expected: str) -> SqlError:
    return SqlError(SqlState.INVALID_PARAMETER_VALUE, f"{key.upper()} must be {expected}", "Correct the option.")
