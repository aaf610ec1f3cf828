"""The page and its files, which hold no data, and the policy that they run under."""

from functools import cache
from hashlib import sha256
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from nextpick.config.settings import ConsoleSettings
from nextpick_service.context import get_runtime
from nextpick_service.http.auth import CONSOLE_ROUTE, CONSOLE_STATIC_PREFIX

STATIC_FOLDER = Path(__file__).with_name("static")
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src {}; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)

router = APIRouter(include_in_schema=False)


def console_page_response(settings: ConsoleSettings, *, locked: bool = False) -> Response:
    """A browser sends no key when it navigates, so the refusal is the page too, which asks."""
    headers = _headers(settings) | ({"WWW-Authenticate": "Bearer"} if locked else {})
    return HTMLResponse(
        (STATIC_FOLDER / "index.html").read_bytes(), 401 if locked else 200, headers
    )


@router.get(CONSOLE_ROUTE)
def get_page(request: Request) -> Response:
    return console_page_response(get_runtime(request).settings.console)


@router.get(f"{CONSOLE_ROUTE}/")
async def drop_slash() -> Response:
    """Every address in the console is relative, so that a proxy may put it under a prefix."""
    return RedirectResponse(f"..{CONSOLE_ROUTE}")


@router.get(CONSOLE_STATIC_PREFIX + "{name}")
def get_file(request: Request, name: str) -> Response:
    if (body := _files().get(name)) is None:
        raise HTTPException(404, "The console has no such file.")
    headers = _headers(get_runtime(request).settings.console)
    headers["ETag"] = f'"{sha256(body).hexdigest()[:16]}"'
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type=MEDIA_TYPES[Path(name).suffix])


@cache
def _files() -> dict[str, bytes]:
    return {
        path.name: path.read_bytes()
        for path in STATIC_FOLDER.iterdir()
        if path.suffix in MEDIA_TYPES
    }


def _headers(settings: ConsoleSettings) -> dict[str, str]:
    pictures = settings.picture_origins or (("https:",) if settings.picture else ())
    return {
        "Content-Security-Policy": CONTENT_SECURITY_POLICY.format(" ".join(("'self'", *pictures))),
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }
