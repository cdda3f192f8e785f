"""Each function here is the subcommand of the same name, and its docstring is the help."""

import sys
from argparse import Namespace
from contextlib import closing, suppress
from pathlib import Path

from pgmoor.cli.messages import say
from pgmoor.errors import SqlError, SqlState
from pgmoor.server.home import LINGER_SECONDS, Home, default_home
from pgmoor.server.lease import Lease
from pgmoor.server.settings import load


def serve(arguments: Namespace) -> None:
    """Run the gateway and the scan endpoint."""
    from pgmoor.server import serve

    serve.serve(load(_home(arguments), vars(arguments), arguments.config))


def sql(arguments: Namespace) -> None:
    """Run statements and print their results."""
    from pgmoor.cli.runner import Runner

    from_stdin = arguments.sql is None and arguments.file in (None, "-")
    script = _read(None if from_stdin else arguments.file) if arguments.sql is None else arguments.sql
    with closing(Runner(arguments.url or _home(arguments), arguments.format)) as runner:
        runner.run(script, copy_source=None if from_stdin or not sys.stdin else sys.stdin.buffer)


def shell(arguments: Namespace) -> None:
    """Run statements interactively."""
    if not sys.stdin.isatty():
        sql(Namespace(**vars(arguments), sql=None, file=None))
        return
    from pgmoor.cli.runner import Runner
    from pgmoor.cli.shell import Shell

    with closing(Runner(arguments.url or _home(arguments), arguments.format)) as runner:
        Shell(runner, Home(_home(arguments))).loop()


def url(arguments: Namespace) -> None:
    """Print the URL for psql and other clients, starting a server if none is up."""
    lease = Lease(Home(_home(arguments)))
    if lease.server.on_demand:
        lease.home.linger()
        say(
            f"The server stops after {LINGER_SECONDS // 60} minutes without a connection, or on `pgmoor stop`. "
            "`pgmoor serve` runs one that stays."
        )
    print(lease.server.url)
    lease.release()


def stop(arguments: Namespace) -> None:
    """Stop the home folder's server."""
    import psutil

    home = Home(_home(arguments))
    if (server := home.published()) is None:
        say(f'No server is running in "{home.path}".')
        return
    with suppress(psutil.Error):
        process = psutil.Process(server.pid)
        # The id means nothing if the server runs in another container.
        if any(Path(file.path).parent == home.path.resolve() for file in process.open_files()):
            process.terminate()
            home.wait_for_stop(server)
    if home.published() == server:
        message = f'the server in "{home.path}" belongs to another user or container'
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, "Stop it where it was started.")


def doctor(arguments: Namespace) -> None:
    """Check privileges, postgres_fdw and the path back to the scan endpoint, changing nothing."""
    from pgmoor.cli import doctor

    doctor.run(load(_home(arguments), vars(arguments), arguments.config))


def uninstall(arguments: Namespace) -> None:
    """Remove from a database what pgmoor made there."""
    from pgmoor.cli import uninstall

    uninstall.run(load(_home(arguments), vars(arguments), arguments.config), arguments.cascade)


def demo(arguments: Namespace) -> None:
    """Attach a small Parquet file, join it with a local table and show the plans."""
    from pgmoor.cli import demo

    demo.run(arguments.home)


def _home(arguments: Namespace) -> Path:
    return arguments.home or default_home()


def _read(file: str | None) -> str:
    name = f'"{file}"' if file else "standard input"
    try:
        return (Path(file).read_bytes() if file else sys.stdin.buffer.read()).decode("utf-8-sig")
    except OSError as error:
        raise SqlError(SqlState.UNDEFINED_FILE, f"cannot read {name}: {error.strerror}", "Check the path.") from error
    except UnicodeDecodeError as error:
        message = f"{name} is not UTF-8 at byte {error.start}"
        raise SqlError(SqlState.CHARACTER_NOT_IN_REPERTOIRE, message, "Convert it, as with iconv.") from error
