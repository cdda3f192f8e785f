"""This package turns the syntax that pgmoor adds into PostgreSQL's own."""
