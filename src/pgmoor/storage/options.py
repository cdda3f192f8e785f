"""Connection parameters have Databend's names, and where it has none, those of OpenDAL, which it reads with."""

import re
from collections.abc import Mapping

from pgmoor.errors import SqlError, SqlState

HOST = r"(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d{1,5})?"
HEADER = "header."  # before the name of a header that a REST catalog is sent
_ENDPOINT = re.compile(rf"https?://{HOST}(?:/[\w.~%/-]*)?", re.ASCII | re.IGNORECASE)
_OWN_HEADERS = ("host", "connection", "content-length", "content-type", "transfer-encoding", "if-none-match")

_PRINCIPAL = ("tenant_id", "client_id", "client_secret")
_AZURE_KEYS = "account_name account_key sas_token tenant_id client_id client_secret authority_host"
# Each scheme's keys. Synonyms follow the name that is kept.
_KEYS = {
    "s3": "endpoint_url region access_key_id=aws_key_id secret_access_key=aws_secret_key"
    " session_token=aws_token=security_token role_arn=aws_role_arn external_id=aws_external_id"
    " master_key enable_virtual_host_style requester_pays=enable_request_payer"
    " server_side_encryption kms_key_id=server_side_encryption_aws_kms_key_id",
    "azblob": f"endpoint_url {_AZURE_KEYS}",
    "gcs": "endpoint_url credential access_token",
    "oss": "endpoint_url access_key_id access_key_secret",
    "cos": "endpoint_url secret_id secret_key",
    "obs": "endpoint_url access_key_id secret_access_key",
    "fs": "",
    "http": "",
    "https": "",
}
# An Iceberg catalog's own keys. Those of the storage that holds its tables come with them.
_CATALOG_KEYS = (
    "catalog_type uri warehouse catalog_name catalog_region token credential scope oauth2_server_uri signing_name"
    " access_delegation"
)
_KEYS["iceberg"] = f"{_CATALOG_KEYS} {_KEYS['s3']} {_AZURE_KEYS} gcs_credential"
# The ways to prove who is reading. Each needs all of its keys.
LOGIN_KEYS: dict[str, tuple[tuple[str, ...], ...]] = {
    "s3": (("access_key_id", "secret_access_key"),),
    "azblob": (("account_key",), ("sas_token",), _PRINCIPAL),
    "gcs": (("credential",), ("access_token",)),
    "oss": (("access_key_id", "access_key_secret"),),
    "cos": (("secret_id", "secret_key"),),
    "obs": (("access_key_id", "secret_access_key"),),
}
_CHOICES = {
    "enable_virtual_host_style": ("true", "false"),
    "requester_pays": ("true", "false"),
    "server_side_encryption": ("aws:kms", "aws:kms:dsse", "AES256"),
    "access_delegation": ("vended-credentials", "none"),
}
_NEED_ENDPOINT = ("azblob", "oss", "cos", "obs")
_SPELLINGS = {"gs": "gcs", "s3a": "s3", "s3n": "s3", "az": "azblob", "azure": "azblob", "abfss": "azblob"}


def check_options(storage_type: str, options: Mapping[str, str]) -> dict[str, str]:
    """Return the options under their first names, in lower case. An empty value counts as not given."""
    scheme = storage_type.lower()
    if scheme not in _KEYS:
        hint = f"Write {_SPELLINGS[scheme]}://." if scheme in _SPELLINGS else f"Use one of: {', '.join(_KEYS)}."
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, f"{scheme}:// locations are not supported", hint)
    names = {synonym: group.partition("=")[0] for group in _KEYS[scheme].split() for synonym in group.split("=")}
    checked: dict[str, str] = {}
    for key, value in options.items():
        is_header = scheme == "iceberg" and key.lower().startswith(HEADER)
        name = _header(key.lower()) if is_header else names.get(key.lower())
        if name is None:
            known = ", ".join(dict.fromkeys(names.values())) or "none"
            raise invalid(f'"{key}" is not a connection parameter of {scheme}', f"Its parameters are: {known}.")
        if name in checked:
            raise invalid(f'the connection parameter "{name}" is given twice', f'"{key}" means the same. Keep one.')
        if name not in ("credential", "gcs_credential", "warehouse") and not (value.isascii() and value.isprintable()):
            raise invalid(f'the value of "{name}" is not plain ASCII', "Check it for line breaks and stray characters.")
        checked[name] = value
    checked = {name: value for name, value in checked.items() if value}
    if scheme == "iceberg":
        _check_catalog(checked)
    _check_addresses(scheme, checked)
    _check_login(scheme, checked)
    _check_choices(checked)
    return checked


