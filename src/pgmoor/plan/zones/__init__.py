"""Time zones other than the session's come from PostgreSQL too: whole if a constant names them, and else by period."""
