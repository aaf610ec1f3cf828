"""How a route declares the permission that it needs, and the table built from those declarations.

Every route has one of the two decorators, below the router's own:

    @router.post("/events")
    @requires("events")
    async def add_events(...): ...

    @router.get("/healthz")
    @public
    async def alive(): ...

The decorators only mark the function. The marks are read once, when the application is built.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from fastapi import APIRouter
from fastapi.routing import APIRoute
from starlette.routing import BaseRoute

from nextpick.config.auth import Permission

UNKNOWN_ROUTE = "other"
"""The route's name, in logs and metrics, for a path that no route declares."""

_PERMISSION_ATTRIBUTE = "required_permission"

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


class RouteDeclarationError(Exception):
    """A route declares no permission, or one that conflicts with another route's."""


def requires(permission: Permission) -> Callable[[Endpoint], Endpoint]:
    """Declare that a route needs a key of this permission, or an admin key.

    "recommend" also marks a route as one that gives lists. Its load is then limited by the
    recommendation batcher, and `cors_origins = "*"` opens it even on a service without keys.
    """

    def declare(endpoint: Endpoint) -> Endpoint:
        setattr(endpoint, _PERMISSION_ATTRIBUTE, permission)
        return endpoint

    return declare


def public(endpoint: Endpoint) -> Endpoint:
    """Declare that a route needs no key."""
    setattr(endpoint, _PERMISSION_ATTRIBUTE, None)
    return endpoint


class RouteTable:
    """The permission that each route has declared. Building it fails if a route declares none.

    Requests are checked by their path, before they are routed, so all methods of a path must
    declare the same permission. A route with a path parameter is named by the part before the
    parameter, and covers every path that starts with that part.
    """

    def __init__(self, routers: Iterable[APIRouter]) -> None:
        self.permissions: dict[str, Permission | None] = {UNKNOWN_ROUTE: "admin"}
        """The permission by the route's name. It is None for a public route."""
        self._prefixes: list[str] = []

        for router in routers:
            for route in router.routes:
                path, permission = _read_declaration(route)
                self._add(path, permission)
        self._check_prefixes()

        self.list_routes = frozenset(
            name for name, permission in self.permissions.items() if permission == "recommend"
        )
        """The names of the routes that give lists."""

    def route_name(self, path: str) -> str:
        """Return the name of the route that covers a path, or `UNKNOWN_ROUTE`."""
        if path in self.permissions:
            return path
        for prefix in self._prefixes:
            if path.startswith(prefix):
                return prefix
        return UNKNOWN_ROUTE

    def _add(self, path: str, permission: Permission | None) -> None:
        name, has_parameter, _ = path.partition("{")
        if name in self.permissions and self.permissions[name] != permission:
            raise RouteDeclarationError(f"The routes at {name} declare different permissions.")
        self.permissions[name] = permission
        if has_parameter:
            self._prefixes.append(name)

    def _check_prefixes(self) -> None:
        """Refuse overlaps, where a path could be checked as one route and served by another."""
        for prefix in self._prefixes:
            for name, permission in self.permissions.items():
                if name.startswith(prefix) and permission != self.permissions[prefix]:
                    raise RouteDeclarationError(
                        f"The routes at {prefix} and {name} overlap, "
                        "but declare different permissions."
                    )


def _read_declaration(route: BaseRoute) -> tuple[str, Permission | None]:
    """Return a route's path and the permission that it declares."""
    if not isinstance(route, APIRoute) or not hasattr(route.endpoint, _PERMISSION_ATTRIBUTE):
        raise RouteDeclarationError(
            f"{route!r} declares no permission. Decorate its function with @requires or @public."
        )
    return route.path, getattr(route.endpoint, _PERMISSION_ATTRIBUTE)
