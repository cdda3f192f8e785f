"""Runs a job's stages on a Ray cluster."""
