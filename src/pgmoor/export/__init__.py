"""This package writes a query's rows to the lake, in a process of its own. Nothing else in pgmoor writes there."""
