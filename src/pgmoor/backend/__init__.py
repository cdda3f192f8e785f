"""The gateway's side of a client's connection to PostgreSQL, and the transaction on it."""
