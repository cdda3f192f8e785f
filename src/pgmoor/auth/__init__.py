"""This package decides who may connect through the gateway, and relays their logins."""
