"""These modules cover letters and their case, regular expressions, formatting, and casts from and to text."""
