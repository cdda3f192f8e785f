"""Columns whose types a user has declared."""
