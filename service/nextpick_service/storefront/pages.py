"""Serves the storefront's pages, if `nextpick demo` started the service."""

from html import escape
from pathlib import Path
from string import Template

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from nextpick.data.events import now_micros
from nextpick_service.console.cards import build_item_cards
from nextpick_service.context import get_runtime
from nextpick_service.http.permissions import public

STATIC_FOLDER = Path(__file__).with_name("static")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


async def _require_demo(request: Request) -> None:
    if get_runtime(request).settings.storefront_key is None:
        raise HTTPException(404, "Only `nextpick demo` serves the storefront.")


router = APIRouter(include_in_schema=False, dependencies=[Depends(_require_demo)])


@router.get("/storefront")
@public
async def add_slash() -> Response:
    """Redirect to the home page. The address is relative, so that it works under a prefix."""
    return RedirectResponse("storefront/")


@router.get("/storefront/")
@public
async def get_home_page(request: Request) -> Response:
    """Return the home page."""
    return _render(request, "home.html", title="Films", item="")


@router.get("/storefront/item")
@public
async def get_item_page(request: Request, id: str = "") -> Response:
    """Return the page of one film."""
    [card] = build_item_cards(get_runtime(request).state, [id], now_micros())
    if card.states:
        raise HTTPException(404, "There is no such film.")
    details = " · ".join(card.details)
    return _render(request, "item.html", title=card.title, item=card.id, details=details)


@router.get("/storefront/style.css")
@public
async def get_style_sheet() -> Response:
    """Return the style sheet of both pages."""
    style = (STATIC_FOLDER / "style.css").read_bytes()
    return Response(style, media_type="text/css", headers=HEADERS)


def _render(request: Request, name: str, **texts: str) -> Response:
    """Fill a page's `$names` with escaped text, and put the page in the common layout."""
    texts["key"] = get_runtime(request).settings.storefront_key or ""
    markup = {placeholder: escape(text) for placeholder, text in texts.items()}
    markup["poster"] = _read_static("poster.html")
    markup["main"] = Template(_read_static(name)).substitute(markup)
    page = Template(_read_static("layout.html")).substitute(markup)
    return HTMLResponse(page, headers=HEADERS)


def _read_static(name: str) -> str:
    return (STATIC_FOLDER / name).read_text(encoding="utf-8")
