"""This module builds the obstore client for a location's bucket."""

import base64
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, urlsplit

from obstore.store import AzureStore, GCSStore, HTTPStore, S3Store

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage import aws, failures
from pgmoor.storage.addresses import check_address, confinement
from pgmoor.storage.environment import cloud_variables
from pgmoor.storage.locations import Lender, Location

RETRIES = 5
_COMMON: dict[str, Any] = {
    "client_options": {"allow_http": True, "connect_timeout": "5s", "read_timeout": "30s", "timeout": "5m"},
    "retry_config": {
        "max_retries": RETRIES,
        "retry_timeout": timedelta(seconds=30),
        "backoff": {"init_backoff": timedelta(milliseconds=100), "max_backoff": timedelta(seconds=2), "base": 2},
    },
}
_AZURE_AUTHORITY = "https://login.microsoftonline.com"
_GCS_ENDPOINT = "https://storage.googleapis.com"
_REGION_IN_HOST = re.compile(r"(?:^|\.)(?:s3\.dualstack|s3|oss|cos|obs)[.-]([a-z]{2}-[a-z0-9-]+?)(?:-internal)?\.")


class BorrowingClient:
    """This client's keys are lent for a while, and may differ from one folder to the next.

    It has the methods of obstore's clients that take an object's key first.
    """

    def __init__(self, location: Location, lender: Lender, connect: Callable[[Location], Any]) -> None:
        self._bucket = replace(location, url=f"{location.scheme}://{location.bucket}/", lender=None)
        self._lender = lender
        self._connect = lru_cache(maxsize=8)(connect)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, key: str, *arguments: object, **keywords: object) -> Any:
        lent = self._lender.lend(self._bucket, key)
        try:
            return getattr(self._connect(lent), method)(key, *arguments, **keywords)
        except Exception as error:  # keys may be revoked, or end without notice
            if not failures.is_refusal(error):
                raise
            fresh = self._lender.lend(self._bucket, key, lent)
            if fresh == lent:
                raise
        return getattr(self._connect(fresh), method)(key, *arguments, **keywords)


def connect(location: Location) -> Any:
    if location.lender:
        return BorrowingClient(location, location.lender, connect)
    if location.needs_server_rights and not location.ambient:
        message = "only an administrator may use the server's own cloud identity"
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, "Give keys in CONNECTION.")
    options = dict(location.options)
    kind: Any
    match location.scheme:
        case "http" | "https":
            origin = check_address(f"{location.scheme}://{location.bucket}", location)
            return HTTPStore(origin, **_settings([origin], location))
        case "iceberg":
            message = "an iceberg:// location is a table in a catalog, and holds no files"
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, "Use it in ATTACH TABLE, as the format iceberg.")
        case "gcs":
            kind, arguments = GCSStore, _gcs(location, options)
        case "azblob":
            kind, arguments = AzureStore, _azure(location, options)
        case _:
            kind, arguments = S3Store, _s3(location, options)
    endpoint = arguments["config"].get("endpoint") or options.get("endpoint_url", _GCS_ENDPOINT)
    authority = arguments["config"].get("authority_host")
    settings = _settings([endpoint, authority] if authority else [endpoint], location)
    with cloud_variables(visible=location.needs_server_rights):
        return kind(location.bucket, **arguments, **settings)


def connect_to_delete(location: Location) -> Any:
    """obstore deletes from Azure by the batch call, which not every SAS token may make. A plain DELETE takes any."""
    if location.lender:
        return BorrowingClient(location, location.lender, connect_to_delete)
    options = dict(location.options)
    if location.scheme != "azblob" or "sas_token" not in options:
        return connect(location)
    endpoint = check_address(options["endpoint_url"], location)
    container = f"{endpoint}/{quote(location.bucket, safe='')}?{options['sas_token'].removeprefix('?')}"
    return HTTPStore(container, **_settings([endpoint], location))


def _settings(endpoints: list[str], location: Location) -> dict[str, Any]:
    return _COMMON | {"client_options": _COMMON["client_options"] | confinement(endpoints, location)}


