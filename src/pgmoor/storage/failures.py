"""This module turns a storage service's failures into errors that name the cause.

No text of a response is passed on but its error code: S3 quotes the key id and the session token back.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pgmoor.errors import SqlError, SqlState
from pgmoor.storage.locations import Location

_CODE = re.compile(r"<Code>([A-Za-z.]{1,60})</Code>|An error occurred \(([A-Za-z.]{1,60})\)")
_STATUS = re.compile(r"status code: (\d{3})")
_WRONG_KEYS = {
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "InvalidClientTokenId",
    "InvalidToken",
    "InvalidSecurity",
    "AuthenticationFailed",
}
_DENIED = ("PermissionDeniedError", "UnauthenticatedError")
_WRONG_REGION = {"PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException"}
_UNREACHABLE = re.compile(r"error sending request|timed out|Could not connect|HTTP error|body error", re.IGNORECASE)
_ODD_KEY = re.compile(r'Path "(.*?)" contained empty path segment|Error parsing Path "(.*?)": ', re.DOTALL)


class Replaced(Exception):
    """The object is no longer the version that was listed."""


@contextmanager
def explained(location: Location, path: str) -> Iterator[None]:
    try:
        yield
    except (SqlError, Replaced):
        raise
    except Exception as error:
        raise _explain(error, location, location.child(path).url) from None


def is_refusal(error: Exception) -> bool:
    """Return whether other keys might help. S3 answers an expired token with 400, and a HEAD with no reason."""
    status = _STATUS.search(str(error))
    return type(error).__name__ in _DENIED or bool(status and status[1] in ("400", "401", "403"))


def _explain(error: Exception, location: Location, url: str) -> Exception:
    text = str(error)
    kind = type(error).__name__
    code = (found[1] or found[2]) if (found := _CODE.search(text)) else ""
    status = int(found[1]) if (found := _STATUS.search(text)) else 0
    answer = " ".join(str(part) for part in (status, code) if part)

    def failure(state: SqlState, cause: str, hint: str) -> SqlError:
        detail = f"The service answered {answer}." if answer else None
        return SqlError(state, f'could not read "{url}": {cause}', hint, detail)

    if code in ("NoSuchBucket", "ContainerNotFound"):
        cause = f'the bucket "{location.bucket}" does not exist'
        return failure(SqlState.UNDEFINED_FILE, cause, "Check its name and ENDPOINT_URL.")
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError()
    if odd := _ODD_KEY.search(text):
        cause = f'the key {odd[1] or odd[2]!r} holds "//", ".", ".." or a control character'
        return failure(SqlState.FEATURE_NOT_SUPPORTED, cause, "Rename that object, or name a folder without it.")
    if status == 416 or re.search(r"Requested \S+, got|Wanted range starting", text):
        return Replaced()
    login = SqlState.INVALID_AUTHORIZATION_SPECIFICATION
    options = dict(location.options)
    if "client_secret" in options and "token request" in text:
        hint = "Check TENANT_ID, CLIENT_ID, CLIENT_SECRET and AUTHORITY_HOST."
        return failure(login, "the service principal could not log in", hint)
    if code.startswith("KMS."):
        return failure(SqlState.IO_ERROR, "the KMS key cannot be used", "Check KMS_KEY_ID, and the key's state.")
    is_denied = status in (401, 403) or kind in _DENIED
    if location.lender and (is_denied or code in _WRONG_KEYS or code == "ExpiredToken"):
        hint = "Check the rights that the catalog gives on the table, or give keys in CONNECTION."
        return failure(SqlState.INSUFFICIENT_PRIVILEGE, "access is denied to the keys that the catalog vends", hint)
    if "sas_token" in options and is_denied:
        hint = "Check that SAS_TOKEN has not expired, and that it allows reading and listing."
        return failure(SqlState.INSUFFICIENT_PRIVILEGE, "access is denied", hint)
    if code in ("ExpiredToken", "TokenRefreshRequired"):
        hint = "Attach with fresh keys, or with ROLE_ARN, whose credentials are renewed."
        return failure(login, "the session token has expired", hint)
    if code in _WRONG_KEYS:
        return failure(login, "the access key or its secret is wrong", "Check the keys in CONNECTION.")
    if "AssumeRole" in text:
        hint = "Check ROLE_ARN, EXTERNAL_ID and the role's trust policy."
        return failure(login, "the role could not be assumed", hint)
    if code in _WRONG_REGION or "redirect without LOCATION" in text:
        return failure(SqlState.IO_ERROR, "the bucket is in another region", "Set REGION in CONNECTION.")
    if is_denied:
        hint = "Check that the keys in CONNECTION are right, and may read and list it."
        hint = hint if location.keys else "Give keys in CONNECTION, or make it readable without them."
        if location.scheme == "s3" and "requester_pays" not in options:
            hint += " If the bucket charges its readers, set REQUESTER_PAYS = true."
        return failure(SqlState.INSUFFICIENT_PRIVILEGE, "access is denied", hint)
    if "token request" in text:
        return failure(login, "the server has no cloud identity that works", "Give keys in CONNECTION.")
    if status == 429 or status >= 500:
        cause = "the service is throttling requests" if status in (429, 503) else "the service is failing"
        return failure(SqlState.IO_ERROR, f"{cause}, and retries did not help", "Run the statement again later.")
    if re.search(r"non-partial response|Range request not supported|RangeNotSupported", text):
        cause = "the server does not answer range requests"
        return failure(SqlState.FEATURE_NOT_SUPPORTED, cause, "Serve the file from one that does, or copy it.")
    if not status and _UNREACHABLE.search(text):
        hint = "Check the address (ENDPOINT_URL), whether it is http or https, and the network."
        return failure(SqlState.IO_ERROR, "the service could not be reached, or broke off", hint)
    hint = "Check the location and the parameters in CONNECTION."
    return failure(SqlState.IO_ERROR, f"the request failed ({kind})", hint)
