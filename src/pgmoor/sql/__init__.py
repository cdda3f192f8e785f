"""This package handles SQL as text: tokens, statement boundaries and quoting. It knows no catalog."""
