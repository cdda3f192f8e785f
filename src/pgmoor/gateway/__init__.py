"""The gateway is the server that clients connect to. It relays what it does not understand."""
