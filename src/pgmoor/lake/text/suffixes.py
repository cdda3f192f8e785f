"""What a text file's name says about it."""

_FORMATS = {"csv": "csv", "tsv": "tsv", "tab": "tsv", "json": "json", "jsonl": "json", "ndjson": "json"}
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd"}
UNSUPPORTED = ("bz2", "xz", "zip", "lz4", "snappy", "br", "deflate")


def split(path: str) -> tuple[str, str]:
    """The suffix, which is empty if there is none, and the compression."""
    suffixes = path.rpartition("/")[2].lower().split(".")[1:]
    packed = bool(suffixes) and suffixes[-1] in (*_COMPRESSIONS, *UNSUPPORTED)
    compression = suffixes.pop() if packed else "none"
    return "".join(suffixes[-1:]), _COMPRESSIONS.get(compression, compression)


def text_format(path: str) -> str | None:
    return _FORMATS.get(split(path)[0])
