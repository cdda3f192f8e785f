"""This module asks AWS Glue's Data Catalog."""

import json
import os
from typing import Any

from pgmoor.lake.iceberg.catalogs.service import MAX_PAGES, Loaded, Service, region_of
from pgmoor.storage import aws
from pgmoor.storage.addresses import check_address
from pgmoor.storage.environment import cloud_variables
from pgmoor.storage.locations import Location


class GlueCatalog:
    def __init__(self, location: Location) -> None:
        options = dict(location.options)
        region = region_of(location)
        self._location = location
        url = options.get("uri") or f"https://glue.{region}.{aws.domain(region)}"
        self._service = Service(location, url, "glue")
        self._catalog = {"CatalogId": options["catalog_name"]} if "catalog_name" in options else {}

    def tables(self, namespace: tuple[str, ...]) -> list[str] | None:
        names: list[str] = []
        request = {"DatabaseName": ".".join(namespace)}
        with self._service.reading():
            for _ in range(MAX_PAGES):
                if (page := self._call("GetTables", request)) is None:
                    return None
                names += [str(table["Name"]) for table in page["TableList"] if _metadata_location(table)]
                if not (token := page.get("NextToken")):
                    return names
                request["NextToken"] = token
        raise self._service.endless()

    def load(self, namespace: tuple[str, ...], name: str) -> Loaded | None:
        with self._service.reading():
            found = self._call("GetTable", {"DatabaseName": ".".join(namespace), "Name": name})
            return Loaded(url) if found and (url := _metadata_location(found["Table"])) else None

    def client(self) -> Any:
        """Return a botocore client that signs as this catalog does, and sends no request twice."""
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.session import Session

        url = check_address(self._service.url, self._location)
        session = Session()
        session.set_config_variable("config_file", os.devnull)
        session.set_config_variable("credentials_file", os.devnull)
        once = {"mode": "standard", "total_max_attempts": 1}
        config = Config(signature_version=UNSIGNED, connect_timeout=5, read_timeout=30, retries=once)
        with cloud_variables(visible=False):
            client = session.create_client("glue", region_of(self._location), endpoint_url=url, config=config)
        client.meta.events.register("provide-client-params.glue", lambda params, **_: params.update(self._catalog))
        client.meta.events.register("request-created.glue", lambda request, **_: self._service.sign(request))
        return client

    def _call(self, action: str, request: dict[str, str]) -> Any:
        headers = {"Content-Type": "application/x-amz-json-1.1", "X-Amz-Target": f"AWSGlue.{action}"}
        status, body, _ = self._service.send("POST", "/", headers, json.dumps(request | self._catalog))
        if status == 200:
            return dict(body)
        if (kind := str((body or {}).get("__type", "")).rpartition("#")[2]) == "EntityNotFoundException":
            return None
        raise self._service.refusal(status, kind)


def _metadata_location(table: Any) -> str | None:
    parameters = table.get("Parameters") or {}
    return str(parameters["metadata_location"]) if parameters.get("table_type", "").lower() == "iceberg" else None