def _s3(location: Location, options: dict[str, str]) -> dict[str, Any]:
    """OSS, COS and OBS speak S3's protocol too, with the bucket in the host's name."""
    given = options.get("endpoint_url") or (aws.configured_endpoint() if location.needs_server_rights else "")
    parts = urlsplit(given or aws.GLOBAL_ENDPOINT)
    host = parts.hostname or ""
    found = _REGION_IN_HOST.search(host)
    region = options.get("region") or (found[1] if found else "")
    is_aws = parts.geturl() == aws.GLOBAL_ENDPOINT
    if is_aws and not region:
        region = aws.bucket_region(aws.GLOBAL_ENDPOINT, location.bucket)
    elif location.finds_region:
        asked = check_address(aws.regional_endpoint(region) if is_aws else parts.geturl(), location)
        with suppress(SqlError):  # the first read retries, and says what is wrong
            region = aws.bucket_region(asked, location.bucket) or region
    region = region or "us-east-1"
    if is_aws:
        parts = urlsplit(aws.regional_endpoint(region))
    service = check_address(parts.geturl(), location)
    by_default = location.scheme != "s3" and "." in host and not host.replace(".", "").isdecimal()
    virtual = options.get("enable_virtual_host_style", str(by_default)).lower() == "true"
    if virtual and not parts.netloc.startswith(f"{location.bucket}."):
        parts = parts._replace(netloc=f"{location.bucket}.{parts.netloc}")
        check_address(parts.geturl(), location)
    config: dict[str, Any] = {"endpoint": parts.geturl(), "region": region, "virtual_hosted_style_request": virtual}
    config |= _encryption(options)
    if options.get("requester_pays", "").lower() == "true":
        config["request_payer"] = True
    if "role_arn" in options or location.needs_server_rights:
        provider = aws.credentials(location, region, service)
        return {"config": config | {"skip_signature": provider is None}, "credential_provider": provider}
    config |= zip(("access_key_id", "secret_access_key"), location.keys, strict=False)
    if "session_token" in options:
        config["session_token"] = options["session_token"]
    return {"config": config | {"skip_signature": not location.keys}}


def _encryption(options: dict[str, str]) -> dict[str, str]:
    if "master_key" in options:
        return {"server_side_encryption": "sse-c", "sse_customer_key_base64": options["master_key"]}
    kind = options.get("server_side_encryption", "").lower().replace("aes256", "AES256")
    if "kms_key_id" in options:
        return {"server_side_encryption": kind or "aws:kms", "sse_kms_key_id": options["kms_key_id"]}
    return {"server_side_encryption": kind} if kind else {}


def _gcs(location: Location, options: dict[str, str]) -> dict[str, Any]:
    endpoint = options.get("endpoint_url")
    config: dict[str, Any] = {"base_url": check_address(endpoint, location)} if endpoint else {}
    if token := options.get("access_token"):
        return {"config": config, "credential_provider": lambda: {"token": token, "expires_at": None}}
    if "credential" not in options:
        return {"config": config | {"skip_signature": not location.ambient}}
    try:
        text = options["credential"].strip()
        account = json.loads(text if text.startswith("{") else base64.b64decode(text))
        # The rest of such a file can name other addresses and files.
        key = {name: account[name] for name in ("client_email", "private_key", "private_key_id")}
    except (ValueError, KeyError, TypeError):
        hint = "Give the key's JSON file, encoded in base64."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "credential is not a service account key", hint) from None
    return {"config": config | {"service_account_key": json.dumps(key)}}


def _azure(location: Location, options: dict[str, str]) -> dict[str, Any]:
    endpoint = check_address(options["endpoint_url"], location)
    parts = urlsplit(endpoint)
    account = options.get("account_name") or parts.path.strip("/") or parts.netloc.partition(".")[0]
    config: dict[str, Any] = {"endpoint": endpoint, "account_name": account}
    if "account_key" in options:
        return {"config": config | {"account_key": options["account_key"]}}
    if "sas_token" in options:
        return {"config": config | {"sas_key": options["sas_token"].removeprefix("?")}}
    if "client_secret" in options:
        config["authority_host"] = check_address(options.get("authority_host", _AZURE_AUTHORITY), location)
        return {"config": config | {name: options[name] for name in ("tenant_id", "client_id", "client_secret")}}
    return {"config": config | {"skip_signature": not location.ambient}}
