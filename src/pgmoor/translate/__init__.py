"""Algebra to DuckDB SQL, exactly or not at all. The only place that spells DuckDB expressions."""
