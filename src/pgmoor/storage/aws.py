"""S3 needs more than fixed keys: a bucket's region, and credentials that are renewed."""

import os
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from http.client import HTTPException, HTTPMessage
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.environment import cloud_variables, whole_environment
from pgmoor.storage.locations import Location

GLOBAL_ENDPOINT = "https://s3.amazonaws.com"
# botocore renews the server's identity ten minutes before its end, and obstore asks again five before this.
_RECHECK = timedelta(minutes=8)

Provider = Callable[[], dict[str, Any]]


def domain(region: str) -> str:
    return "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"


def configured_endpoint() -> str:
    environment = whole_environment()
    return environment.get("AWS_ENDPOINT_URL_S3") or environment.get("AWS_ENDPOINT_URL", "")


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def bucket_region(endpoint: str, bucket: str) -> str:
    """Return the region, or "" if none is named. S3 names it in any region, even when it refuses the request."""
    headers: HTTPMessage | Any
    try:
        with build_opener(_NoRedirects).open(Request(f"{endpoint}/{bucket}", method="HEAD"), timeout=10) as response:
            headers = response.headers
    except HTTPError as refusal:
        headers = refusal.headers
    except (OSError, HTTPException):
        message = f'could not reach {endpoint} to find the region of "{bucket}"'
        raise SqlError(SqlState.IO_ERROR, message, "Check the network, or set ENDPOINT_URL and REGION.") from None
    region = headers.get("x-amz-bucket-region", "")
    return str(region) if re.fullmatch(r"[a-z0-9-]+", region) else ""


def regional_endpoint(region: str) -> str:
    return f"https://s3.{region}.{domain(region)}"


def credentials(location: Location, region: str, endpoint: str) -> Provider | None:
    """Return a role's credentials or the server's. A server with no identity gets None, and reads as anyone may."""
    from botocore.config import Config
    from botocore.session import Session

    options = dict(location.options)
    session = Session()
    if location.needs_server_rights:
        with cloud_variables(visible=True):
            own = session.get_credentials()
        if "role_arn" not in options:
            return (lambda: _current(own)) if own else None
        if own is None:
            message = "the server has no AWS identity with which to assume the role"
            raise SqlError(SqlState.INVALID_AUTHORIZATION_SPECIFICATION, message, "Give keys beside ROLE_ARN.")
    else:
        session.set_config_variable("config_file", os.devnull)
        session.set_config_variable("credentials_file", os.devnull)
        session.set_credentials(*location.keys, options.get("session_token"))
    if (urlsplit(endpoint).hostname or "").endswith(f".{domain(region)}"):  # others, like MinIO, serve STS themselves
        endpoint = f"https://sts.{region}.{domain(region)}"
    with cloud_variables(visible=location.needs_server_rights):
        limits = Config(connect_timeout=5, read_timeout=15, retries={"mode": "standard", "max_attempts": 2})
        sts = session.create_client("sts", region, endpoint_url=endpoint, config=limits)
    external = {"ExternalId": options["external_id"]} if "external_id" in options else {}

    def assume() -> dict[str, Any]:
        issued = sts.assume_role(RoleArn=options["role_arn"], RoleSessionName="pgmoor", **external)["Credentials"]
        keys = issued["AccessKeyId"], issued["SecretAccessKey"], issued["SessionToken"]
        return _credential(*keys, issued["Expiration"])

    return assume


def _current(own: Any) -> dict[str, Any]:
    frozen = own.get_frozen_credentials()
    return _credential(frozen.access_key, frozen.secret_key, frozen.token, datetime.now(UTC) + _RECHECK)


def _credential(key: str, secret: str, token: str | None, end: datetime) -> dict[str, Any]:
    return {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": end.astimezone(UTC)}
