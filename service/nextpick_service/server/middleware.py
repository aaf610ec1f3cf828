"""The way of every request: it gets an ID, is let in or turned away, and is accounted for."""

import logging
import time
from collections import Counter
from collections.abc import Collection

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nextpick.config.settings import Settings
from nextpick.errors import OverloadedError
from nextpick.storage.health import request_arrival
from nextpick.storage.impressions import new_request_id
from nextpick_service.console.static_files import console_page_response
from nextpick_service.http.auth import (
    CONSOLE_ROUTE,
    CONSOLE_STATIC_PREFIX,
    LIST_ROUTES,
    ROUTE_PERMISSIONS,
    ApiKeyCheck,
)
from nextpick_service.http.errors import INTERNAL_ERROR_RESPONSE, OVERLOADED_RESPONSE
from nextpick_service.http.hosts import HostCheck
from nextpick_service.http.origins import OriginCheck
from nextpick_service.telemetry import metrics
from nextpick_service.telemetry.logs import RequestLog, current_request_id

MAX_CONCURRENT_REQUESTS: dict[str | None, int] = {"events": 512, "admin": 128}
"""By the right that they need. Lists are bounded by their convoy, and probes not at all."""

log = logging.getLogger("nextpick")


class ResponseSender:
    """Stands in for `send`, to add the request's ID and learn the status."""

    __slots__ = ("_send", "status")

    def __init__(self, send: Send) -> None:
        self._send, self.status = send, 0

    async def __call__(self, message: Message) -> None:
        if not self.status:
            self.status = message["status"]
            own = b"x-request-id", current_request_id.get().encode()
            message["headers"] = [*message["headers"], own]
        await self._send(message)


def _family_of(path: str) -> str:
    return CONSOLE_STATIC_PREFIX if path.startswith(CONSOLE_STATIC_PREFIX) else "other"


class AdmissionMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, routes: Collection[str]) -> None:
        self._app, self._routes = app, frozenset(routes)
        self._keyring, self._open = ApiKeyCheck(settings.keys), Counter[str | None]()
        self._hosts = HostCheck(settings)
        self._origins = OriginCheck(settings)
        self._sign_in = console_page_response(settings.console, locked=True)
        self._log = RequestLog(settings.logged_requests_per_second)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, reply = time.monotonic(), ResponseSender(send)
        route = scope["path"] if scope["path"] in self._routes else _family_of(scope["path"])
        lane = ROUTE_PERMISSIONS.get(route, "admin")
        request_arrival.set(began)
        current_request_id.set(new_request_id())
        self._open[lane] += 1
        try:
            await (self._objection(scope, route, lane) or self._app)(scope, receive, reply)
        except OverloadedError:
            await OVERLOADED_RESPONSE(scope, receive, reply)
        except Exception:
            log.exception("%s %s failed", scope["method"], route)
            if not reply.status:
                await INTERNAL_ERROR_RESPONSE(scope, receive, reply)
        finally:
            self._open[lane] -= 1
            seconds = time.monotonic() - began
            metrics.observe_request(route, reply.status, seconds)
            self._log.add(scope, route, reply.status, seconds)

    def _objection(self, scope: Scope, route: str, lane: str | None) -> Response | None:
        if objection := self._hosts.find_rejection(scope) or self._origins.find_rejection(scope):
            return objection
        key = next((value for name, value in scope["headers"] if name == b"authorization"), b"")
        if objection := self._keyring.find_rejection(route, key):
            return self._sign_in if route == CONSOLE_ROUTE else objection
        if route in LIST_ROUTES:
            scope["state"]["desk"].recommendation_batcher.check_capacity()
        return (
            OVERLOADED_RESPONSE
            if lane in MAX_CONCURRENT_REQUESTS and self._open[lane] > MAX_CONCURRENT_REQUESTS[lane]
            else None
        )
