"""This package keeps the pgmoor schema: the sources, and the foreign tables that stand for them."""
