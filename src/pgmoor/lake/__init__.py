"""From a location to a snapshot, and from a snapshot to a scan."""
