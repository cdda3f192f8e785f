"""This package reads columns whose types a user has declared."""
