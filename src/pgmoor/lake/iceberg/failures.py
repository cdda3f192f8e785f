"""This module words the errors for damaged and unsupported tables."""

from collections.abc import Iterator
from contextlib import contextmanager

from pgmoor.errors import SqlError, SqlState


@contextmanager
def parsing(url: str) -> Iterator[None]:
    """Whatever is missing from the file, or has the wrong type, is reported as damage to it."""
    try:
        yield
    except (SqlError, MemoryError):
        raise
    except Exception as error:  # Avro and each of its codecs have classes of their own
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise damaged(url, cause[:200]) from error


def damaged(url: str, cause: str) -> SqlError:
    hint = "If the table was copied, copy it again. Otherwise check that its writer can still read it."
    return SqlError(SqlState.DATA_CORRUPTED, f'the Iceberg file "{url}" is damaged: {cause}', hint)


def unsupported(what: str, hint: str) -> SqlError:
    return SqlError(SqlState.FEATURE_NOT_SUPPORTED, f"{what}, which is not supported", hint)
