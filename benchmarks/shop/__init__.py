"""A shop with many tenants: local tables in PostgreSQL, and a lake of Parquet, Iceberg, Delta and JSON.

Its data generator and its queries are model-written. Each `*.sql` file in this folder is a set of queries. The file of
the same name in `duckdb/` respells those that DuckDB does not take as they are.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
LOCAL_TABLES = ("tenants", "users", "products", "orders", "events")
LAKE_TABLES = ("pageviews", "order_items", "payments", "app_logs")


def query_files() -> list[Path]:
    return sorted(FOLDER.glob("*.sql"))


def queries(path: Path) -> dict[str, str]:
    """A file's queries by their names. A line is `SQL -- name`, a comment or blank."""
    lines = [line for line in path.read_text().splitlines() if line.strip() and not line.startswith("--")]
    return {name.strip(): sql.removesuffix(";") for sql, name in (line.rsplit(" -- ", 1) for line in lines)}


def duckdb_queries(path: Path) -> dict[str, str]:
    """The same queries for DuckDB, in PostgreSQL's spelling unless they have one of their own."""
    respelled = FOLDER / "duckdb" / path.name
    return queries(path) | (queries(respelled) if respelled.exists() else {})


def script(name: str) -> str:
    return (FOLDER / "schema" / f"{name}.sql").read_text()
