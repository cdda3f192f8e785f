"""This package reads CSV, TSV, JSON and JSON Lines, which DuckDB parses and pgmoor types."""
