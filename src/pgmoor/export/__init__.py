"""Writes a query's rows to the lake. Nothing else in pgmoor writes there, and this does so in a process of its own."""
