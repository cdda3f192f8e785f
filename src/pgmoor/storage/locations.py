"""A location says where data is, and the credentials for it."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Protocol
from urllib.parse import quote, unquote

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.options import HOST, LOGIN_KEYS, check_options, invalid, storage_options

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/]*)/?(.*)", re.DOTALL)
_BUCKET = re.compile(r"[\w$][\w.-]*", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_WEB = ("http", "https")
_HAVE_IDENTITY = ("s3", "azblob", "gcs")  # a machine can have one of its own


class Lender(Protocol):
    """A `Lender` hands out keys that end, as a catalog does. It is hashable, and is sent to other processes."""

    @property
    def digest(self) -> str:
        """This says whose rights the keys carry, and stays the same when they are renewed."""

    def lend(self, bucket: "Location", key: str, refused: "Location | None" = None) -> "Location":
        """Return the bucket with the keys for one object, and if possible other than the refused ones. It may block."""


@dataclass(frozen=True)
class Location:
    url: str  # for local files, the absolute path
    options: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    ambient: bool = False  # the server's own identity may stand in for keys
    fence: str | None = None  # a folder that no symbolic link, and no path in a table's metadata, may lead out of
    lender: Lender | None = field(default=None, repr=False)
    finds_region: bool = False  # a region among the options may be only that of the bucket's catalog

    @cached_property
    def _parts(self) -> tuple[str, str, str]:
        match = _URL.fullmatch(self.url)
        return (match[1], match[2], match[3]) if match else ("fs", "", self.url)

    @property
    def scheme(self) -> str:
        return self._parts[0]

    @property
    def bucket(self) -> str:
        """Return the bucket, the container, or a web server's host."""
        return self._parts[1]

    @property
    def path(self) -> str:
        return (unquote(self._parts[2]) if self.scheme in _WEB else self._parts[2]).rstrip("/")

    @property
    def is_local(self) -> bool:
        return self.scheme == "fs"

    @property
    def keys(self) -> tuple[str, ...]:
        """Return the values that prove who is reading, if any were given."""
        options = dict(self.options)
        return tuple(options[name] for login in LOGIN_KEYS.get(self.scheme, ()) for name in login if name in options)

    @property
    def needs_server_rights(self) -> bool:
        wants_identity = self.ambient or "role_arn" in dict(self.options)
        return self.is_local or (self.scheme in _HAVE_IDENTITY and not self.keys and wants_identity)

    @cached_property
    def digest(self) -> str:
        """The digest differs whenever the place or the credentials do, and reveals neither."""
        parts = self.url, self.options, self.ambient, self.fence, self.lender and self.lender.digest, self.finds_region
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]

    def child(self, relative: str) -> "Location":
        self.check(relative)
        tail = quote(relative) if self.scheme in _WEB else relative
        return replace(self, url=f"{self.url.rstrip('/')}/{tail}") if relative else self

    def check(self, relative: str) -> None:
        """Refuse a path that could lead anywhere but below this location."""
        if relative and not _stays_inside(relative):
            message = f'the path {relative!r} leads out of "{self.url}"'
            hint = "A table may only name files below its own location. Check its metadata."
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, hint)

    def encloses(self, file: str) -> bool:
        """Return whether a local path ends up inside the fence. It blocks, if there is one."""
        if self.fence is None or not self.is_local:
            return True
        return PurePath(os.path.realpath(file)).is_relative_to(os.path.realpath(self.fence))

    def confine(self, file: str) -> str:
        """Give the path back, unless it leaves the fence. The error names the link, and nothing behind it."""
        if self.encloses(file):
            return file
        steps = [str(step) for step in (*reversed(PurePath(file).parents), file)]
        steps = [step for step in steps if len(step) > len(self.fence or "")]
        link = os.path.relpath(next((step for step in steps if not self.encloses(step)), file), self.fence)
        message = f'the symbolic link "{link}" leads out of the storage'
        raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, "Remove it, or create a storage for its target.")


def _stays_inside(path: str) -> bool:
    return not _CONTROL.search(path) and {"", ".", ".."}.isdisjoint(path.removesuffix("/").split("/"))


def parse(text: str, options: Mapping[str, str], ambient: bool) -> Location:
    """The result does not depend on the working folder."""
    match = _URL.fullmatch(text)
    scheme = match[1].lower() if match else "fs"
    checked = tuple(sorted(check_options("fs" if scheme == "file" else scheme, options).items()))
    if not match or scheme in ("fs", "file"):
        return Location(_local_path(text, match), (), ambient)
    _, bucket, path = match.groups()
    if scheme in _WEB:
        if not re.fullmatch(HOST, bucket, re.ASCII | re.IGNORECASE) or "?" in path or "#" in path:
            raise invalid("a web location must be a host and a path", "Leave out any login, query string or fragment.")
    elif not _BUCKET.fullmatch(bucket.replace("%", "_") if scheme == "iceberg" else bucket):
        raise invalid("the location does not name a bucket", f"Write {scheme}://bucket/path, with keys in CONNECTION.")
    if path and not _stays_inside(unquote(path) if scheme in _WEB else path):
        raise invalid("the location's path is not valid", 'It cannot hold "//", ".", ".." or control characters.')
    return Location(f"{scheme}://{bucket}/{path}", checked, ambient)


def storage_of(catalog: Location, url: str) -> Location:
    """Return a place that a catalog names, with those of the catalog's options that are for that kind of storage."""
    scheme = url.partition("://")[0] if "://" in url else "fs"
    if scheme in ("iceberg", *_WEB):
        raise invalid(f"the catalog names a {scheme}:// location", "Its tables must be in an object store.")
    options = dict(catalog.options)
    storage = parse(url, storage_options(scheme, options), catalog.ambient)
    return replace(storage, finds_region=scheme == "s3" and not {"region", "catalog_region"} <= options.keys())


def _local_path(text: str, url: re.Match[str] | None) -> str:
    if url:
        if url[2] not in ("", "localhost"):
            raise invalid(f"a {url[1]}:// URL needs an absolute path", f"Write {url[1]}:///path/to/data.")
        text = "/" + unquote(url[3])
    if not text or "\0" in text:
        raise invalid("the location is not a path", "Name a file, folder or glob.")
    return str(PurePath(os.getcwd(), text))
