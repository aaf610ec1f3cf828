"""Limits the requests that web pages of other origins can make to the service.

A browser asks the service before it lets such a page send JSON, or use PUT, PATCH or DELETE, and
without the public key no route takes a body of another type. That leaves GET, whose list is logged
as an impression.
"""

from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from nextpick.config.settings import Settings
from nextpick_service.http.errors import error_response
from nextpick_service.http.hosts import HostCheck
from nextpick_service.http.permissions import RouteTable

EXPOSED_HEADERS = ("Retry-After", "X-Request-ID")
CROSS_ORIGIN_FETCH_SITES = (b"cross-site", b"same-site")
UNKNOWN_ORIGIN_RESPONSE = error_response(
    403,
    "Without API keys, a page of another origin may call the service only if the setting "
    "cors_origins names that origin. There, * opens only the routes that give lists.",
)


class OriginCheck:
    """Refuses requests that a browser marks as cross-origin, if the service has no API keys."""

    def __init__(self, settings: Settings, routes: RouteTable) -> None:
        self._list_routes = routes.list_routes
        self._enabled = not settings.keys
        self._allowed_origins = {origin.encode() for origin in settings.cors_origins}

    def find_rejection(self, scope: Scope) -> Response | None:
        """Return a 403 response, or None if the request may go on."""
        if not self._enabled:
            return None
        headers = dict(scope["headers"])
        if headers.get(b"sec-fetch-site") not in CROSS_ORIGIN_FETCH_SITES:
            return None
        follows_link = scope["method"] == "GET" and headers.get(b"sec-fetch-dest") == b"document"
        is_open_to_all = b"*" in self._allowed_origins and scope["path"] in self._list_routes
        is_allowed_origin = headers.get(b"origin") in self._allowed_origins
        if follows_link or is_open_to_all or is_allowed_origin:
            return None
        return UNKNOWN_ORIGIN_RESPONSE


class CorsPolicy:
    """The origins that may call each route.

    Without keys, `*` covers only the lists. Otherwise any page could read and erase users.
    """

    def __init__(self, settings: Settings, routes: RouteTable) -> None:
        self._list_routes = routes.list_routes
        self.list_origins = settings.cors_origins
        named_origins = tuple(origin for origin in self.list_origins if origin != "*")
        self.other_origins = self.list_origins if settings.keys else named_origins

    def response_headers(self, scope: Scope) -> list[tuple[bytes, bytes]]:
        """Return the CORS headers for a response that does not pass the middleware."""
        is_list = scope["path"] in self._list_routes
        allowed_origins = self.list_origins if is_list else self.other_origins
        origin = dict(scope["headers"]).get(b"origin")
        headers = [(b"vary", b"Origin")]
        if origin is None:
            return headers
        if "*" in allowed_origins:
            headers.append((b"access-control-allow-origin", b"*"))
        elif origin.decode("latin-1") in allowed_origins:
            headers.append((b"access-control-allow-origin", origin))
        headers.append((b"access-control-expose-headers", ", ".join(EXPOSED_HEADERS).encode()))
        return headers


class PerRouteCorsMiddleware:
    """Tells browsers which origins may call each route."""

    def __init__(self, app: ASGIApp, settings: Settings, routes: RouteTable) -> None:
        policy = CorsPolicy(settings, routes)
        self._app = app
        self._list_routes = routes.list_routes
        self._host_check = HostCheck(settings)
        self._list_routes_app = _with_cors(app, policy.list_origins)
        self._other_routes_app = _with_cors(app, policy.other_origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # CORSMiddleware would answer a preflight request for any host, so refused hosts skip it.
        if scope["type"] != "http" or self._host_check.find_rejection(scope):
            await self._app(scope, receive, send)
        elif scope["path"] in self._list_routes:
            await self._list_routes_app(scope, receive, send)
        else:
            await self._other_routes_app(scope, receive, send)


def _with_cors(app: ASGIApp, origins: tuple[str, ...]) -> ASGIApp:
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["GET", "POST", "PUT", "PATCH", "DELETE"],
        allow_headers=["Authorization", "X-Request-ID"],
        expose_headers=EXPOSED_HEADERS,
    )
