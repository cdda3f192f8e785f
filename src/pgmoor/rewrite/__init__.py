"""Turns the syntax that pgmoor adds into PostgreSQL's own."""
