"""Whoever starts a server chooses these settings. Each is also a flag, an environment variable and a TOML key."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Final, NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage import cache

DEFAULT_PORT: Final = 5440
LOOPBACK: Final = "127.0.0.1"
FILE_NAME: Final = "pgmoor.toml"
_UNITS: Final = {"m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ValueError(f'"{text}" is not a port from 0 to 65535')
    return int(text)


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise ValueError(f'"{text}" is not a whole number')
    return int(text)


def _size(text: str) -> int:
    """Parse a size into bytes, with units that count in 1024s as PostgreSQL's do."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([mgt])i?b?", text.lower())
    if not match or not float(match[1]):
        raise ValueError(f'"{text}" is not a size such as 512MB or 4GB')
    return int(float(match[1]) * _UNITS[match[2]])


def _one_of(*options: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in options:
            raise ValueError(f'"{text}" is not one of {", ".join(options)}')
        return text.lower()

    return parse


class Option(NamedTuple):
    parse: Callable[[str], Any]  # raises ValueError
    metavar: str
    help: str
    many: bool = False


def _setting(default: Any, parse: Callable[[str], Any], metavar: str, help: str, secret: bool = False) -> Any:
    return field(default=default, repr=not secret, metadata={"option": Option(parse, metavar, help, default == ())})


@dataclass(frozen=True)
class Settings:
    home: Path
    postgres: str | None = _setting(None, str, "URL", "the database to front (default: a private one)", secret=True)
    host: str = _setting(LOOPBACK, str, "HOST", f"the gateway's address (default: {LOOPBACK})")
    port: int = _setting(DEFAULT_PORT, _port, "N", f"its port, 0 for any (default: {DEFAULT_PORT})")
    tls_cert: Path | None = _setting(None, Path, "FILE", "the certificate that clients are shown, in PEM")
    tls_key: Path | None = _setting(None, Path, "FILE", "its private key")
    unchecked_addresses: str = _setting(
        "refuse", _one_of("refuse", "allow"), "CHOICE", "allow serves other hosts though pg_hba.conf is unreadable"
    )
    self_signed_passwords: str = _setting(
        "refuse", _one_of("refuse", "allow"), "CHOICE", "allow takes passwords under a self-signed certificate"
    )
    max_connections: int = _setting(1000, _count, "N", "clients at one time (default: 1000)")
    scan_host: str | None = _setting(None, str, "HOST", "where the scan endpoint listens (default: facing PostgreSQL)")
    scan_port: int = _setting(0, _port, "N", "the port for that (default: any)")
    scan_address: str | None = _setting(None, str, "HOST", "where PostgreSQL finds it (default: the scan host)")
    scan_allow: tuple[str, ...] = _setting((), str, "NETWORK", "another address of PostgreSQL's; repeatable")
    allow_endpoint: tuple[str, ...] = _setting((), str, "URL", "a service that statements may name; repeatable")
    memory_limit: int | None = _setting(None, _size, "SIZE", "memory for all queries together, such as 4GB")
    cache_size: int = _setting(cache.DEFAULT_BYTES, _size, "SIZE", "disk for the caches (default: 10GB)")
    local_copies: str = _setting("on", _one_of("on", "off"), "SWITCH", "off caches no local table (default: on)")
    ray: str | None = _setting(None, str, "ADDRESS", "a Ray cluster for large queries; this machine must be a node")
    ray_disk: str = _setting("own", _one_of("own", "shared"), "KIND", "shared if nodes see this machine's files")
    metrics_host: str = _setting(LOOPBACK, str, "HOST", f"where /metrics and /health listen (default: {LOOPBACK})")
    metrics_port: int | None = _setting(None, _port, "N", "the port for those (default: off)")
    log_format: str = _setting("text", _one_of("text", "json"), "FORMAT", "text or json (default: text)")
    log_level: str = _setting("info", _one_of("debug", "info", "warning"), "LEVEL", "debug, info (default) or warning")
    drain_seconds: int = _setting(20, _count, "N", "how long SIGTERM waits for transactions to end (default: 20)")


OPTIONS: Final[dict[str, Option]] = {each.name: each.metadata["option"] for each in fields(Settings) if each.metadata}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def load(home: Path, flags: Mapping[str, Any], file: Path | None = None) -> Settings:
    """A flag beats a variable, which beats the file. `flags` are parsed already, with None for one not given."""
    named = file or os.environ.get("PGMOOR_CONFIG")
    path = Path(named or home / FILE_NAME).expanduser()
    chosen = _from_file(path) if named or os.path.exists(path) else {}
    for name, option in OPTIONS.items():
        variable = f"PGMOOR_{name.upper()}"
        if text := os.environ.get(variable):
            chosen[name] = _parsed(option, text.split(",") if option.many else text, variable)
        if flags.get(name) is not None:
            chosen[name] = tuple(flags[name]) if option.many else flags[name]
    return Settings(home, **chosen)


def _from_file(path: Path) -> dict[str, Any]:
    import tomllib  # clients import this module, and should start quickly

    try:
        given = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        hint = 'Write lines such as port = 5440 or memory_limit = "4GB", in UTF-8.'
        raise SqlError(SqlState.CONFIG_FILE_ERROR, f'cannot read "{path}": {reason}', hint) from None
    chosen = {}
    for key, value in given.items():
        if (name := key.lower().replace("-", "_")) not in OPTIONS:
            hint = f"The settings are {', '.join(OPTIONS)}, at the top level."
            raise SqlError(SqlState.CONFIG_FILE_ERROR, f'unknown setting "{key}" in "{path}"', hint)
        if value == "":  # unset, as an empty variable is
            continue
        found = _parsed(OPTIONS[name], value, f'{key} in "{path}"')
        chosen[name] = path.parent / found.expanduser() if isinstance(found, Path) else found
    return chosen


def _parsed(option: Option, value: object, where: str) -> Any:
    items = value if option.many and isinstance(value, list) else [value]
    try:
        if any(isinstance(item, list | dict | bool) for item in items):
            raise ValueError("it must be text or a number")
        parsed = tuple(option.parse(str(item).strip()) for item in items)
    except ValueError as error:
        raise SqlError(SqlState.CONFIG_FILE_ERROR, f"invalid {where}: {error}", f"It is {option.help}.") from None
    return parsed if option.many else parsed[0]
