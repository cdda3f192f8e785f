"""A statement as relational algebra, built from PostgreSQL's own analysis of it."""
