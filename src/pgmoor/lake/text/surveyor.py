"""Files are surveyed in a DuckDB of their own. The gateway calls this through `isolated`, never importing DuckDB."""

import re
from contextlib import closing
from typing import Any

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake import isolation
from pgmoor.lake.plain.options import ReadOptions
from pgmoor.lake.plain.parquet import FILE_FAULTS
from pgmoor.lake.text import delimited, records
from pgmoor.lake.text.source import TextFile
from pgmoor.lake.text.survey import Survey
from pgmoor.storage.files import shown

_CONFIG: dict[str, Any] = {
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_MAX_THREADS = 4
_THREAD_BYTES = 128 << 20
# The file's own faults, which reading it again would only repeat.
_LASTING = (*FILE_FAULTS, SqlState.DATA_EXCEPTION, SqlState.CHARACTER_NOT_IN_REPERTOIRE, SqlState.WRONG_OBJECT_TYPE)

Outcome = Survey | SqlError | None  # None for a file with nothing in it


def survey_files(files: list[TextFile], format: str, options: ReadOptions) -> list[Outcome]:
    import duckdb

    from pgmoor.lake.text.filesystem import SourceFiles, TidyFiles

    memory = isolation.memory_limit()
    threads = max(min(memory // _THREAD_BYTES, _MAX_THREADS), 1)
    filesystems = SourceFiles(), TidyFiles()
    outcomes: list[Outcome] = []
    with closing(duckdb.connect(config={**_CONFIG, "memory_limit": f"{memory}B", "threads": threads})) as connection:
        connection.execute("SET enable_progress_bar = false")
        for filesystem in filesystems:
            connection.register_filesystem(filesystem)
        for file in files:
            for filesystem in filesystems:
                filesystem.failure = None
            try:
                if format == "json":
                    outcomes.append(records.survey(connection, file, options))
                else:
                    outcomes.append(delimited.survey(connection, file, options, "\t" if format == "tsv" else ","))
            except duckdb.OutOfMemoryException as error:
                raise MemoryError(f'while examining "{shown(file.path)}"') from error
            except duckdb.Error as error:
                failures = [filesystem.failure for filesystem in filesystems if filesystem.failure]
                outcomes.append(_lasting(failures[0] if failures else _explained(file, str(error))))
            except SqlError as error:
                outcomes.append(_lasting(error))
    return outcomes


def _lasting(error: SqlError) -> SqlError:
    if error.sqlstate not in _LASTING:
        raise error
    return SqlError(*error.args)


def _explained(file: TextFile, text: str) -> SqlError:
    cause = text.partition("\n")[0].partition("Error: ")[2]
    if malformed := re.search(r"at byte \d+ in (line|record)\S* (\d+): ([^.]*)", cause):
        problem = f"is not valid JSON near {malformed[1]} {max(int(malformed[2]) - 1, 1)}: {malformed[3]}"
        return file.error(None, problem, "Mend it. To leave out comment lines, add COMMENT = '//' to ATTACH TABLE.")
    if "maximum_object_size" in text:
        hint = "If its records are under a key, name that in ATTACH TABLE, as in RECORDS = 'data'."
        return file.error(None, "has a record above 16 MB", hint, SqlState.PROGRAM_LIMIT_EXCEEDED)
    cause = shown(re.sub(r'"?pgmoor-text://\S+', "it", cause))
    hint = "Mend it, or check FORMAT in ATTACH TABLE. A row may have 2 MB in CSV, and 16 MB in JSON."
    return file.error(None, f"cannot be read: {cause}", hint, SqlState.DATA_CORRUPTED)
