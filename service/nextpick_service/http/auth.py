"""Checks that a request's API key has the permission that its route needs."""

from hashlib import sha256
from hmac import compare_digest

from starlette.responses import Response
from starlette.types import Scope

from nextpick.config.auth import ApiKeys, Permission
from nextpick_service.http.errors import error_response

UNKNOWN_KEY_RESPONSE = error_response(
    401,
    "Send one of the service's API keys, as `Authorization: Bearer KEY`.",
    headers={"WWW-Authenticate": "Bearer"},
)


def find_authorization(scope: Scope) -> bytes:
    """Return a request's first Authorization header, which is empty if it has none."""
    values = (value for name, value in scope["headers"] if name == b"authorization")
    return next(values, b"")


def bearer_key(authorization: bytes) -> bytes:
    """Return the key in an Authorization header, which is empty for any scheme but Bearer."""
    scheme, _, credentials = authorization.partition(b" ")
    return credentials.strip() if scheme.lower() == b"bearer" else b""


class ApiKeyCheck:
    """Checks the key in a request's Authorization header. With no keys set, all requests pass."""

    def __init__(self, keys: ApiKeys) -> None:
        self._enabled = bool(keys)
        # Digests all have one length, so the time that a comparison takes reveals no key's length.
        self._digests = [
            (sha256(key.encode()).digest(), permission)
            for permission, key_list in keys
            for key in key_list
            if permission != "signing"
        ]

    def find_rejection(self, required: Permission | None, authorization: bytes) -> Response | None:
        """Return a 401 or 403 response, or None if the header's key has the permission."""
        if not self._enabled or required is None:
            return None
        given_digest = sha256(bearer_key(authorization)).digest()
        granted = [
            permission
            for digest, permission in self._digests
            if compare_digest(digest, given_digest)
        ]
        if required in granted or "admin" in granted:
            return None
        if granted:
            return error_response(403, f"This route needs a key of keys.{required}.")
        return UNKNOWN_KEY_RESPONSE
