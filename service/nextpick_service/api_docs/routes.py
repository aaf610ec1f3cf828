"""Serves the /docs page, its files and the OpenAPI document, all from the installation.

An admin key is typed into the page, so it may load nothing from elsewhere and call nothing else.
Every address is relative, so that a proxy may put the service under a path prefix.
"""

from importlib.resources import files
from pathlib import Path
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from starlette.staticfiles import StaticFiles

from nextpick.schemas.requests import Query
from nextpick_service.api_docs.examples import EXAMPLE_ITEM, with_examples
from nextpick_service.context import get_app_context, get_runtime
from nextpick_service.http.auth import ApiKeyCheck, find_authorization
from nextpick_service.http.permissions import public

STATIC_FOLDER = Path(__file__).with_name("static")
OWN_FILES = StaticFiles(directory=STATIC_FOLDER)
SWAGGER_UI_FILES = StaticFiles(directory=str(files("fastapi_offline") / "static"))
SWAGGER_UI_NAMES = ("swagger-ui-bundle.js", "swagger-ui.css")
SECURITY_HEADERS = {
    # Swagger UI's style sheet has its icons as data URLs.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)


@router.get("/docs")
@public
async def get_page() -> Response:
    """Return the page that starts Swagger UI."""
    return FileResponse(STATIC_FOLDER / "index.html", headers=SECURITY_HEADERS)


@router.get("/docs/static/{name}")
@public
async def get_file(request: Request, name: str) -> Response:
    """Return one of the page's scripts or style sheets."""
    static_files = SWAGGER_UI_FILES if name in SWAGGER_UI_NAMES else OWN_FILES
    response = await static_files.get_response(name, request.scope)
    response.headers.update(SECURITY_HEADERS)
    return response


@router.get("/openapi.json")
@public
async def get_document(request: Request) -> Response:
    """Return the OpenAPI document, with examples that suit this site."""
    version = get_runtime(request).state.version.name
    document = with_examples(request.app.openapi(), version, await _choose_item(request))
    _summarise_operations(document)
    return JSONResponse(document, headers={"Cache-Control": "no-store"})


def _summarise_operations(document: dict[str, Any]) -> None:
    """Title each operation with its first sentence, in place of its function's name."""
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["summary"] = operation["description"].partition(". ")[0].removesuffix(".")


async def _choose_item(request: Request) -> str:
    """Return the first item of a new visitor's list, but only to a caller who could ask for it."""
    key_check = ApiKeyCheck(get_runtime(request).settings.keys)
    if key_check.find_rejection("admin", find_authorization(request.scope)) is not None:
        return EXAMPLE_ITEM
    query = Query.model_validate({"k": 1, "track": False})
    answer = await get_app_context(request).answer_query(query, request.scope["state"], 1)
    items = orjson.loads(answer)["items"]
    return str(items[0]["id"]) if items else EXAMPLE_ITEM
