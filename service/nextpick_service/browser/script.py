"""Serves `/nextpick.js`, which is the files of `source/` joined inside one function."""

import gzip
from hashlib import sha256
from pathlib import Path

from fastapi import APIRouter, Request, Response

from nextpick_service.http.permissions import public

SOURCE_FOLDER = Path(__file__).with_name("source")
SOURCE_FILES = ("storage.js", "identity.js", "queue.js", "template.js", "row.js", "start.js")
"""They share one scope. Only the last one does anything when it is loaded."""


def _join_source_files() -> bytes:
    source = b"\n".join((SOURCE_FOLDER / name).read_bytes() for name in SOURCE_FILES)
    return b'(() => {\n"use strict";\n\n' + source + b"})();\n"


SCRIPT = _join_source_files()
GZIPPED_SCRIPT = gzip.compress(SCRIPT, mtime=0)
ETAG = f'W/"{sha256(SCRIPT).hexdigest()[:16]}"'
HEADERS = {
    "Cache-Control": "public, max-age=3600",
    "Cross-Origin-Resource-Policy": "cross-origin",
    "ETag": ETAG,
    "Vary": "Accept-Encoding",
    "X-Content-Type-Options": "nosniff",
}

router = APIRouter(tags=["Browser"])


@router.get("/nextpick.js", response_class=Response)
@public
async def get_script(request: Request) -> Response:
    """Return the script that sends a page's events and fills its `<nextpick-row>` elements."""
    if ETAG in request.headers.get("If-None-Match", ""):
        return Response(status_code=304, headers=HEADERS)
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        headers = HEADERS | {"Content-Encoding": "gzip"}
        return Response(GZIPPED_SCRIPT, media_type="text/javascript", headers=headers)
    return Response(SCRIPT, media_type="text/javascript", headers=HEADERS)
