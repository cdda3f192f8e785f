"""Where data is, and the credentials for it, under Databend's names."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from urllib.parse import quote, unquote

from pgmoor.errors import SqlError, SqlState

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/]*)/?(.*)", re.DOTALL)
_BUCKET = re.compile(r"[\w$][\w.-]*", re.ASCII)
_HOST = r"(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d{1,5})?"
_ENDPOINT = re.compile(rf"https?://{_HOST}(?:/[\w.~%/-]*)?", re.ASCII | re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_WEB = ("http", "https")

# Each scheme's keys. Synonyms follow the name that is kept.
_KEYS = {
    "s3": "endpoint_url region access_key_id=aws_key_id secret_access_key=aws_secret_key"
    " session_token=aws_token=security_token role_arn=aws_role_arn external_id=aws_external_id"
    " master_key enable_virtual_host_style",
    "azblob": "endpoint_url account_name account_key",
    "gcs": "endpoint_url credential",
    "oss": "endpoint_url access_key_id access_key_secret",
    "cos": "endpoint_url secret_id secret_key",
    "obs": "endpoint_url access_key_id secret_access_key",
    "fs": "",
    "http": "",
    "https": "",
}
# An Iceberg catalog's own keys. Those of the storage that holds its tables come with them.
_CATALOG_KEYS = "catalog_type uri warehouse catalog_name token credential scope oauth2_server_uri signing_name"
_KEYS["iceberg"] = f"{_CATALOG_KEYS} {_KEYS['s3']} account_name account_key gcs_credential"
_SECRETS = {
    "s3": ("access_key_id", "secret_access_key"),
    "azblob": ("account_key",),
    "gcs": ("credential",),
    "oss": ("access_key_id", "access_key_secret"),
    "cos": ("secret_id", "secret_key"),
    "obs": ("access_key_id", "secret_access_key"),
}
_NEED_ENDPOINT = ("azblob", "oss", "cos", "obs")
_HAVE_IDENTITY = ("s3", "azblob", "gcs")  # a machine can have one of its own
_SPELLINGS = {"gs": "gcs", "s3a": "s3", "s3n": "s3", "az": "azblob", "azure": "azblob", "abfss": "azblob"}


@dataclass(frozen=True)
class Location:
    url: str  # for local files, the absolute path
    options: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    ambient: bool = False  # the server's own identity may stand in for keys
    fence: str | None = None  # a folder that no symbolic link, and no path in a table's metadata, may lead out of

    @cached_property
    def _parts(self) -> tuple[str, str, str]:
        match = _URL.fullmatch(self.url)
        return (match[1], match[2], match[3]) if match else ("fs", "", self.url)

    @property
    def scheme(self) -> str:
        return self._parts[0]

    @property
    def bucket(self) -> str:
        """Or the container, or a web server's host."""
        return self._parts[1]

    @property
    def path(self) -> str:
        """Inside the bucket."""
        return (unquote(self._parts[2]) if self.scheme in _WEB else self._parts[2]).rstrip("/")

    @property
    def is_local(self) -> bool:
        return self.scheme == "fs"

    @property
    def keys(self) -> tuple[str, ...]:
        """The values that prove who is reading. Empty if none were given."""
        options = dict(self.options)
        return tuple(options[name] for name in _SECRETS.get(self.scheme, ()) if name in options)

    @property
    def needs_server_rights(self) -> bool:
        wants_identity = self.ambient or "role_arn" in dict(self.options)
        return self.is_local or (self.scheme in _HAVE_IDENTITY and not self.keys and wants_identity)

    @cached_property
    def digest(self) -> str:
        """Differs whenever the place or the credentials do, and reveals neither."""
        return hashlib.sha256(ascii((self.url, self.options, self.ambient, self.fence)).encode()).hexdigest()[:32]

    def child(self, relative: str) -> "Location":
        self.check(relative)
        tail = quote(relative) if self.scheme in _WEB else relative
        return replace(self, url=f"{self.url.rstrip('/')}/{tail}") if relative else self

    def check(self, relative: str) -> None:
        """Refuses a path that could lead anywhere but below this location."""
        if relative and not _stays_inside(relative):
            raise SqlError(
                SqlState.INSUFFICIENT_PRIVILEGE,
                f'the path {relative!r} leads out of "{self.url}"',
                "A table may only name files below its own location. Check its metadata.",
            )

    def encloses(self, file: str) -> bool:
        """Whether a local path ends up inside the fence. Blocks, if there is one."""
        if self.fence is None or not self.is_local:
            return True
        return PurePath(os.path.realpath(file)).is_relative_to(os.path.realpath(self.fence))

    def confine(self, file: str) -> str:
        """Gives the path back, unless it leaves the fence. The error names the link, and nothing behind it."""
        if self.encloses(file):
            return file
        steps = (
            str(step) for step in (*reversed(PurePath(file).parents), file) if len(str(step)) > len(self.fence or "")
        )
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
        if not re.fullmatch(_HOST, bucket, re.ASCII | re.IGNORECASE) or "?" in path or "#" in path:
            raise _invalid("a web location must be a host and a path", "Leave out any login, query string or fragment.")
    elif not _BUCKET.fullmatch(bucket.replace("%", "_") if scheme == "iceberg" else bucket):
        raise _invalid("the location does not name a bucket", f"Write {scheme}://bucket/path, with keys in CONNECTION.")
    if path and not _stays_inside(unquote(path) if scheme in _WEB else path):
        raise _invalid("the location's path is not valid", 'It cannot hold "//", ".", ".." or control characters.')
    return Location(f"{scheme}://{bucket}/{path}", checked, ambient)


