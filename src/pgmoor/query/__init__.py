"""This package turns PostgreSQL's own analysis of a statement into relational algebra."""
