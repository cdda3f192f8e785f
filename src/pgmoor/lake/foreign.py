"""This module recognises formats that cannot be attached, so that an error can say what a file is."""

import re

from pgmoor.errors import SqlError, SqlState

START_BYTES = 512
_EXPORT = "Convert it to Parquet, CSV or JSON, and attach that."
_SAVE = "Save each sheet as CSV, and attach those files."
_UNPACK = "Unpack it, and attach the files in it."
_REPACK = "Unpack it, or compress it with gzip or zstd."
# What it is, its suffixes, how it begins, and the cure.
_FORMATS = (
    ("an Excel workbook", "xlsx xlsm xlsb", rb"PK\x03\x04.*(?:\[Content_Types\]|xl/|docProps/|_rels/)", _SAVE),
    ("an Excel 97 workbook", "xls", rb"\xd0\xcf\x11\xe0", _SAVE),
    ("an OpenDocument spreadsheet", "ods", rb"PK\x03\x04.*opendocument\.spreadsheet", _SAVE),
    ("a zip archive", "zip npz", rb"PK\x03\x04", _UNPACK),
    ("a tar archive", "tar tgz", rb".{257}ustar[\0 ]", _UNPACK),
    ("a 7z archive", "7z", rb"7z\xbc\xaf", _UNPACK),
    ("a RAR archive", "rar", rb"Rar!\x1a", _UNPACK),
    ("an ORC file", "orc", rb"ORC.{0,64}[\0-\x08]", _EXPORT),
    ("an Avro file", "avro", rb"Obj\x01", _EXPORT),
    ("an Arrow (Feather) file", "arrow arrows feather ipc", rb"ARROW1\0|FEA1.{0,64}\0|\xff\xff\xff\xff", _EXPORT),
    ("an HTML page", "html htm", rb"(?i:(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html[ >]))", _EXPORT),
    ("an XML document", "xml", rb"(?:\xef\xbb\xbf)?\s*<\?xml", _EXPORT),
    ("a PDF document", "pdf", rb"%PDF-", _EXPORT),
    ("an SQLite database", "sqlite sqlite3", rb"SQLite format 3\0", _EXPORT),
    ("a DuckDB database", "duckdb", rb".{8}DUCK.\0", _EXPORT),
    ("an HDF5 file", "h5 hdf5", rb"\x89HDF", _EXPORT),
    ("a pickle", "pkl pickle", rb"\x80[\x04\x05]\x95", _EXPORT),
    ("a SAS, SPSS or Stata file", "sas7bdat sav dta", rb"\$FL2@|<stata_dta>", _EXPORT),
    ("compressed with LZ4", "lz4", rb"\x04\x22\x4d\x18", _REPACK),
    ("compressed with Snappy", "snappy", rb"\xff\x06\0\0sNaPpY", _REPACK),
    ("compressed with Brotli", "br", None, _REPACK),
    ("compressed with deflate", "deflate", None, _REPACK),
)
SUFFIXES = frozenset(suffix for _, suffixes, _, _ in _FORMATS for suffix in suffixes.split())


def refuse_suffix(name: str, suffix: str) -> None:
    for what, suffixes, _, cure in _FORMATS:
        if suffix in suffixes.split():
            raise _refusal(name, what, cure)


def refuse_start(name: str, start: bytes) -> None:
    for what, _, signature, cure in _FORMATS:
        if signature and re.match(signature, start, re.DOTALL):
            raise _refusal(name, what, cure)


def _refusal(name: str, what: str, cure: str) -> SqlError:
    return SqlError(SqlState.FEATURE_NOT_SUPPORTED, f'"{name}" is {what}, which pgmoor does not read', cure)
