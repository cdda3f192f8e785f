"""This package translates what reads jsonb: from JSON text, or where it can from the leaves of a lake's column."""
