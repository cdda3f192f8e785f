"""The settings of the client's session, as PostgreSQL reports them before each run of a query."""

import re
from functools import cached_property

from pgmoor.backend.caller import Caller
from pgmoor.commands.settings import SETTINGS, Chosen, read_settings
from pgmoor.plan.analysis import PRINT_TREES
from pgmoor.sql.redaction import redacted

# PostgreSQL renews a prepared statement when the catalog or the search_path changes, but not when one of these does.
SYNTAX_SETTINGS = ("client_encoding", "standard_conforming_strings", "transform_null_equals")
LITERAL_SETTINGS = ("TimeZone", "DateStyle", "IntervalStyle", "timezone_abbreviations", "array_nulls", "lc_monetary")
PARSING_SETTINGS = (*SYNTAX_SETTINGS, *LITERAL_SETTINGS)
_RUNNING_SETTINGS = (
    *("role", "session_authorization", "server_version_num", "statement_timeout", "transaction_isolation"),
    *("extra_float_digits", "bytea_output", "jit", "enable_tidscan", "parallel_leader_participation"),
)
_LOG_SETTINGS = (  # those that can put a statement's parameters in the server's log
    *("log_statement", "log_min_duration_statement", "log_min_duration_sample", "log_transaction_sample_rate"),
    *(
        "log_parameter_max_length",
        "log_parameter_max_length_on_error",
    ),
    *("auto_explain.log_min_duration", "pgaudit.log_parameter"),
)
_TREE_SETTINGS = ("log_min_messages", "is_superuser", "pgaudit.log", "log_lock_waits", *PRINT_TREES)
_NAMES = (*PARSING_SETTINGS, *_RUNNING_SETTINGS, *_LOG_SETTINGS, *_TREE_SETTINGS, *SETTINGS)
_SETTINGS_SQL = "SELECT " + ", ".join(f"pg_catalog.current_setting('{name}', true)" for name in _NAMES)
_SETTINGS_SQL += ", pg_catalog.to_regrole(pg_catalog.quote_ident(current_user))::pg_catalog.oid"
_SHOWN_CHARACTERS = 900
_SECONDS = {"": 1e-3, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}


def takes_trees(log_min_messages: str) -> bool:
    """Say whether a client's messages of level LOG reach the log. From 19, each kind of process can have a level."""
    levels = dict(item.strip().rpartition(":")[::2] for item in log_min_messages.lower().split(","))
    return levels.get("backend", levels.get("")) not in ("fatal", "panic")


class SessionSettings(dict[str, str]):
    @classmethod
    async def read(cls, caller: Caller) -> "SessionSettings":
        (row,) = await caller.fetch(_SETTINGS_SQL, keep=True)
        return cls((name, value or "") for name, value in zip((*_NAMES, "role_oid"), row, strict=True))

    @cached_property
    def pgmoor(self) -> Chosen:
        """Parse pgmoor's own settings, and raise an error for an invalid one."""
        return read_settings(self)

    @property
    def keeps_snapshot(self) -> bool:
        """Say whether the transaction has one snapshot throughout."""
        return not self["transaction_isolation"].startswith("read")

    @cached_property
    def logs_trees(self) -> bool:
        return takes_trees(self["log_min_messages"])

    @property
    def masks_literals(self) -> bool:
        """Say whether queries are analysed without their literals. A superuser's session silences the log itself."""
        return self.logs_trees and self["is_superuser"] != "on"

    def shown_in_waits(self, sql: str) -> str:
        """Return the query as a parked backend names it. With log_lock_waits, the default from 19, it is logged."""
        if self.logs_trees and self["log_lock_waits"] == "on":
            return redacted(sql, self["standard_conforming_strings"] == "on", _SHOWN_CHARACTERS)
        return sql

    @property
    def logs_every_statement(self) -> bool:
        """Say whether the administrator has asked for a record of statements, however quick."""
        durations = self["log_min_duration_statement"], self["log_min_duration_sample"]
        is_sampled = "0" in durations or self["log_transaction_sample_rate"] != "0"
        return self["log_statement"] == "all" or is_sampled or self["pgaudit.log"] not in ("", "none")

    @property
    def timeout(self) -> float | None:
        match = re.fullmatch(r"(\d+)(\D*)", self["statement_timeout"])
        if not match or not int(match[1]):
            return None
        return int(match[1]) * _SECONDS[match[2]]

    @property
    def iso_dates(self) -> bool:
        return "ISO" in self["DateStyle"]

    @property
    def exact_floats(self) -> bool:
        return int(self["extra_float_digits"]) > 0

    @property
    def prints_plainly(self) -> bool:
        """Say whether the session prints values as the engine's encoders do."""
        styles = (self["IntervalStyle"], self["bytea_output"])
        return self.iso_dates and self.exact_floats and styles == ("postgres", "hex")
