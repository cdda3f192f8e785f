"""This package holds the gateway's side of a client's connection to PostgreSQL, and the transaction on it."""
