"""Random tables, queries and sessions, with plain PostgreSQL as the judge. docs/testing.md says how to run them."""
