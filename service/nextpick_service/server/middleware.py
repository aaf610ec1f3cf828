"""The middleware that gives each request an ID, admits or refuses it, and counts and logs it."""

import logging
import time

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nextpick.config.auth import Permission
from nextpick.config.settings import Settings
from nextpick.errors import OverloadedError
from nextpick.storage.health import request_arrival
from nextpick.storage.impressions import new_request_id
from nextpick_service.console.static_files import CONSOLE_ROUTE, console_page_response
from nextpick_service.http.auth import ApiKeyCheck, find_authorization
from nextpick_service.http.errors import INTERNAL_ERROR_RESPONSE, OVERLOADED_RESPONSE
from nextpick_service.http.hosts import HostCheck
from nextpick_service.http.origins import OriginCheck
from nextpick_service.http.permissions import RouteTable
from nextpick_service.public.app import PublicApp, PublicKeyCheck
from nextpick_service.server.redirects import find_slash_redirect
from nextpick_service.telemetry import metrics
from nextpick_service.telemetry.logs import RequestLog, current_request_id

log = logging.getLogger("nextpick")


class AdmissionMiddleware:
    """Checks each request's host, origin and API key.

    A request with the public key goes to `PublicApp`, and never reaches the other routes.
    """

    def __init__(self, app: ASGIApp, settings: Settings, routes: RouteTable) -> None:
        self._app = app
        self._routes = routes
        self._host_check = HostCheck(settings)
        self._origin_check = OriginCheck(settings, routes)
        self._key_check = ApiKeyCheck(settings.keys)
        self._public_key_check = PublicKeyCheck(settings)
        self._route_paths = routes.permissions.keys() | self._public_key_check.paths
        self._public_app = PublicApp(settings)
        self._sign_in_page = console_page_response(settings.console, locked=True)
        self._request_log = RequestLog(settings.logged_requests_per_second)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = time.monotonic()
        sender = ResponseSender(send)
        route = scope["path"]
        is_public = self._public_key_check.matches(scope)
        if not is_public and route not in self._routes.permissions:
            route = self._routes.route_name(route)
        permission = None if is_public else self._routes.permissions[route]
        request_arrival.set(started)
        current_request_id.set(new_request_id())
        try:
            rejection = self._find_rejection(scope, route, permission)
            if rejection is not None:
                await rejection(scope, receive, sender)
            elif is_public:
                await self._public_app(scope, receive, sender)
            else:
                await self._app(scope, receive, sender)
        except OverloadedError:
            await OVERLOADED_RESPONSE(scope, receive, sender)
        except Exception:
            log.exception("%s %s failed", scope["method"], route)
            if not sender.status:
                await INTERNAL_ERROR_RESPONSE(scope, receive, sender)
        finally:
            seconds = time.monotonic() - started
            metrics.observe_request(route, sender.status, seconds)
            self._request_log.add(scope, route, sender.status, seconds)

    def _find_rejection(
        self, scope: Scope, route: str, permission: Permission | None
    ) -> Response | None:
        """Return the response that refuses or redirects the request, or None if it is admitted."""
        rejection = self._host_check.find_rejection(scope)
        if rejection is None:
            rejection = self._origin_check.find_rejection(scope)
        if rejection is None and scope["path"] not in self._route_paths:
            rejection = find_slash_redirect(scope, self._route_paths)
        if rejection is not None:
            return rejection

        rejection = self._key_check.find_rejection(permission, find_authorization(scope))
        if rejection is not None:
            return self._sign_in_page if route == CONSOLE_ROUTE else rejection

        if route in self._routes.list_routes:
            scope["state"]["app_context"].recommendation_batcher.check_capacity()
        return None


class ResponseSender:
    """Wraps ASGI's `send`, to add the X-Request-ID header and to note the response's status."""

    __slots__ = ("_send", "status")

    def __init__(self, send: Send) -> None:
        self._send = send
        # It is 0 until the response has started.
        self.status = 0

    async def __call__(self, message: Message) -> None:
        if not self.status:
            self.status = message["status"]
            request_id_header = (b"x-request-id", current_request_id.get().encode())
            message["headers"] = [*message["headers"], request_id_header]
        await self._send(message)
