"""This package reads the members of structs, maps, lists and JSON text as jsonb would give them."""
