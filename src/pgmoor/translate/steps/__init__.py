"""These modules write the relational steps that need more than a clause of their own."""
