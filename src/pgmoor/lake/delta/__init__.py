"""Delta Lake tables, read from their log."""
