"""This module does pyiceberg's reads and writes by way of pgmoor's own clients."""

import io
import re
from collections.abc import Callable
from typing import Any

from pyiceberg.io import FileIO, InputFile, OutputFile

from pgmoor.export.destination import Destination

Find = Callable[[str], tuple[Destination, str]]  # for a URL as the metadata spells it; refuses what is out of bounds


def bare(url: str) -> str:
    """Strip the scheme, which engines spell in several ways."""
    return re.sub(r"^file:(//)?|^\w+://", "", url).rstrip("/")


def below(root: str, url: str) -> str | None:
    folder = bare(root) + "/"
    return bare(url).removeprefix(folder).lstrip("/") if bare(url).startswith(folder) else None


class _Upload(io.BytesIO):
    def __init__(self, file: "_File") -> None:
        super().__init__()
        self.file = file

    def close(self) -> None:
        if not self.closed:
            data = self.getvalue()
            super().close()
            self.file.destination.put(self.file.path, data, replace=True)


class _File(InputFile, OutputFile):
    def __init__(self, location: str, destination: Destination, path: str) -> None:
        super().__init__(location)
        self.destination = destination
        self.path = path

    def __len__(self) -> int:
        found = self.destination.store.head(self.path)
        return found.size if found else 0

    def exists(self) -> bool:
        return self.destination.store.head(self.path) is not None

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self.destination.store.require(self.path))

    def create(self, overwrite: bool = False) -> Any:
        return _Upload(self)

    def to_input_file(self) -> InputFile:
        return self


class StoreFileIO(FileIO):
    def __init__(self, find: Find) -> None:
        super().__init__()
        self._find = find
        self.outputs: list[str] = []  # the paths of the files that were begun

    def new_input(self, location: str) -> _File:
        return _File(location, *self._find(location))

    def new_output(self, location: str) -> _File:
        file = self.new_input(location)
        self.outputs.append(file.path)
        return file

    def delete(self, location: str | InputFile | OutputFile) -> None:
        """Do nothing: only reading the table back can show that a commit has failed, and that its files may go."""
