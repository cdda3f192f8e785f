"""This module reads what a text file's name says about it."""

import re

_FORMATS = {"csv": "csv", "tsv": "tsv", "tab": "tsv", "json": "json", "jsonl": "json", "ndjson": "json"}
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "bz2": "bz2", "xz": "xz"}
# What rotating a log or splitting an export adds: app.log.2, app.log-20240105, sales.csv000, sales.csv0000_part_00.
_SERIAL = re.compile(r"(?:[-_.]?\d(?:[-_.:t\d]|part)*)$")
NEUTRAL = ("", "txt", "dat", "log")


def split(path: str) -> tuple[str, str]:
    """Return the suffix, which is empty if there is none, and the compression."""
    name = path.rpartition("/")[2].lower()
    stem, _, last = name.rpartition(".")
    compression = _COMPRESSIONS.get(last, "none") if stem else "none"
    if compression != "none":
        name = stem
    stem, _, suffix = _SERIAL.sub("", name).rpartition(".")
    if stem and (suffix in _FORMATS or suffix in NEUTRAL):
        return suffix, compression
    stem, _, suffix = name.rpartition(".")
    return suffix if stem and not _SERIAL.fullmatch(suffix) else "", compression


def text_format(path: str) -> str | None:
    return _FORMATS.get(split(path)[0])


def is_notice(path: str) -> bool:
    return path.rpartition("/")[2].upper().startswith(("README", "LICENSE"))
