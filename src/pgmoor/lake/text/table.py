"""A file, folder or glob of CSV, TSV or JSON as a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.folder import Contents, FolderTable, check_name
from pgmoor.lake.listing import Entry
from pgmoor.lake.merging import column_ids
from pgmoor.lake.options import ReadOptions
from pgmoor.lake.snapshot import Field, Statistics
from pgmoor.lake.text import delimited, records, suffixes
from pgmoor.lake.text.inference import Habits, Inference
from pgmoor.lake.text.survey import Reading, Seen, Survey, Syntax, TextFile, connect, line_of, reading
from pgmoor.storage.files import shown
from pgmoor.storage.locations import Location

_MAX_KEPT = 20_000
_LASTING = (SqlState.DATA_EXCEPTION, SqlState.CHARACTER_NOT_IN_REPERTOIRE, SqlState.PROGRAM_LIMIT_EXCEEDED)
# Shared, because a storage's tables come and go. Faults are kept too, or each poll would read the file again.
_surveys: dict[tuple[Entry, str, ReadOptions], Survey | SqlError | None] = {}


@dataclass(frozen=True)
class _Reader:
    syntax: Syntax
    readings: tuple[tuple[int, Reading], ...]  # for each field, with its position in the file

    def __call__(self, positions: Sequence[int]) -> tuple[str, str]:
        return self.syntax.query([(*self.readings[position], position) for position in positions])


class TextTable(FolderTable[Survey]):
    def __init__(self, format: str, location: Location | str, options: ReadOptions) -> None:
        super().__init__(location, options)
        self.kind = format.upper()
        self._format = format

    def _examine(self, entries: list[Entry]) -> Sequence[Survey | None]:
        options = replace(self.options, path_columns=None, text_columns="", decimal_separator=None)
        found: list[Survey | None] = []
        with connect() as connection:
            for entry in entries:
                if not (file := self._file(entry)):
                    found.append(None)
                    continue
                key = entry, self._format, options
                if (survey := _surveys.get(key, key)) is key:
                    try:
                        with reading(connection, file):
                            if self._format == "json":
                                survey = records.survey(connection, file, options)
                            else:
                                usual = "\t" if self._format == "tsv" else ","
                                survey = delimited.survey(connection, file, options, usual)
                    except SqlError as error:
                        if error.sqlstate not in _LASTING:
                            raise
                        survey = SqlError(*error.args)
                    if len(_surveys) >= _MAX_KEPT:
                        _surveys.clear()
                    _surveys[key] = survey
                if isinstance(survey, SqlError):
                    raise SqlError(*survey.args)
                found.append(survey if isinstance(survey, Survey) else None)
        return found

    def _file(self, entry: Entry) -> TextFile | None:
        """None for what else a folder may hold, such as a README. A glob's files are all meant."""
        name = shown(entry.path)
        named = name.partition("?")[0] if self.location.scheme in ("http", "https") else name
        suffix, compression = suffixes.split(named)
        format = suffixes.text_format(named)
        ours = (format == "json") == (self._format == "json") if format else suffix in ("", "txt", "dat", "log")
        ours = ours and not name.rpartition("/")[2].upper().startswith(("README", "LICENSE"))
        meant = name == self.location.url or (suffix and suffix == suffixes.split(self.location.url)[0])
        if not entry.size or not (ours or meant):
            return None
        check_name(entry.path)
        file = TextFile(
            entry.path, self.options.compression or compression, self.options.encoding.replace("iso8859-1", "latin-1")
        )
        if file.compression in suffixes.UNSUPPORTED:
            problem, hint = f"is compressed with {compression}", "Unpack it, or compress it with gzip or zstd."
            raise file.error(None, problem, hint, SqlState.FEATURE_NOT_SUPPORTED)
        return file

    def _contents(self, found: list[Survey]) -> Sequence[Contents]:
        # A spreadsheet's unused columns have neither a name nor a value.
        kept = [
            [(at, name, values) for at, (name, seen) in enumerate(survey.columns) if (values := _values(seen)) or name]
            for survey in found
        ]
        ids = column_ids([[name for _, name, _ in columns] for columns in kept])
        names: dict[str, str] = {}
        values_by_id: dict[str, list[tuple[Survey, Seen]]] = {}
        for survey, columns, file_ids in zip(found, kept, ids, strict=True):
            for (_, name, values), column in zip(columns, file_ids, strict=True):
                names.setdefault(column, name)
                values_by_id.setdefault(column, []).extend((survey, seen) for seen in values)
        inference = Inference(self.options, self._format == "json", Habits.of([*values_by_id.values()]), _line_of)
        typed = {column: inference.column(names[column], seen) for column, seen in values_by_id.items()}
        contents = []
        for survey, columns, file_ids in zip(found, kept, ids, strict=True):
            pairs = [(at, name, *typed[column]) for (at, name, _), column in zip(columns, file_ids, strict=True)]
            fields = tuple(Field(name, stored) for _, name, stored, _ in pairs)
            reader = _Reader(survey.syntax, tuple((at, how) for at, _, _, how in pairs))
            contents.append(Contents(survey.rows, fields, (Statistics(),) * len(fields), reader))
        return contents


def _values(seen: Sequence[Seen]) -> list[Seen]:
    return [each for each in seen if each.kind != "null"]


def _line_of(survey: Survey, text: str) -> int | None:
    with connect() as connection, reading(connection, survey.file):
        return line_of(connection, survey.file, text)
