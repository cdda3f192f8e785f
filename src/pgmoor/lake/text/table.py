"""This module reads a file, folder or glob of CSV, TSV or JSON as a table."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pgmoor.caching import BoundedCache
from pgmoor.errors import SqlError
from pgmoor.lake import foreign
from pgmoor.lake.isolation import isolated
from pgmoor.lake.keeping import BUDGET
from pgmoor.lake.plain import parquet
from pgmoor.lake.plain.folder import Contents, FolderTable, check_name
from pgmoor.lake.plain.listing import ListedFile
from pgmoor.lake.plain.merging import column_ids
from pgmoor.lake.plain.options import ReadOptions
from pgmoor.lake.snapshot import FileField
from pgmoor.lake.text import suffixes
from pgmoor.lake.text.inference import Habits, Inference
from pgmoor.lake.text.source import TextFile, line_of
from pgmoor.lake.text.survey import Dialect, Reading, Seen, Survey, statistics_of
from pgmoor.lake.text.surveyor import Outcome, survey_files
from pgmoor.storage.files import shown
from pgmoor.storage.locations import Location

_BATCH_FILES = 100
_BATCH_BYTES = 64 << 20  # so that a cancelled statement loses little
_PACKINGS = ("zip", "7z", "rar", "tar", "lz4", "snappy", "br", "deflate")
_NOT_ROWS = foreign.SUFFIXES | {"md", "md5", "sha256", "bak", "tmp", "png", "jpg", "py", "sql", "yaml", "yml"}
# Shared, because a storage's tables come and go. Faults are kept too, or each poll would read the file again.
_surveys: BoundedCache[tuple[ListedFile, str, ReadOptions], tuple[Outcome]] = BoundedCache(20_000, BUDGET)
_SURVEY_BYTES = 2000
_SEEN_BYTES = 500


@dataclass(frozen=True)
class _Reader:
    syntax: Dialect
    readings: tuple[tuple[int, Reading], ...]  # for each field, with its position in the file

    def __call__(self, positions: Sequence[int]) -> tuple[str, str]:
        return self.syntax.query([(*self.readings[position], position) for position in positions])


class TextTable(FolderTable[Survey]):
    def __init__(self, format: str, location: Location | str, options: ReadOptions) -> None:
        super().__init__(location, options)
        self.kind = format.upper()
        self._format = format
        self._strangers: dict[ListedFile, Survey] = {}  # files left out for their suffix, which read as this format
        self._lines: dict[tuple[Survey, str], int | None] = {}

    def _examine(self, entries: list[ListedFile]) -> Sequence[Survey | None]:
        members = {entry for entry in entries if self._is_member(entry)}
        outcomes = self._survey([entry for entry in entries if entry in members or self._is_stranger(entry)])
        for entry, outcome in outcomes.items():
            if isinstance(outcome, SqlError) and entry in members:
                if self._is_named(entry.path):
                    raise SqlError(outcome.sqlstate, outcome.message, outcome.hint)
                hint = f"{outcome.hint} If it does not belong to the table, name the other files with a glob."
                raise SqlError(outcome.sqlstate, outcome.message, hint)
            if outcome is None and shown(entry.path) == self.location.url:
                raise self._file(entry).error(None, "has no rows", "Its columns cannot be known.")
        surveys = {entry: outcome for entry, outcome in outcomes.items() if isinstance(outcome, Survey)}
        self._strangers |= {entry: survey for entry, survey in surveys.items() if entry not in members}
        return [surveys.get(entry) if entry in members else None for entry in entries]

    def _survey(self, entries: list[ListedFile]) -> dict[ListedFile, Outcome]:
        # Without those that matter only afterwards, so that following a hint does not read the files again.
        options = replace(self.options, path_columns=None, typed_columns="", decimal_separator=None)
        options = options if options.is_all_text else replace(options, text_columns="")
        keys = {entry: (entry, self._format, options) for entry in entries}
        outcomes = {entry: known[0] for entry, key in keys.items() if (known := _surveys.get(key))}
        for batch in _batches([entry for entry in entries if entry not in outcomes]):
            found = isolated(survey_files, [*map(self._file, batch)], self._format, options)
            outcomes.update(zip(batch, found, strict=True))
            for entry in batch:
                _surveys.put(keys[entry], (outcomes[entry],), _held_bytes(outcomes[entry]))
        return {entry: outcomes[entry] for entry in entries}

    def _name(self, path: str) -> str:
        return shown(path).partition("?")[0] if self.location.scheme in ("http", "https") else shown(path)

    def _is_member(self, entry: ListedFile) -> bool:
        """Return whether the file belongs to the table, unlike a README or whatever else a folder may hold."""
        name = self._name(entry.path)
        suffix = suffixes.split(name)[0]
        format = suffixes.text_format(name)
        ours = (format == "json") == (self._format == "json") if format else suffix in suffixes.NEUTRAL
        if suffix in _PACKINGS and (self._is_meant(entry.path) or suffixes.text_format(name.rpartition(".")[0])):
            foreign.refuse_suffix(name, suffix)
        return bool(entry.size) and (self._is_meant(entry.path) or (ours and not suffixes.is_notice(name)))

    def _is_meant(self, path: str) -> bool:
        """Return whether the location names it, or is a glob with its suffix."""
        suffix = suffixes.split(self._name(path))[0]
        return shown(path) == self.location.url or (bool(suffix) and suffix == suffixes.split(self.location.url)[0])

    def _is_named(self, path: str) -> bool:
        return bool(suffixes.text_format(self._name(path))) or self._is_meant(path)

    def _is_stranger(self, entry: ListedFile) -> bool:
        name = self._name(entry.path)
        known = suffixes.text_format(name) or suffixes.split(name)[0] in _NOT_ROWS or name.endswith(parquet.SUFFIXES)
        readable = not self.location.is_local or os.access(entry.path, os.R_OK)
        return bool(entry.size) and readable and not known and not suffixes.is_notice(name)

    def _file(self, entry: ListedFile) -> TextFile:
        check_name(entry.path)
        compression = self.options.compression or suffixes.split(self._name(entry.path))[1]
        return TextFile(entry.path, compression, self.options.encoding)

    def _check_members(self, found: list[Survey]) -> None:
        """A name that does not give the format is poor evidence, for or against. The columns must agree with it."""
        counts = Counter(name for survey in found for name in _names(survey))
        hint = "Name the table's files with a glob that ends in their suffix, or move this one."
        if len(found) > 1 and self._format != "json":
            for survey in found:
                if not self._is_named(survey.file.path) and all(counts[name] == 1 for name in _names(survey)):
                    problem = "may not belong to the table, since no other file has its columns"
                    raise survey.file.error(None, problem, hint)
        self._strangers = {entry: survey for entry, survey in self._strangers.items() if entry in self._found}
        for survey in self._strangers.values():
            if self.options.header is not False and _names(survey) and _names(survey) <= counts.keys():
                hint = "Give it the others' suffix to include it. To leave it out, name the others with a glob."
                raise survey.file.error(None, "may belong to the table, since it has its columns", hint)

    def _line_of(self, survey: Survey, text: str) -> int | None:
        if (survey, text) not in self._lines:
            self._lines[survey, text] = isolated(line_of, survey.file, text)
        return self._lines[survey, text]

    def _contents(self, found: list[Survey]) -> Sequence[Contents]:
        self._check_members(found)
        current = set(found)
        self._lines = {key: line for key, line in self._lines.items() if key[0] in current}
        kept = [_used_columns(survey) for survey in found]
        ids = column_ids([[name for _, name, _ in columns] for columns in kept])
        names: dict[str, str] = {}
        values_by_id: dict[str, list[tuple[Survey, Seen]]] = {}
        for survey, columns, file_ids in zip(found, kept, ids, strict=True):
            for (_, name, values), column in zip(columns, file_ids, strict=True):
                names.setdefault(column, name)
                values_by_id.setdefault(column, []).extend((survey, seen) for seen in values)
        inference = Inference(self.options, self._format == "json", Habits.of([*values_by_id.values()]), self._line_of)
        typed = {column: inference.column(column, names[column], seen) for column, seen in values_by_id.items()}
        contents = []
        for survey, columns, file_ids in zip(found, kept, ids, strict=True):
            pairs = [(at, name, *typed[column]) for (at, name, _), column in zip(columns, file_ids, strict=True)]
            fields = tuple(FileField(name, stored) for _, name, stored, _ in pairs)
            reader = _Reader(survey.syntax, tuple((at, how) for at, _, _, how in pairs))
            bounds = (statistics_of(seen, field.type) for (_, _, seen), field in zip(columns, fields, strict=True))
            contents.append(Contents(survey.rows, fields, tuple(bounds), reader))
        return contents


def _used_columns(survey: Survey) -> list[tuple[int, str, list[Seen]]]:
    """Return each column's position, name and values. A spreadsheet's unused columns have no name and no value."""
    values = [[each for each in seen if each.kind != "null"] for _, seen in survey.columns]
    return [(at, name, values[at]) for at, (name, _) in enumerate(survey.columns) if name or values[at]]


def _names(survey: Survey) -> set[str]:
    return {name.lower() for name, _ in survey.columns if name}


def _held_bytes(outcome: Outcome) -> int:
    columns = outcome.columns if isinstance(outcome, Survey) else ()
    examples = sum(_SEEN_BYTES + len(seen.example or "") for _, kinds in columns for seen in kinds)
    return _SURVEY_BYTES + examples + sum(_SEEN_BYTES + len(name) for name, _ in columns)


def _batches(entries: list[ListedFile]) -> Iterator[list[ListedFile]]:
    batch: list[ListedFile] = []
    for entry in entries:
        batch.append(entry)
        if len(batch) >= _BATCH_FILES or sum(each.size for each in batch) >= _BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch
