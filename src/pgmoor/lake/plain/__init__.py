"""This package reads tables that are only files, with no metadata beside them."""
