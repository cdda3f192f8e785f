"""SQL as text: tokens, statement boundaries and quoting. Knows no catalog."""
