"""This module parses Thrift's compact protocol, for the few parts of a Parquet footer that PyArrow does not show.

It is slow, so ordinary footers never come here. PyArrow has already parsed the same bytes, and refused bad ones.
"""

from typing import Any

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT, _UUID = range(1, 14)
_WIDTHS = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8, _UUID: 16}


class Parser:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def struct(self) -> dict[int, Any]:
        """Return a struct as its fields by number. Bytes after its end are ignored."""
        fields: dict[int, Any] = {}
        number = 0
        while header := self._byte():
            delta, kind = divmod(header, 16)
            number = number + delta if delta else self._signed()
            fields[number] = kind == _TRUE if kind in (_TRUE, _FALSE) else self._value(kind)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (_I16, _I32, _I64):
            return self._signed()
        if kind == _STRUCT:
            return self.struct()
        if kind in (_LIST, _SET):
            size, element = divmod(self._byte(), 16)
            return [self._value(element) for _ in range(self._unsigned() if size == 15 else size)]
        if kind == _MAP:
            size = self._unsigned()
            key, value = divmod(self._byte() if size else 0, 16)
            return [(self._value(key), self._value(value)) for _ in range(size)]
        size = self._unsigned() if kind == _BINARY else _WIDTHS[kind]
        self._position += size
        return self._data[self._position - size : self._position]

    def _byte(self) -> int:
        self._position += 1
        return self._data[self._position - 1]

    def _unsigned(self) -> int:
        number = shift = 0
        while (byte := self._byte()) & 0x80:
            number |= (byte & 0x7F) << shift
            shift += 7
        return number | byte << shift

    def _signed(self) -> int:
        zigzag = self._unsigned()
        return (zigzag >> 1) ^ -(zigzag & 1)
