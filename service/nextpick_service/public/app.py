"""The application that answers requests with the public key, and the checks in front of it."""

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.types import Receive, Scope, Send

from nextpick.config.settings import Settings
from nextpick_service.http.auth import bearer_key, find_authorization
from nextpick_service.http.body import BODY_LIMIT_KEY
from nextpick_service.http.errors import register_error_handlers
from nextpick_service.http.hosts import HostCheck
from nextpick_service.public.addresses import AddressFinder
from nextpick_service.public.rate_limits import RateLimits
from nextpick_service.public.refusals import RefusedRequestError
from nextpick_service.public.routes import router
from nextpick_service.public.schemas import MAX_BODY_BYTES

PUBLIC_PATHS = frozenset(route.path for route in router.routes if isinstance(route, APIRoute))


class PublicKeyCheck:
    """Recognises the requests that `PublicApp` answers."""

    def __init__(self, settings: Settings) -> None:
        self._keys = frozenset(filter(None, (*settings.keys.public, settings.storefront_key)))
        self.paths = PUBLIC_PATHS if self._keys else frozenset()

    def matches(self, scope: Scope) -> bool:
        """Say whether a request is for a public route, with a public key in its URL or header."""
        if scope["path"] not in self.paths:
            return False
        if scope["query_string"]:
            return QueryParams(scope["query_string"]).get("key") in self._keys
        return bearer_key(find_authorization(scope)).decode("latin-1") in self._keys


class PublicApp:
    """Checks a request's origin and its address's rate limit, and passes it to a public route."""

    def __init__(self, settings: Settings) -> None:
        self._origins = frozenset(settings.cors_origins) - {"*"}
        self._host_check = HostCheck(settings)
        self._address_finder = AddressFinder(settings.public.trusted_proxies)
        self._rate_limits = RateLimits(settings.public)
        self._api = FastAPI(openapi_url=None, redirect_slashes=False)
        self._api.include_router(router)
        register_error_handlers(self._api)
        self._api.exception_handler(RefusedRequestError)(_handle_refusal)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check_origin(Headers(scope=scope))
            address = self._address_finder.find(scope)
            self._rate_limits.by_address.take(address)
        except RefusedRequestError as error:
            await error.response(scope, receive, send)
            return
        headers = MutableHeaders(scope=scope)
        # A beacon cannot declare JSON without a preflight request, for which it has no time.
        if headers.get("content-type", "").partition(";")[0].strip().lower() == "text/plain":
            headers["content-type"] = "application/json"
        scope[BODY_LIMIT_KEY] = MAX_BODY_BYTES
        scope["state"].update(address=address, rate_limits=self._rate_limits)
        await self._api(scope, receive, send)

    def _check_origin(self, headers: Headers) -> None:
        """Raise unless the page is of a listed origin, or of the service's own.

        Anyone can point a name at the service, so its own origin needs a name that it knows.
        """
        origin = headers.get("origin")
        host = headers.get("host", "")
        is_same_origin = origin in (f"http://{host}", f"https://{host}")
        is_own = is_same_origin and self._host_check.is_known(host.encode("latin-1"))
        if origin not in self._origins and not is_own:
            detail = "The public key works only from a page whose origin is named in cors_origins."
            raise RefusedRequestError(403, "origin_not_listed", detail)


async def _handle_refusal(request: Request, error: RefusedRequestError) -> Response:
    return error.response
