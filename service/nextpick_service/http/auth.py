"""Which right each route needs, and whether a request's key has it."""

from hashlib import sha256
from hmac import compare_digest

from starlette.responses import Response

from nextpick.config.auth import ApiKeys, Permission
from nextpick_service.http.errors import error_response

LIST_ROUTES = ("/recommend", "/similar", "/rank", "/explain")
PUBLIC_ROUTES = ("/healthz", "/readyz", "/docs", "/openapi.json")
CONSOLE_ROUTE, CONSOLE_STATIC_PREFIX = "/console", "/console/static/"
ROUTE_PERMISSIONS: dict[str, Permission | None] = {
    **dict.fromkeys((*PUBLIC_ROUTES, CONSOLE_STATIC_PREFIX, f"{CONSOLE_ROUTE}/")),
    **dict.fromkeys(LIST_ROUTES, "recommend"),
    "/events": "events",
    "/metrics": "metrics",
}
"""Any other route is the admin's."""

UNKNOWN_KEY_RESPONSE = error_response(
    401,
    "Send one of the service's API keys, as `Authorization: Bearer KEY`.",
    headers={"WWW-Authenticate": "Bearer"},
)


class ApiKeyCheck:
    def __init__(self, keys: ApiKeys) -> None:
        # Digests are all of one length, so comparing them tells nothing of a key's either.
        self._known = [(sha256(key.encode()).digest(), right) for right, own in keys for key in own]

    def find_rejection(self, route: str, authorization: bytes) -> Response | None:
        if not self._known or (needed := ROUTE_PERMISSIONS.get(route, "admin")) is None:
            return None
        scheme, _, key = authorization.partition(b" ")
        given = sha256(key.strip() if scheme.lower() == b"bearer" else b"").digest()
        rights = [right for known, right in self._known if compare_digest(known, given)]
        if needed in rights or "admin" in rights:
            return None
        return (
            error_response(403, f"This route needs a key of keys.{needed}.")
            if rights
            else UNKNOWN_KEY_RESPONSE
        )
