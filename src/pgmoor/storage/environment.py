"""Cloud clients read the server's environment as they are built. This keeps it from those that have no right to it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "SERVICE_ACCOUNT", "IDENTITY_", "MSI_")
_lock = threading.Lock()


@contextmanager
def cloud_variables(visible: bool) -> Iterator[None]:
    """This holds a lock, so send no request inside."""
    with _lock:
        names = [] if visible else [name for name in os.environ if name.upper().startswith(_PREFIXES)]
        hidden = {name: os.environ.pop(name) for name in names}
        try:
            yield
        finally:
            os.environ.update(hidden)


def whole_environment() -> dict[str, str]:
    with _lock:
        return dict(os.environ)
