"""An error reaches a client as a SQLSTATE, a cause and a next step."""

from enum import StrEnum


class SqlState(StrEnum):
    """These are the codes that pgmoor raises itself, under PostgreSQL's condition names."""

    SUCCESSFUL_COMPLETION = "00000"
    WARNING = "01000"
    SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION = "08001"
    CONNECTION_FAILURE = "08006"
    PROTOCOL_VIOLATION = "08P01"
    FEATURE_NOT_SUPPORTED = "0A000"
    CARDINALITY_VIOLATION = "21000"
    DATA_EXCEPTION = "22000"
    NUMERIC_VALUE_OUT_OF_RANGE = "22003"
    DATETIME_FIELD_OVERFLOW = "22008"
    DIVISION_BY_ZERO = "22012"
    INVALID_ROW_COUNT_IN_LIMIT_CLAUSE = "2201W"
    INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE = "2201X"
    CHARACTER_NOT_IN_REPERTOIRE = "22021"
    INVALID_PARAMETER_VALUE = "22023"
    NOT_NULL_VIOLATION = "23502"
    READ_ONLY_SQL_TRANSACTION = "25006"
    NO_ACTIVE_SQL_TRANSACTION = "25P01"
    IN_FAILED_SQL_TRANSACTION = "25P02"
    INVALID_AUTHORIZATION_SPECIFICATION = "28000"
    INVALID_PASSWORD = "28P01"
    DEPENDENT_OBJECTS_STILL_EXIST = "2BP01"
    INVALID_CURSOR_NAME = "34000"
    INVALID_SCHEMA_NAME = "3F000"
    SERIALIZATION_FAILURE = "40001"
    STATEMENT_COMPLETION_UNKNOWN = "40003"
    INSUFFICIENT_PRIVILEGE = "42501"
    SYNTAX_ERROR = "42601"
    DUPLICATE_COLUMN = "42701"
    UNDEFINED_COLUMN = "42703"
    UNDEFINED_OBJECT = "42704"
    DUPLICATE_OBJECT = "42710"
    DATATYPE_MISMATCH = "42804"
    WRONG_OBJECT_TYPE = "42809"
    UNDEFINED_TABLE = "42P01"
    DUPLICATE_TABLE = "42P07"
    DISK_FULL = "53100"
    OUT_OF_MEMORY = "53200"
    TOO_MANY_CONNECTIONS = "53300"
    PROGRAM_LIMIT_EXCEEDED = "54000"
    OBJECT_NOT_IN_PREREQUISITE_STATE = "55000"
    OBJECT_IN_USE = "55006"
    QUERY_CANCELED = "57014"
    ADMIN_SHUTDOWN = "57P01"
    CANNOT_CONNECT_NOW = "57P03"
    SYSTEM_ERROR = "58000"
    CONFIG_FILE_ERROR = "F0000"
    IO_ERROR = "58030"
    UNDEFINED_FILE = "58P01"
    DUPLICATE_FILE = "58P02"
    INTERNAL_ERROR = "XX000"
    DATA_CORRUPTED = "XX001"


class SqlError(Exception):
    """A `SqlError` is something that the user can act on. Any other exception is our bug."""

    def __init__(
        self,
        sqlstate: str,
        message: str,
        hint: str | None = None,
        detail: str | None = None,
        position: int | None = None,
    ) -> None:
        super().__init__(sqlstate, message, hint, detail, position)
        self.sqlstate = sqlstate
        self.message = message
        self.hint = hint
        self.detail = detail
        self.position = position  # in characters of the statement, from 1

    def __str__(self) -> str:
        extras = (("DETAIL", self.detail), ("HINT", self.hint))
        return "\n".join([self.message, *(f"{label}:  {text}" for label, text in extras if text)])
