"""This module asks Iceberg's REST catalog. No setting that it sends changes where it is asked, or how one logs in."""

from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from pgmoor.errors import SqlError
from pgmoor.lake.iceberg.catalogs.service import MAX_PAGES, Loaded, Response, Service
from pgmoor.lake.iceberg.catalogs.vending import read_grant
from pgmoor.lake.iceberg.failures import unsupported
from pgmoor.storage.locations import Location
from pgmoor.storage.options import HEADER

_EXPIRED = (401, 403, 419)
_OWN_KEYS = {"access_key_id", "role_arn", "account_key", "sas_token", "client_secret", "gcs_credential"}


class RestCatalog:
    def __init__(self, location: Location) -> None:
        options = self._options = dict(location.options)
        self._service = Service(location, options["uri"], options.get("signing_name"))
        self._issuer = Service(location, options.get("oauth2_server_uri", f"{self._service.url}/v1/oauth/tokens"))
        self._token = options.get("token")
        self._headers = {name.removeprefix(HEADER): value for name, value in options.items() if name.startswith(HEADER)}
        by_default = "vended-credentials" if _OWN_KEYS.isdisjoint(options) else "none"
        self._borrows = options.get("access_delegation", by_default).lower() != "none"
        self._loaded: dict[str, tuple[str | None, Loaded]] = {}

    def tables(self, namespace: tuple[str, ...]) -> list[str] | None:
        names = []
        query = ""
        with self._service.reading():
            for _ in range(MAX_PAGES):
                if (page := self._get(self._tables(namespace) + query)).status == 404:
                    return None
                names += [str(each["name"]) for each in page.body.get("identifiers") or ()]
                if not (token := page.body.get("next-page-token")):
                    return names
                query = "?" + urlencode({"pageToken": token})
        raise self._service.endless()

    def load(self, namespace: tuple[str, ...], name: str, fresh: bool = False) -> Loaded | None:
        """Unless `fresh`, the catalog may answer that nothing has changed, and so vend no new keys."""
        with self._service.reading():
            target = f"{self._tables(namespace)}/{quote(name, safe='')}"
            known = None if fresh else self._loaded.get(target)
            response = self._get(target, known[0] if known else None)
        if response.status == 404:
            return None
        if known and response.status == 304:
            return known[1]
        loaded = self.read_table(response)
        if not fresh:
            self._loaded[target] = response.etag, loaded
        return loaded

    def post(self, namespace: tuple[str, ...], name: str | None, body: str) -> Response:
        """Commit to a table, or without a name create one. Whatever the status, the caller judges it."""
        with self._service.reading():
            target = self._tables(namespace) + ("" if name is None else f"/{quote(name, safe='')}")
            return self._send("POST", target, {"content-type": "application/json"}, body)

    def read_table(self, response: Response) -> Loaded:
        if response.status != 200:
            raise self.refusal(response)
        with self._service.reading():
            body = response.body
            metadata = dict(response.body["metadata"])
            settings = self._settings | (body.get("config") or {})
            if str(settings.get("scan-planning-mode") or "client").lower() != "client":
                # Its plan may hide rows or files that the manifests show.
                hint = "Have the catalog's administrator set scan-planning-mode to client for this table."
                raise unsupported("the catalog requires that it plan the table's scans itself", hint)
            grant = read_grant(self._settings, body) if self._borrows else None
            url = str(body.get("metadata-location") or metadata["location"])
        return Loaded(url, metadata, grant if grant and grant.has_keys else None)

    def refusal(self, response: Response) -> SqlError:
        error = response.body.get("error") if isinstance(response.body, dict) else None
        refusal = self._service.refusal(response.status, error.get("type") if isinstance(error, dict) else None)
        if response.status == 403 and self._borrows:
            hint = f"{refusal.hint} If the catalog may not vend keys, set ACCESS_DELEGATION = 'none'."
            return SqlError(refusal.sqlstate, refusal.message, hint)
        return refusal

    def _tables(self, namespace: tuple[str, ...]) -> str:
        root = f"/v1/{quote(self._settings.get('prefix', ''), safe='/%:')}".rstrip("/")
        separator = unquote(self._settings.get("namespace-separator") or "%1F")
        return f"{root}/namespaces/{quote(separator.join(namespace), safe='')}/tables"

    @cached_property
    def _settings(self) -> dict[str, Any]:
        warehouse = self._options.get("warehouse")
        response = self._get("/v1/config" + (f"?{urlencode({'warehouse': warehouse})}" if warehouse else ""))
        if response.status != 200:
            raise self.refusal(response)
        return dict(response.body.get("defaults") or {}) | dict(response.body.get("overrides") or {})

    def _get(self, target: str, etag: str | None = None) -> Response:
        response = self._send("GET", target, {"if-none-match": etag} if etag else {})
        if response.status not in (200, 304, 404):
            raise self.refusal(response)
        return response

    def _send(self, method: str, target: str, headers: dict[str, str], body: str | None = None) -> Response:
        delegation = {"x-iceberg-access-delegation": "vended-credentials"} if self._borrows else {}

        def send() -> Response:
            login = {"authorization": f"Bearer {self._token}"} if self._token else {}
            every = delegation | self._headers | login | headers
            return self._service.send(method, target, every, body, once=method == "POST")

        may_log_in = "credential" in self._options
        response = send() if self._token or not may_log_in else None
        if response is None or (may_log_in and response.status in _EXPIRED):
            self._token = self._log_in()
            response = send()
        return response

    def _log_in(self) -> str:
        credential = self._options["credential"]
        client, secret = credential.split(":", 1) if ":" in credential else ("", credential)
        form = {"grant_type": "client_credentials", "client_id": client, "client_secret": secret}
        body = urlencode(form | {"scope": self._options.get("scope", "catalog")})
        is_catalog = urlsplit(self._issuer.url)[:2] == urlsplit(self._service.url)[:2]
        headers = self._headers if is_catalog else {}  # they may be secrets, and are the catalog's
        response = self._issuer.send("POST", "", headers | {"content-type": "application/x-www-form-urlencoded"}, body)
        if response.status != 200:
            raise self._issuer.refusal(response.status, isinstance(response.body, dict) and response.body.get("error"))
        return str(response.body["access_token"])
