"""Parquet files as other writers leave them, made by editing the footers that PyArrow writes."""

import re

from support.lake import write

OLD_WRITER = "parquet-mr version 1.8.1 (build 4aba4dae7bb0d4edbcf7923ae1339f28fd3f7fcf)"


def edit_footer(path, pattern, replacement):
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer, count = re.subn(pattern, lambda _: replacement, data[start:-8], flags=re.DOTALL)
    assert count == 1, pattern
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    return path


def binary(data):
    return bytes([len(data)]) + data


def set_bounds(path, low, high, deprecated):
    """Of a file with one column chunk and no NULL."""
    if deprecated:
        statistics = b"\x18" + binary(high) + b"\x18" + binary(low) + b"\x16\0"
    else:
        statistics = b"\x36\0\x28" + binary(high) + b"\x18" + binary(low)
    written = rb"(?<=\x1c)(?:\x18.{1,17}?\x18.{1,17}?\x16|\x36)\0\x28.+?\x11\x11(?:\x16.)?(?=\0)"
    return edit_footer(path, written, statistics)


def set_writer(path, created_by, order=None):
    """`order` is a member of the union ColumnOrder, for the file's one column."""
    orders = b"" if order is None else bytes([0x19, 0x1C, order << 4 | 0xC, 0, 0])
    return edit_footer(path, rb".parquet-cpp-arrow version.*", binary(created_by.encode()) + orders + b"\0")


def write_bare(path, columns, **options):
    return write(path, columns, store_schema=False, write_page_index=False, **options)
