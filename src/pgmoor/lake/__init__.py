"""This package turns a location into a snapshot, and a snapshot into a scan."""
