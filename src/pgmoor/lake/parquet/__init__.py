"""This package reads Parquet files, whatever kind of table they belong to."""
