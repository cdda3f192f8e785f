"""These modules serve the rules for numbers, and add those that go beyond plain arithmetic."""
