"""This package translates algebra to DuckDB SQL, exactly or not at all. No other spells DuckDB expressions."""
