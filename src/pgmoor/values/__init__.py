"""This package converts columns between Arrow and PostgreSQL's text and binary forms."""
