"""This package reads the rarer uses of a range table: whole rows, samples and functions that return records."""
