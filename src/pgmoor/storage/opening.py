"""This module chooses the kind of store that reads a location."""

from pgmoor.storage.local import LocalStore
from pgmoor.storage.locations import Location
from pgmoor.storage.remote import RemoteStore
from pgmoor.storage.store import Store, shared_store


def store_for(location: Location) -> Store:
    """Return this process's store for the location, without sending a request."""
    return shared_store(LocalStore if location.is_local else RemoteStore, location)
