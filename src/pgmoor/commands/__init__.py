"""Statements that pgmoor adds to PostgreSQL's."""
