"""This module declares the subcommands and their flags."""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Final

from pgmoor.cli import actions
from pgmoor.server.settings import FILE_NAME, OPTIONS, Option, flag

_CONFIG: Final = f"a TOML file of these settings (default: $PGMOOR_CONFIG, else {FILE_NAME} in the home folder)"
_HOME: Final = "the folder for data and caches (default: $PGMOOR_HOME, else pgmoor in your data folder)"


def _checked(option: Option, text: str) -> object:
    try:
        return option.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None


def _add_settings(parser: argparse.ArgumentParser, only: Iterable[str] = OPTIONS) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help=_CONFIG)
    for name in only:
        option = OPTIONS[name]
        action = "append" if option.many else "store"
        parse = partial(_checked, option)
        parser.add_argument(flag(name), type=parse, action=action, metavar=option.metavar, help=option.help)


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="pgmoor", description="Attach lake tables to a stock PostgreSQL.")
    root.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subcommands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[[argparse.Namespace], None], example: str, home: str = _HOME) -> argparse.ArgumentParser:
        summary = run.__doc__
        sub = subcommands.add_parser(run.__name__, help=summary, description=summary, epilog=f"example: {example}")
        sub.add_argument("--home", type=Path, metavar="DIR", help=home)
        sub.set_defaults(run=run)
        return sub

    _add_settings(command(actions.serve, "pgmoor serve --postgres postgresql://admin@localhost/shop"))

    sql = command(actions.sql, 'pgmoor sql --format csv "SELECT 1 AS one"')
    source = sql.add_mutually_exclusive_group()
    source.add_argument("sql", nargs="?", metavar="SQL", help="statements to run (default: standard input)")
    source.add_argument("-f", "--file", metavar="FILE", help="read the statements from this file")
    for client in sql, command(actions.shell, "pgmoor shell --home ./lake"):
        client.add_argument("--url", help="connect to this server, not to the home folder's")
        client.add_argument("--format", choices=("table", "csv", "json"), default="table", help="how to print rows")

    _add_settings(command(actions.doctor, "pgmoor doctor --postgres postgresql://admin@db.internal/shop"))
    uninstall = command(actions.uninstall, "pgmoor uninstall --postgres postgresql://admin@db.internal/shop")
    _add_settings(uninstall, only=("postgres",))
    uninstall.add_argument("--cascade", action="store_true", help="also drop what depends on attached tables")

    command(actions.url, 'psql "$(pgmoor url)"')
    command(actions.stop, "pgmoor stop --home ./lake")
    command(actions.demo, "pgmoor demo", home="run in this home folder (default: a temporary one)")
    return root


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("pgmoor", version("pgmoor"))
        parser.exit()
