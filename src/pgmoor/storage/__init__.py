"""This package reads bytes from disks and object stores, through one cache. Nothing here writes to a source."""
