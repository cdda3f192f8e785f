"""AWS Glue's Data Catalog."""

import json
from typing import Any

from pgmoor.lake.iceberg.catalogs.service import MAX_PAGES, Service
from pgmoor.storage import aws
from pgmoor.storage.locations import Location


class GlueCatalog:
    def __init__(self, location: Location) -> None:
        options = dict(location.options)
        url = options.get("uri") or f"https://glue.{options['region']}.{aws.domain(options['region'])}"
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

    def load(self, namespace: tuple[str, ...], name: str) -> tuple[str, Any] | None:
        with self._service.reading():
            found = self._call("GetTable", {"DatabaseName": ".".join(namespace), "Name": name})
            return (url, None) if found and (url := _metadata_location(found["Table"])) else None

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
