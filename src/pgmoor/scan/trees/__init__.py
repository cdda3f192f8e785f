"""The trees of the conditions that postgres_fdw sends, which PostgreSQL prints on a connection of pgmoor's."""
