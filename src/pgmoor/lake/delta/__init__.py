"""This package reads Delta Lake tables from their log."""
