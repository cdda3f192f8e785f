"""PostgreSQL's protocol as bytes and messages. Opens no sockets."""
