"""The redirect from a route's path with a slash at its end to the route itself.

Starlette's own redirect names a scheme and a host. Behind a TLS proxy those would be `http` and an
inner address, and a caller would send its key and its body again in the clear.
"""

from collections.abc import Container

from starlette.responses import RedirectResponse, Response
from starlette.types import Scope


def find_slash_redirect(scope: Scope, route_paths: Container[str]) -> Response | None:
    """Return a redirect if the path is a route's but for its final slash, and otherwise None.

    The address is relative, so it also keeps any prefix under which a proxy has put the service.
    """
    path = scope["path"]
    route_path = path.removesuffix("/")
    if path in route_paths or route_path not in route_paths or route_path.endswith("/"):
        return None
    location = "../" + route_path.rpartition("/")[2]
    if scope["query_string"]:
        location += "?" + scope["query_string"].decode("latin-1")
    return RedirectResponse(location)