def storage_options(scheme: str, catalog: Mapping[str, str]) -> dict[str, str]:
    names = {group.partition("=")[0] for group in _KEYS.get(scheme, "").split()} - {*_CATALOG_KEYS.split()}
    options = {name: value for name, value in catalog.items() if name in names}
    if scheme == "gcs" and "gcs_credential" in catalog:
        options["credential"] = catalog["gcs_credential"]
    return options


def _header(key: str) -> str:
    name = key.removeprefix(HEADER)
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or name in _OWN_HEADERS:
        raise invalid("a header's name is not valid, or is one that pgmoor sets", "Write \"header.X-Name\" = 'value'.")
    return key


def _check_catalog(options: dict[str, str]) -> None:
    kind = options["catalog_type"] = options.get("catalog_type", "rest").lower()
    if kind not in ("rest", "glue", "sql"):
        raise invalid("catalog_type must be rest, glue or sql", "Attach other catalogs' tables by their folders.")
    needed = ("region", "catalog_region") if kind == "glue" else ("uri",)
    if options.keys().isdisjoint(needed):
        message = f"a {kind} catalog needs the connection parameter {needed[0]}"
        raise invalid(message, f"Add {needed[0].upper()} = '...'.")
    for name in ("uri", "oauth2_server_uri"):
        if kind != "sql" and name in options and not _ENDPOINT.fullmatch(options[name]):
            raise invalid(f"{name} is not a valid address", "Write https://host[:port]/path, with no login or query.")
    for name in options:
        if kind != "rest" and (name.startswith(HEADER) or name == "access_delegation"):
            raise invalid(f'"{name}" is only for a REST catalog', "Leave it out.")


def _check_addresses(scheme: str, options: dict[str, str]) -> None:
    for name in ("endpoint_url", "authority_host"):
        if address := options.get(name):
            options[name] = (address if "://" in address else f"https://{address}").rstrip("/")
            if not _ENDPOINT.fullmatch(options[name]):
                raise invalid(f"{name} is not a valid address", "Write https://host[:port], with no login or query.")
    if scheme in _NEED_ENDPOINT and "endpoint_url" not in options:
        raise invalid(f"{scheme} needs the connection parameter endpoint_url", "Add ENDPOINT_URL = 'https://...'.")
    for name in ("region", "catalog_region", "account_name"):  # these become part of a host's name
        if not re.fullmatch(r"[\w-]*", options.get(name, "")):
            raise invalid(f"{name} is not valid", "It may hold only letters, digits and hyphens.")
    if not re.fullmatch(r"\w[\w.-]*", options.get("tenant_id", "none")):  # and this, of a path
        raise invalid("tenant_id is not valid", "Give the tenant's id or its domain name.")


def _check_login(scheme: str, options: dict[str, str]) -> None:
    given = set(options)
    if "session_token" in options:
        given.add("access_key_id")
    if "authority_host" in options:
        given.add("client_secret")
    begun = [login for login in LOGIN_KEYS.get(scheme, ()) if not given.isdisjoint(login)]
    if len(begun) > 1:
        raise invalid(f'"{begun[0][-1]}" and "{begun[1][-1]}" cannot be combined', "Keep one way to log in.")
    for login in begun:
        if missing := [name for name in login if name not in options]:
            raise invalid(f'the connection parameter "{missing[0]}" is missing', f"Give all of: {', '.join(login)}.")
    if "sas_token" in options and not re.fullmatch(r"\??(\w+=[^&]*&)*sig=[^&]+(&\w+=[^&]*)*", options["sas_token"]):
        raise invalid("sas_token is not a shared access signature", "Give the query string alone: sv=...&sig=...")


def _check_choices(options: dict[str, str]) -> None:
    for name, choices in _CHOICES.items():
        if name in options and options[name].lower() not in map(str.lower, choices):
            raise invalid(f"{name} must be {' or '.join(choices)}", f"Write {name.upper()} = '{choices[0]}'.")
    encryption = options.get("server_side_encryption", "").lower()
    if "master_key" in options and (encryption or "kms_key_id" in options):
        raise invalid("master_key cannot be combined with other encryption", "Keep MASTER_KEY or KMS_KEY_ID.")
    if "kms_key_id" in options and encryption == "aes256":
        raise invalid("AES256 takes no kms_key_id", "Write SERVER_SIDE_ENCRYPTION = 'aws:kms', or leave it out.")


def invalid(message: str, hint: str) -> SqlError:
    return SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint)
