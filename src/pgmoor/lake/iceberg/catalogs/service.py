"""A `Service` sends JSON over HTTP, to the one address that the attacher gave. Redirects are not followed."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.iceberg.catalogs.vending import VendedKeys
from pgmoor.storage import aws
from pgmoor.storage.addresses import check_address
from pgmoor.storage.locations import Location, storage_of
from pgmoor.storage.store import MAX_WHOLE_BYTES

MAX_PAGES = 1000
_RENEWAL = timedelta(minutes=2)


class Response(NamedTuple):
    status: int
    body: Any  # None unless it is JSON
    etag: str | None


@dataclass(frozen=True)
class Loaded:
    """This is what a catalog says of a table. Two of one version are equal, whichever keys came with them."""

    url: str  # of the metadata file
    document: Any = None  # its content, if the catalog sends that
    grant: VendedKeys | None = field(default=None, compare=False)

    @property
    def uuid(self) -> str:
        return str((self.document or {}).get("table-uuid", ""))


def region_of(location: Location) -> str:
    options = dict(location.options)
    return options.get("catalog_region") or options.get("region", "us-east-1")


class Service:
    def __init__(self, location: Location, url: str, signing_name: str | None = None) -> None:
        self.url = url.rstrip("/")
        self._location = location
        self._signing_name = signing_name
        self._region = region_of(location)
        self._issued: dict[str, Any] | None = None

    @cached_property
    def _pool(self) -> Any:
        import urllib3

        check_address(self.url, self._location)
        return urllib3.PoolManager(maxsize=4, timeout=urllib3.Timeout(connect=5, read=30))

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: str | None = None, once: bool = False
    ) -> Response:
        """`once` is for a request that changes something. It is tried again only if it never left."""
        from urllib3 import Retry
        from urllib3.exceptions import HTTPError

        url = self.url + target
        pool = self._pool
        content = body.encode() if body else None
        if self._signing_name:
            from botocore.awsrequest import AWSRequest

            self.sign(request := AWSRequest(method, url, dict(headers), content))
            headers = dict(request.headers)
        retries = Retry(3, backoff_factor=0.1, raise_on_status=False, respect_retry_after_header=False)
        if once:
            retries = retries.new(read=0, other=0)
        else:
            retries = retries.new(allowed_methods=None, status_forcelist=(429, 502, 503, 504))
        try:
            with pool.request(
                method, url, body=content, headers=headers, retries=retries, redirect=False, preload_content=False
            ) as response:
                data = response.read(MAX_WHOLE_BYTES)
        except (HTTPError, OSError) as error:
            cause = type(getattr(error, "reason", error)).__name__
            message = f'could not reach the catalog at "{self.url}"'
            raise SqlError(SqlState.IO_ERROR, message, "Check the connection's URI, and the network.", cause) from None
        try:
            document = json.loads(data)
        except (ValueError, RecursionError):
            document = None
        return Response(response.status, document, response.headers.get("ETag"))

    def refusal(self, status: int, kind: object = None) -> SqlError:
        """The server's own words are left out, since they may quote a secret."""
        named = f" ({kind})" if isinstance(kind, str) and kind.isidentifier() else ""
        message = f'the catalog at "{self.url}" answered with status {status}{named}'
        if status in (401, 403) or any(word in named for word in ("Denied", "Unrecognized", "Signature", "_client")):
            return SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, "Check the connection's credentials and rights.")
        return SqlError(SqlState.IO_ERROR, message, "Check the connection's URI and WAREHOUSE.")

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError):
            message = f'"{self.url}" did not answer as a catalog does'
            raise SqlError(SqlState.PROTOCOL_VIOLATION, message, "Check the connection's URI.") from None

    def endless(self) -> SqlError:
        message = f'the catalog at "{self.url}" lists more than {MAX_PAGES:,} pages of tables'
        return SqlError(SqlState.PROGRAM_LIMIT_EXCEEDED, message, "Attach the tables one by one.")

    def sign(self, request: Any) -> None:
        """Add the headers of AWS's SigV4 to one of botocore's requests."""
        from botocore.auth import SigV4Auth
        from botocore.credentials import Credentials

        SigV4Auth(Credentials(*self._keys()), self._signing_name, self._region).add_auth(request)

    def _keys(self) -> tuple[str | None, ...]:
        from pgmoor.storage import failures

        storage = storage_of(self._location, "s3://catalog/")
        options = dict(storage.options)
        if storage.keys and "role_arn" not in options:
            return *storage.keys, options.get("session_token")
        if not self._issued or self._issued["expires_at"] < datetime.now(UTC) + _RENEWAL:
            with failures.explained(storage, ""):
                may_ask = storage.keys or storage.ambient
                provider = aws.credentials(storage, self._region, self.url) if may_ask else None
                if not provider:
                    message = "the catalog needs AWS credentials"
                    hint = "Give ACCESS_KEY_ID and SECRET_ACCESS_KEY in the connection."
                    raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, hint)
                self._issued = provider()
        return self._issued["access_key_id"], self._issued["secret_access_key"], self._issued["token"]
