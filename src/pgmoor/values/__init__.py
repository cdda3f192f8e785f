"""Columns of values between Arrow and PostgreSQL's text and binary forms."""
