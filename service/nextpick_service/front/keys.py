"""Which right each route needs, and whether a request's key has it."""

from hashlib import sha256
from hmac import compare_digest

from starlette.responses import Response

from nextpick.access import Keys, Right
from nextpick_service.front.refusals import refusal

LIST_ROUTES = ("/recommend", "/similar", "/rank", "/explain")
OPEN_ROUTES = ("/healthz", "/readyz", "/docs", "/openapi.json")
CONSOLE, CONSOLE_FILES = "/console", "/console/static/"
RIGHTS: dict[str, Right | None] = {
    **dict.fromkeys((*OPEN_ROUTES, CONSOLE_FILES, f"{CONSOLE}/")),
    **dict.fromkeys(LIST_ROUTES, "recommend"),
    "/events": "events",
    "/metrics": "metrics",
}
"""Any other route is the admin's."""

UNKNOWN_KEY = refusal(
    401,
    "Send one of the service's API keys, as `Authorization: Bearer KEY`.",
    headers={"WWW-Authenticate": "Bearer"},
)


class Keyring:
    def __init__(self, keys: Keys) -> None:
        # Digests are all of one length, so comparing them tells nothing of a key's either.
        self._known = [(sha256(key.encode()).digest(), right) for right, own in keys for key in own]

    def objection(self, route: str, authorization: bytes) -> Response | None:
        if not self._known or (needed := RIGHTS.get(route, "admin")) is None:
            return None
        scheme, _, key = authorization.partition(b" ")
        given = sha256(key.strip() if scheme.lower() == b"bearer" else b"").digest()
        rights = [right for known, right in self._known if compare_digest(known, given)]
        if needed in rights or "admin" in rights:
            return None
        return refusal(403, f"This route needs a key of keys.{needed}.") if rights else UNKNOWN_KEY
