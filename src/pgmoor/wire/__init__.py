"""This package turns PostgreSQL's protocol from bytes into messages and back. It opens no sockets."""
