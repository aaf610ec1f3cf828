"""Serves the console's page and files, which hold no data, with their security headers."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

from nextpick.config.settings import ConsoleSettings
from nextpick_service.context import get_runtime
from nextpick_service.http.permissions import public, requires

CONSOLE_ROUTE = "/console"
STATIC_FOLDER = Path(__file__).with_name("static")
STATIC_FILES = StaticFiles(directory=STATIC_FOLDER)
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src {}; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)

router = APIRouter(include_in_schema=False)


def console_page_response(settings: ConsoleSettings, *, locked: bool = False) -> Response:
    """Build the response that holds the console's page. With `locked`, its status is 401.

    A browser sends no key when it navigates, so the refusal is also the page, which asks for one.
    """
    page = (STATIC_FOLDER / "index.html").read_bytes()
    headers = _security_headers(settings)
    if locked:
        headers["WWW-Authenticate"] = "Bearer"
    return HTMLResponse(page, status_code=401 if locked else 200, headers=headers)


@router.get(CONSOLE_ROUTE)
@requires("admin")
def get_page(request: Request) -> Response:
    """Return the console's one page."""
    return console_page_response(get_runtime(request).settings.console)


@router.get(CONSOLE_ROUTE + "/static/{name}")
@public
async def get_file(request: Request, name: str) -> Response:
    """Return one of the console's scripts, style sheets or icons.

    This is a route and not a mount, so that it can declare its permission and add the headers.
    """
    response = await STATIC_FILES.get_response(name, request.scope)
    response.headers.update(_security_headers(get_runtime(request).settings.console))
    return response


def _security_headers(settings: ConsoleSettings) -> dict[str, str]:
    image_sources = ["'self'", *settings.picture_origins]
    if settings.picture and not settings.picture_origins:
        image_sources.append("https:")
    return {
        "Content-Security-Policy": CONTENT_SECURITY_POLICY.format(" ".join(image_sources)),
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }
