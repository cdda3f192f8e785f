"""A server process claims the home folder, starts the parts, publishes the URL, and stops in order."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import Final, Protocol
from urllib.parse import quote

import psycopg
import uvloop
from psycopg.conninfo import conninfo_to_dict

from pgmoor.errors import SqlError, SqlState
from pgmoor.heap import keep_pauses_short
from pgmoor.offloading import SWITCH_SECONDS
from pgmoor.server import logs
from pgmoor.server.home import Home, Published
from pgmoor.server.postgres import Postgres, free_port, private_postgres
from pgmoor.server.settings import LOOPBACK, Settings

log = logging.getLogger(__name__)

_STOP_SIGNALS: Final = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LOCAL_ADDRESS: Final = {"": LOOPBACK, "0.0.0.0": LOOPBACK, "::": "::1"}


class Listening(Protocol):
    @property
    def connections(self) -> int: ...


Until = Callable[[Listening], Awaitable[None]]


class HomeInUse(SqlError):
    pass


def serve(settings: Settings, until: Until | None = None) -> None:
    """Serve until a signal comes. An on-demand server gives `until`, and also stops when that returns."""
    os.umask(0o077)  # caches and spill files hold users' rows
    logs.configure(settings.log_format, settings.log_level)
    # A signal that was ignored on purpose, as by nohup, stays ignored.
    signals: list[int] = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    for number in signals:
        signal.signal(number, signal.default_int_handler)  # until the loop takes over, unwind as for Ctrl-C

    home = Home(settings.home)
    settings = replace(settings, home=home.path)
    with ExitStack() as stack:
        owned = stack.enter_context(home.claim())
        postgres = None
        if settings.postgres is not None:
            url = settings.postgres
        elif owned:
            postgres = stack.enter_context(private_postgres(home.postgres))
            url = postgres.url
        else:
            hint = 'Use it through "pgmoor url", end it with "pgmoor stop", or choose another folder with --home.'
            raise HomeInUse(SqlState.OBJECT_IN_USE, f'a server is already running in "{home.path}"', hint)
        if until and (last_port := home.last_port()):
            settings = replace(settings, port=free_port(last_port))  # saved URLs keep working
        uvloop.run(_run(settings, url, postgres, home if owned else None, until, signals))
    log.info("stopped", extra={"event": "stopped"})


async def _run(
    settings: Settings, url: str, postgres: Postgres | None, home: Home | None, until: Until | None, signals: list[int]
) -> None:
    login, database = _login(url)
    from pgmoor.server.app import running  # slow to import, so a mistake above is reported first

    keep_pauses_short()
    sys.setswitchinterval(SWITCH_SECONDS)
    async with running(settings, url) as gateway:
        received: asyncio.Queue[int] = asyncio.Queue()
        for number in signals:
            asyncio.get_running_loop().add_signal_handler(number, received.put_nowait, number)

        async def told_to_stop() -> None:
            if await received.get() == signal.SIGTERM:
                await _first(gateway.drain(settings.drain_seconds), received.get())

        local = _address(_LOCAL_ADDRESS.get(settings.host, settings.host), gateway.port)
        server = Published(f"postgresql://{login}{local}/{database}", os.getpid(), on_demand=until is not None)
        with home.publish(server, gateway.port) if home else nullcontext():
            facts = {"event": "ready", "port": gateway.port, "metrics_port": gateway.metrics_port}
            log.info("ready on %s with home %s", _address(settings.host, gateway.port), settings.home, extra=facts)
            waits = [until(gateway)] if until else []
            if postgres:
                waits.append(_watch(postgres))
            await _first(told_to_stop(), *waits)


async def _first(*waits: Awaitable[object]) -> None:
    done, pending = await asyncio.wait(map(asyncio.ensure_future, waits), return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    for task in done:
        task.result()


async def _watch(postgres: Postgres) -> None:
    while postgres.process.poll() is None:
        await asyncio.sleep(0.25)
    hint = f'Start pgmoor again. PostgreSQL\'s log is "{postgres.log}".'
    raise SqlError(SqlState.CONNECTION_FAILURE, "the private PostgreSQL stopped", hint)


def _login(url: str) -> tuple[str, str]:
    """Return the `user:password@` and the database of a connection string, escaped for a URL."""
    try:
        parts = {name: quote(str(value), safe="") for name, value in conninfo_to_dict(url).items()}
    except psycopg.ProgrammingError:
        # libpq's message quotes the text, password included.
        hint = "Write it as postgresql://user:password@host:port/database."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "--postgres is not a valid connection URL", hint) from None
    login = parts.get("user", "") + (f":{parts['password']}" if "password" in parts else "")
    return f"{login}@" if login else "", parts.get("dbname", "")


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
