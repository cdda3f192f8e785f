"""What the person who starts a server decides."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from pgmoor.storage import cache

DEFAULT_PORT: Final = 5440
LOOPBACK: Final = "127.0.0.1"


@dataclass(frozen=True)
class Settings:
    home: Path
    host: str = LOOPBACK
    port: int = DEFAULT_PORT  # 0 takes any free port
    postgres: str | None = field(default=None, repr=False)  # may hold a password; None runs a private PostgreSQL
    scan_host: str = LOOPBACK
    scan_port: int = 0
    memory_limit: int | None = None  # in bytes
    cache_size: int = cache.DEFAULT_BYTES
