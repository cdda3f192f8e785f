"""This module turns what a REST catalog vends into connection parameters. Other settings are ignored."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from pgmoor.lake.iceberg.paths import spelled
from pgmoor.storage.locations import Location
from pgmoor.storage.options import LOGIN_KEYS, check_options

_EARLY_SECONDS = 300  # before their end, keys are renewed
_UNKNOWN_LIFE_SECONDS = 900  # the least that AWS gives
_ENDS = re.compile(
    r"s3\.session-token-expires-at-ms|gcs\.oauth2\.token-expires-at|adls\.sas-token-expires-at-ms.*|expiration-time"
)
_KEYS = re.compile(r"s3\.access-key-id|gcs\.oauth2\.token|adls\.sas-token(\..+)?")
_PARAMETERS = {
    "s3": {
        "s3.access-key-id": "access_key_id",
        "s3.secret-access-key": "secret_access_key",
        "s3.session-token": "session_token",
        "client.region": "region",
        "s3.region": "region",
        "s3.endpoint": "endpoint_url",
    },
    "gcs": {"gcs.oauth2.token": "access_token", "gcs.service.host": "endpoint_url"},
    "azblob": {"adls.sas-token": "sas_token"},
}
_IDENTITY = {"session_token", "role_arn", "external_id", "authority_host"}.union(
    *(login for logins in LOGIN_KEYS.values() for login in logins)
)

Settings = Mapping[str, str]


@dataclass(frozen=True)
class VendedKeys:
    by_prefix: Mapping[str, Settings] = field(repr=False)  # the empty prefix is always there
    renew_at: float
    ends_at: float

    @property
    def has_keys(self) -> bool:
        return any(_KEYS.fullmatch(name) for settings in self.by_prefix.values() for name in settings)

    def apply(self, bucket: Location, key: str, catalog_uri: str) -> Location:
        """Return the bucket with the keys for one object. It stays as it is if none were vended for that."""
        url = f"{bucket.url}{key}/"  # the slash is for a folder's listing
        prefix = max(filter(url.startswith, self.by_prefix), key=len)
        vended = _parameters(bucket, self.by_prefix[prefix])
        if _IDENTITY.isdisjoint(vended):  # the attacher's keys and the server's never go where a catalog says
            return bucket
        own = {name: value for name, value in bucket.options if name not in _IDENTITY}
        is_named = "endpoint_url" in own or "endpoint_url" not in vended
        is_beside = urlsplit(vended.get("endpoint_url", "")).hostname == urlsplit(catalog_uri).hostname
        if bucket.finds_region and "region" in vended:
            own["region"] = vended["region"]
        options = tuple(sorted(check_options(bucket.scheme, vended | own).items()))
        ambient = bucket.ambient and (is_named or is_beside)  # an administrator vouches only for hosts named
        return replace(bucket, options=options, ambient=ambient)


def read_grant(shared: Settings, answer: Any) -> VendedKeys:
    common = _settings(shared) | _settings(answer.get("config"))
    keyless = {name: value for name, value in common.items() if not _is_of_keys(name)}
    by_prefix = {"": common}
    for each in answer.get("storage-credentials") or ():
        by_prefix[spelled(each["prefix"])] = keyless | _settings(each["config"])
    now = time.time()
    stated = [value for each in by_prefix.values() for name, value in each.items() if _ENDS.fullmatch(name)]
    ends = [int(value) / 1000 for value in stated if value.isdecimal()]
    end = min(ends, default=math.inf)
    life = end - now if ends else _UNKNOWN_LIFE_SECONDS
    # By a clock that runs ahead, fresh keys have ended already. That must not cost a renewal for each request.
    return VendedKeys(by_prefix, now + max(life - _EARLY_SECONDS, life / 2, 1), end)


def _settings(given: Any) -> dict[str, str]:
    return {str(name): str(value) for name, value in (given or {}).items() if value not in (None, "")}


def _is_of_keys(name: str) -> bool:
    return bool(_KEYS.fullmatch(name) or _ENDS.fullmatch(name)) or name in ("s3.secret-access-key", "s3.session-token")


def _parameters(bucket: Location, settings: Settings) -> dict[str, str]:
    names = _PARAMETERS.get(bucket.scheme, {})
    found = {parameter: settings[name] for name, parameter in names.items() if name in settings}
    if bucket.scheme == "azblob":  # the setting's name ends in the account's, or in its host
        account = dict(bucket.options).get("account_name")
        for name, value in settings.items():
            if name.split(".")[:3] == ["adls", "sas-token", account]:
                found["sas_token"] = value
    if bucket.scheme == "s3" and settings.get("s3.sse.type", "").lower() == "kms":
        is_chosen = not {"master_key", "server_side_encryption", "kms_key_id"}.isdisjoint(dict(bucket.options))
        if not is_chosen:
            found |= {"server_side_encryption": "aws:kms", "kms_key_id": settings.get("s3.sse.key", "")}
    return found
