"""Iceberg's REST catalog. Of the settings that it sends, only the prefix of its own paths is used."""

from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from pgmoor.lake.iceberg.catalogs.service import MAX_PAGES, Response, Service
from pgmoor.storage.locations import Location

_EXPIRED = (401, 403, 419)


class RestCatalog:
    def __init__(self, location: Location) -> None:
        options = self._options = dict(location.options)
        self._service = Service(location, options["uri"], options.get("signing_name"))
        self._issuer = Service(location, options.get("oauth2_server_uri", f"{self._service.url}/v1/oauth/tokens"))
        self._token = options.get("token")
        self._loaded: dict[str, Response] = {}

    def tables(self, namespace: tuple[str, ...]) -> list[str] | None:
        names, query = [], ""
        with self._service.reading():
            for _ in range(MAX_PAGES):
                if (page := self._get(self._tables(namespace) + query)).status == 404:
                    return None
                names += [str(each["name"]) for each in page.body.get("identifiers") or ()]
                if not (token := page.body.get("next-page-token")):
                    return names
                query = "?" + urlencode({"pageToken": token})
        raise self._service.endless()

    def load(self, namespace: tuple[str, ...], name: str) -> tuple[str, Any] | None:
        with self._service.reading():
            target = f"{self._tables(namespace)}/{quote(name, safe='')}"
            known = self._loaded.get(target)
            response = self._get(target, known and known.etag)
            if response.status == 404:
                return None
            response = self._loaded[target] = known if known and response.status == 304 else response
            metadata = response.body["metadata"]
            return str(response.body.get("metadata-location") or metadata["location"]), metadata

    def _tables(self, namespace: tuple[str, ...]) -> str:
        return f"{self._root}/namespaces/{quote(chr(0x1F).join(namespace), safe='')}/tables"

    @cached_property
    def _root(self) -> str:
        warehouse = self._options.get("warehouse")
        response = self._get("/v1/config" + (f"?{urlencode({'warehouse': warehouse})}" if warehouse else ""))
        if response.status != 200:
            raise self._service.refusal(response.status)
        settings = (response.body.get("defaults") or {}) | (response.body.get("overrides") or {})
        return f"/v1/{quote(settings.get('prefix', ''), safe='/%:')}".rstrip("/")

    def _get(self, target: str, etag: str | None = None) -> Response:
        def send() -> Response:
            headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
            return self._service.send("GET", target, headers | ({"If-None-Match": etag} if etag else {}))

        may_log_in = "credential" in self._options
        response = send() if self._token or not may_log_in else None
        if response is None or (may_log_in and response.status in _EXPIRED):
            self._token = self._log_in()
            response = send()
        if response.status not in (200, 304, 404):
            error = response.body.get("error") if isinstance(response.body, dict) else None
            raise self._service.refusal(response.status, error.get("type") if isinstance(error, dict) else None)
        return response

    def _log_in(self) -> str:
        credential = self._options["credential"]
        client, secret = credential.split(":", 1) if ":" in credential else ("", credential)
        form = {"grant_type": "client_credentials", "client_id": client, "client_secret": secret}
        body = urlencode(form | {"scope": self._options.get("scope", "catalog")})
        response = self._issuer.send("POST", "", {"Content-Type": "application/x-www-form-urlencoded"}, body)
        if response.status != 200:
            raise self._issuer.refusal(response.status, isinstance(response.body, dict) and response.body.get("error"))
        return str(response.body["access_token"])
