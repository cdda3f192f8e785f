"""Runs a query over attached tables. `runner.py` has its path from top to bottom."""
