"""Prometheus reads /metrics, and load balancers /health. Neither shows a name, a statement or a value."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import psycopg
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pgmoor.catalog.pool import rows, sql_errors
from pgmoor.errors import SqlError, SqlState
from pgmoor.gateway.session import Shared
from pgmoor.plan.split import Level
from pgmoor.server.failover import Failover

_PATIENCE_SECONDS = 3
_TEXT = "text/plain; charset=utf-8"
_COUNTERS = {  # with the field of Totals, and its unit
    "queries": ("calls", 1, "Queries of attached tables"),
    "query_seconds": ("total_time", 1e-3, "The time that they took"),
    "result_rows": ("rows", 1, "Rows that the gateway itself sent"),
    "remote_bytes": ("remote_bytes", 1, "Bytes read from object stores"),
    "cached_bytes": ("cached_bytes", 1, "Bytes read from the cache instead"),
}
# pgmoor's role may be a superuser, which gets in when others do not. The count has the asking connection in it.
_IS_FULL_SQL = """
SELECT 1 FROM pg_catalog.pg_stat_activity WHERE backend_type OPERATOR(pg_catalog.=) 'client backend'
HAVING pg_catalog.count(*) OPERATOR(pg_catalog.+) pg_catalog.current_setting('superuser_reserved_connections')::int
  OPERATOR(pg_catalog.+) COALESCE(pg_catalog.current_setting('reserved_connections', true)::int, 0)
  OPERATOR(pg_catalog.>) pg_catalog.current_setting('max_connections')::int"""
_FULL = "PostgreSQL has no connection left"

Reply = tuple[HTTPStatus, str, bytes]


class Monitor(Collector):
    def __init__(self, shared: Shared, failover: Failover, draining: Callable[[], bool]) -> None:
        self._shared = shared
        self._failover = failover
        self._draining = draining
        self._logging_in = asyncio.Lock()  # so that any number of checks take one connection
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def collect(self) -> Iterator[Metric]:
        shared = self._shared
        overall = self._failover.latest.catalog.statistics.overall()
        for name, (field, unit, description) in _COUNTERS.items():
            counter = CounterMetricFamily(f"pgmoor_{name}", description, labels=["level"])
            for level in Level:
                counter.add_metric([level], overall[level, field] * unit)
            yield counter
        running, waiting = shared.engine.load
        gauges = {
            "connections": (len(shared.sessions), "Clients"),
            "engine_jobs_running": (running, "Jobs in DuckDB workers"),
            "engine_jobs_waiting": (waiting, "Jobs queued for a worker"),
            "engine_memory_bytes": (shared.engine.resident(), "Resident memory of the workers"),
            "engine_memory_limit_bytes": (shared.engine.memory_limit, "Their budget"),
            "disk_free_bytes": (psutil.disk_usage(str(shared.engine.temp_dir)).free, "For caches and spill files"),
        }
        for name, (value, description) in gauges.items():
            yield GaugeMetricFamily(f"pgmoor_{name}", description, value)

    async def _metrics(self) -> Reply:
        return HTTPStatus.OK, CONTENT_TYPE_LATEST, generate_latest(self._registry)

    async def _health(self) -> Reply:
        if self._draining():
            return _unhealthy("draining")
        if self._shared.admission.is_full:
            return _unhealthy("pgmoor has no connection left")
        try:
            async with self._logging_in:
                is_full = await self._log_in()
        except SqlError as error:
            if error.sqlstate == SqlState.TOO_MANY_CONNECTIONS:
                return _unhealthy(_FULL)
            self._failover.doubt()
            return _unhealthy("PostgreSQL cannot be reached")
        return _unhealthy(_FULL) if is_full else (HTTPStatus.OK, _TEXT, b"ok\n")

    async def _log_in(self) -> bool:
        """Log in where a new client would, since open connections outlast a refusal. Return whether it is full."""
        served = await self._failover.current()
        with sql_errors():
            async with await psycopg.AsyncConnection.connect(served.conninfo, autocommit=True) as connection:
                is_full = bool(await rows(connection, _IS_FULL_SQL))
        await served.catalog.service.fetch("SELECT")
        return is_full

    @contextmanager
    def serving(self, host: str, port: int) -> Iterator[int]:
        """Serve in threads, so that a stuck event loop is reported too. Yield the port."""
        loop = asyncio.get_running_loop()
        pages = {"/metrics": self._metrics, "/health": self._health}

        def answer(page: Callable[[], Coroutine[None, None, Reply]]) -> Reply:
            pending = asyncio.run_coroutine_threadsafe(page(), loop)
            try:
                return pending.result(_PATIENCE_SECONDS)
            except TimeoutError:
                pending.cancel()
                return _unhealthy(f"no answer from pgmoor or PostgreSQL in {_PATIENCE_SECONDS} s")

        class Handler(BaseHTTPRequestHandler):
            timeout = _PATIENCE_SECONDS

            def do_GET(self) -> None:
                page = pages.get(self.path.partition("?")[0])
                status, kind, body = answer(page) if page else (HTTPStatus.NOT_FOUND, _TEXT, b"/metrics or /health\n")
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        with ThreadingHTTPServer((host, port), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield server.server_port
            finally:
                server.shutdown()


def _unhealthy(reason: str) -> Reply:
    return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, f"{reason}\n".encode()
