"""Masks keep a statement's literals out of the tree that PostgreSQL prints, and put them back afterwards."""
