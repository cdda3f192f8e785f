"""Caches the columns that queries keep reading, decoded in DuckDB's own format."""
