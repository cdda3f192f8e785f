"""The pgmoor schema: sources, and the foreign tables that link to them."""
