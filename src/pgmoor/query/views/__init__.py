"""This package reads views: their barriers, and the tables that they read with their owners' rights."""
