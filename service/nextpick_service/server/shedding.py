"""Load shedding: deciding, from its head alone, whether a worker has room for a request."""

import asyncio
from collections import Counter
from functools import partial

from starlette.types import ASGIApp, Receive, Scope, Send

from nextpick.config.settings import Settings
from nextpick_service.context import AppContext
from nextpick_service.http.permissions import RouteTable
from nextpick_service.public.app import PublicKeyCheck

MAX_CONCURRENT_REQUESTS: dict[str | None, int] = {"events": 512, "admin": 128, "public": 512}
"""How many requests of each permission may be in progress at once.

Requests for lists are limited by their batcher instead, and probes are not limited. Requests with
the public key are counted apart, so that pages cannot take the places of the site's backend.
"""

EVENTS_ROUTE = "/events"


class LoadShedder:
    """Admits a request if its queue has room, and if few enough of its kind are in progress."""

    def __init__(self, settings: Settings, routes: RouteTable, app_context: AppContext) -> None:
        self._routes = routes
        self._public_key_check = PublicKeyCheck(settings)
        self._recommendation_batcher = app_context.recommendation_batcher
        self._event_batcher = app_context.event_batcher
        self._loop = asyncio.get_running_loop()
        self._in_progress = Counter[str | None]()
        self._unqueued_lists = 0
        """The requests for lists that were admitted in this iteration of the event loop."""

    def admit(self, scope: Scope, app: ASGIApp) -> ASGIApp | None:
        """Return the application that must now be run for a request, or None to refuse it."""
        # A browser hides the cause of a refused preflight request from the page.
        if scope["method"] == "OPTIONS":
            return app
        path = scope["path"]
        if path in self._routes.list_routes and not self._admit_list():
            return None
        load_group = self._load_group(scope)
        limit = MAX_CONCURRENT_REQUESTS.get(load_group)
        if limit is None:
            return app
        if self._in_progress[load_group] >= limit:
            return None
        if path == EVENTS_ROUTE and self._event_batcher.is_full:
            return None
        self._in_progress[load_group] += 1
        return partial(self._run_and_release, load_group, app)

    def _admit_list(self) -> bool:
        """Take a place in the queue of lists, and say whether there was one.

        One iteration of the loop can read thousands of requests, and none of them reaches the
        queue before the next iteration.
        """
        if self._unqueued_lists >= self._recommendation_batcher.free_places:
            return False
        if not self._unqueued_lists:
            self._loop.call_soon(self._end_iteration)
        self._unqueued_lists += 1
        return True

    def _end_iteration(self) -> None:
        self._unqueued_lists = 0

    def _load_group(self, scope: Scope) -> str | None:
        if self._public_key_check.matches(scope):
            return "public"
        return self._routes.permissions[self._routes.route_name(scope["path"])]

    async def _run_and_release(
        self, load_group: str | None, app: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        try:
            await app(scope, receive, send)
        finally:
            self._in_progress[load_group] -= 1
