"""This module says which types have a binary form here. It is light enough for the gateway's process."""

from pgmoor import pgtypes


def has_binary(oid: int) -> bool:
    """Say whether binary.to_binary can encode this type, from engine values or from PostgreSQL's text."""
    element = pgtypes.element(oid)
    return element in (pgtypes.NUMERIC, pgtypes.JSONB) or pgtypes.engine_type(element) is not None
