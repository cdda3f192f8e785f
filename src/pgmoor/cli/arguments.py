"""Subcommands and their flags."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Final

from pgmoor.cli import actions
from pgmoor.server.settings import DEFAULT_PORT, LOOPBACK, Settings

_UNITS: Final = {"m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_HOME: Final = "the folder for data and caches (default: $PGMOOR_HOME, else pgmoor in your data folder)"


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f'"{text}" is not a port from 0 to 65535')
    return int(text)


def size(text: str) -> int:
    """Bytes, with units that count in 1024s as PostgreSQL's do."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([mgt])i?b?", text.lower())
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f'"{text}" is not a size such as 512MB or 4GB')
    return int(float(match[1]) * _UNITS[match[2]])


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="pgmoor", description="Attach lake tables to a stock PostgreSQL.")
    root.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subcommands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[[argparse.Namespace], None], example: str, home: str = _HOME) -> argparse.ArgumentParser:
        sub = subcommands.add_parser(
            run.__name__, help=run.__doc__, description=run.__doc__, epilog=f"example: {example}"
        )
        sub.add_argument("--home", type=Path, metavar="DIR", help=home)
        sub.set_defaults(run=run)
        return sub

    add = command(actions.serve, "pgmoor serve --postgres postgresql://admin@localhost/shop").add_argument
    add("--postgres", metavar="URL", help="the database to front (default: a private one in the home folder)")
    add("--host", default=LOOPBACK, help="the gateway's address (default: %(default)s)")
    add("--port", type=port, default=DEFAULT_PORT, metavar="N", help="its port, 0 for any (default: %(default)s)")
    add("--scan-host", default=LOOPBACK, metavar="HOST", help="where PostgreSQL calls back (default: %(default)s)")
    add("--scan-port", type=port, default=0, metavar="N", help="the port for that (default: any)")
    add("--memory-limit", type=size, metavar="SIZE", help="memory for all queries together, such as 4GB")
    add(
        "--cache-size",
        type=size,
        default=Settings.cache_size,
        metavar="SIZE",
        help="disk for remote data and hot columns (default: 10GB)",
    )

    sql = command(actions.sql, 'pgmoor sql --format csv "SELECT 1 AS one"')
    source = sql.add_mutually_exclusive_group()
    source.add_argument("sql", nargs="?", metavar="SQL", help="statements to run (default: standard input)")
    source.add_argument("-f", "--file", metavar="FILE", help="read the statements from this file")
    for client in sql, command(actions.shell, "pgmoor shell --home ./lake"):
        client.add_argument("--url", help="connect to this server, not to the home folder's")
        client.add_argument("--format", choices=("table", "csv", "json"), default="table", help="how to print rows")

    command(actions.url, 'psql "$(pgmoor url)"')
    command(actions.stop, "pgmoor stop --home ./lake")
    command(actions.demo, "pgmoor demo", home="run in this home folder (default: a temporary one)")
    return root


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("pgmoor", version("pgmoor"))
        parser.exit()
