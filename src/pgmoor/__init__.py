"""Attach lake tables to a stock PostgreSQL."""
