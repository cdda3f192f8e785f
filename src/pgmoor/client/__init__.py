"""This package is the Python library, and the connection that the command line shares with it."""
