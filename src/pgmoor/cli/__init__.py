"""This package is the `pgmoor` command. Each subcommand imports what it needs when it runs, to keep the start quick."""

import os
import signal
import sys

from pgmoor.cli.arguments import parser
from pgmoor.cli.messages import show_error
from pgmoor.errors import SqlError


def main(argv: list[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        try:
            arguments.run(arguments)
        except SqlError as error:
            show_error(error)
            return 1
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return 0
