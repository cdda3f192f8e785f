"""A `NameCompleter` completes keywords and the names in the database."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Final

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from psycopg.pq import TransactionStatus

from pgmoor.cli.runner import Runner
from pgmoor.errors import SqlError

_WORD: Final = re.compile(r'[\w$"]*\Z')
_WORDS_SQL: Final = """
WITH relation AS (
    SELECT c.oid, relname, nspname
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND nspname NOT IN ('pg_catalog', 'information_schema')
        AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')
)
SELECT 'table', pg_catalog.quote_ident(relname) FROM relation
UNION SELECT 'schema', pg_catalog.quote_ident(nspname) FROM relation
UNION SELECT 'column', pg_catalog.quote_ident(attname) FROM pg_catalog.pg_attribute
    WHERE attrelid IN (SELECT oid FROM relation) AND attnum > 0 AND NOT attisdropped
UNION SELECT 'function', proname FROM pg_catalog.pg_proc WHERE prokind IN ('a', 'w') OR oid >= 16384
UNION SELECT 'keyword', word FROM pg_catalog.pg_get_keywords()
"""
_ORDER: Final = ("table", "column", "schema", "keyword", "function")
_AFTER_TABLE_KEYWORD: Final = re.compile(r"\b(from|join|into|update|table)\s+\Z", re.IGNORECASE)


class NameCompleter(Completer):
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._words: list[tuple[str, str]] = []
        self.stale = True

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        self._refresh()
        before = document.text_before_cursor[-200:]
        typed = _WORD.findall(before)[0]
        wants_table = _AFTER_TABLE_KEYWORD.search(before.removesuffix(typed))
        for kind, word in self._words:
            if wants_table and kind not in ("table", "schema"):
                continue
            if word.lstrip('"').lower().startswith(typed.lstrip('"').lower()):
                text = word.upper() if kind == "keyword" and not typed.islower() else word
                yield Completion(text, -len(typed), display_meta=kind)

    def _refresh(self) -> None:
        # Never inside the user's transaction: a query would fix its snapshot, and a failure would abort it.
        if self.stale and self._runner.session.connection.pgconn.transaction_status == TransactionStatus.IDLE:
            with suppress(SqlError):
                words = [(kind or "", word or "") for kind, word in self._runner.fetch(_WORDS_SQL)]
                self._words = sorted(words, key=lambda entry: (_ORDER.index(entry[0]), entry[1]))
                self.stale = False
