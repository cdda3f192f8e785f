"""Which types have a binary form here. Light enough for the gateway's process to import."""

from pgmoor import pgtypes


def has_binary(oid: int) -> bool:
    """Whether binary.to_binary can encode this type, from engine values or from PostgreSQL's text."""
    element = pgtypes.ELEMENTS.get(oid, oid)
    return element in (pgtypes.NUMERIC, pgtypes.JSONB) or pgtypes.engine_type(element) is not None
