"""This package is the server that postgres_fdw calls back for the rows of attached tables."""
