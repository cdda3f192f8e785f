"""This package runs the whole server, with its settings, its home folder and the private PostgreSQL."""
