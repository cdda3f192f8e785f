"""Decoded copies of the columns that queries keep reading, in DuckDB's own format."""
