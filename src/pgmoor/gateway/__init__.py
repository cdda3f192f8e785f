"""The server that clients connect to. Relays what it does not understand."""
