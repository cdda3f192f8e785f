"""What runs where. Pushdown changes speed, never the answer."""
