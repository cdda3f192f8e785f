"""This package runs the statements that pgmoor adds to PostgreSQL's."""