def storage_of(catalog: Location, url: str) -> Location:
    """A place that a catalog names, with those of the catalog's options that are for that kind of storage."""
    scheme = url.partition("://")[0] if "://" in url else "fs"
    names = {group.partition("=")[0] for group in _KEYS.get(scheme, "").split()} - {*_CATALOG_KEYS.split()}
    options = {name: value for name, value in catalog.options if name in names}
    if scheme == "gcs":
        options["credential"] = dict(catalog.options).get("gcs_credential", "")
    if scheme in ("iceberg", *_WEB):
        raise _invalid(f"the catalog names a {scheme}:// location", "Its tables must be in an object store.")
    return parse(url, options, catalog.ambient)


def _local_path(text: str, url: re.Match[str] | None) -> str:
    if url:
        if url[2] not in ("", "localhost"):
            raise _invalid(f"a {url[1]}:// URL needs an absolute path", f"Write {url[1]}:///path/to/data.")
        text = "/" + unquote(url[3])
    if not text or "\0" in text:
        raise _invalid("the location is not a path", "Name a file, folder or glob.")
    return str(PurePath(os.getcwd(), text))


def check_options(storage_type: str, options: Mapping[str, str]) -> dict[str, str]:
    """The options under their first names, in lower case. An empty value counts as not given."""
    scheme = storage_type.lower()
    if scheme not in _KEYS:
        hint = f"Write {_SPELLINGS[scheme]}://." if scheme in _SPELLINGS else f"Use one of: {', '.join(_KEYS)}."
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, f"{scheme}:// locations are not supported", hint)
    names = {synonym: group.partition("=")[0] for group in _KEYS[scheme].split() for synonym in group.split("=")}
    checked: dict[str, str] = {}
    for key, value in options.items():
        name = names.get(key.lower())
        if name is None:
            known = ", ".join(dict.fromkeys(names.values())) or "none"
            raise _invalid(f'"{key}" is not a connection parameter of {scheme}', f"Its parameters are: {known}.")
        if name in checked:
            raise _invalid(f'the connection parameter "{name}" is given twice', f'"{key}" means the same. Keep one.')
        if name not in ("credential", "gcs_credential", "warehouse") and not (value.isascii() and value.isprintable()):
            raise _invalid(
                f'the value of "{name}" is not plain ASCII', "Check it for line breaks and stray characters."
            )
        checked[name] = value
    checked = {name: value for name, value in checked.items() if value}
    _check_values(scheme, checked)
    return checked


def _check_catalog(options: dict[str, str]) -> None:
    kind = options["catalog_type"] = options.get("catalog_type", "rest").lower()
    if kind not in ("rest", "glue", "sql"):
        raise _invalid("catalog_type must be rest, glue or sql", "Attach other catalogs' tables by their folders.")
    if (needed := "region" if kind == "glue" else "uri") not in options:
        raise _invalid(f"a {kind} catalog needs the connection parameter {needed}", f"Add {needed.upper()} = '...'.")
    for name in ("uri", "oauth2_server_uri"):
        if kind != "sql" and name in options and not _ENDPOINT.fullmatch(options[name]):
            raise _invalid(f"{name} is not a valid address", "Write https://host[:port]/path, with no login or query.")


def _check_values(scheme: str, options: dict[str, str]) -> None:
    if scheme == "iceberg":
        _check_catalog(options)
    if endpoint := options.get("endpoint_url"):
        options["endpoint_url"] = (endpoint if "://" in endpoint else f"https://{endpoint}").rstrip("/")
        if not _ENDPOINT.fullmatch(options["endpoint_url"]):
            raise _invalid("endpoint_url is not a valid address", "Write https://host[:port], with no login or query.")
    elif scheme in _NEED_ENDPOINT:
        raise _invalid(f"{scheme} needs the connection parameter endpoint_url", "Add ENDPOINT_URL = 'https://...'.")
    missing = [name for name in _SECRETS.get(scheme, ()) if name not in options]
    if missing and (len(missing) < len(_SECRETS[scheme]) or "session_token" in options):
        raise _invalid(f'the connection parameter "{missing[0]}" is missing', "Give both keys, or neither.")
    if options.get("enable_virtual_host_style", "true").lower() not in ("true", "false"):
        raise _invalid("enable_virtual_host_style must be true or false", "Write ENABLE_VIRTUAL_HOST_STYLE = true.")
    for name in ("region", "account_name"):  # these become part of a host's name
        if not re.fullmatch(r"[\w-]*", options.get(name, "")):
            raise _invalid(f"{name} is not valid", "It may hold only letters, digits and hyphens.")


def _invalid(message: str, hint: str) -> SqlError:
    return SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint)
