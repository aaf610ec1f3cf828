"""The routes that write and read events, items and users."""

from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Body, HTTPException, Request
from fastapi import Query as InQuery
from pydantic import Discriminator, Tag

from nextpick.config.types import BoundedLength
from nextpick.runtime import events, items, users
from nextpick.schemas import records
from nextpick.schemas.records import (
    ItemEdit,
    ItemRecord,
    NewEvent,
    UserEdit,
    UserRecord,
    WriteReceipt,
)
from nextpick_service.context import (
    ItemIdQuery,
    UserIdQuery,
    get_app_context,
    get_runtime,
    reject_query_string,
)
from nextpick_service.http.body import MANY_ENTRIES_TAG, ONE_ENTRY_TAG, JsonRoute
from nextpick_service.http.permissions import requires

Entry = TypeVar("Entry")
OneOrMany = Annotated[
    Annotated[Entry, Tag(ONE_ENTRY_TAG)]
    | Annotated[list[Entry], BoundedLength, Tag(MANY_ENTRIES_TAG)],
    Discriminator(lambda body: MANY_ENTRIES_TAG if isinstance(body, list) else ONE_ENTRY_TAG),
    Body(),
]
"""A request body that is either one entry or a list of entries."""

NOT_FOUND: dict[int | str, dict[str, Any]] = {
    404: {"description": "Nothing is stored under this ID."}
}

router = APIRouter(
    route_class=JsonRoute,
    tags=["Events, items and users"],
    responses={503: {"description": "The store is unavailable. Send the same request again."}},
)


def _entries(request: Request, body: Entry | list[Entry]) -> list[Entry]:
    """Return the body's entries as a list, after checking that the URL has no parameters."""
    reject_query_string(request)
    return body if isinstance(body, list) else [body]


def _record_or_404(record: Entry | None, kind: str) -> Entry:
    if record is None:
        raise HTTPException(404, f"There is no such {kind}.")
    return record


@router.post("/events")
@requires("events")
async def add_events(request: Request, body: OneOrMany[NewEvent]) -> records.EventReceipt:
    """Store one event or a list. The user's next answer takes them into account, on any worker."""
    new_events = _entries(request, body)
    app_context = get_app_context(request)
    batchable = events.add_events(app_context.runtime, new_events)
    return await app_context.event_batcher.submit(batchable, size=len(new_events))


@router.put("/items")
@requires("admin")
def put_items(request: Request, body: OneOrMany[ItemEdit]) -> WriteReceipt:
    """Add items, or replace all that is known of them."""
    return items.edit_items(get_runtime(request), _entries(request, body), replace=True)


@router.patch("/items")
@requires("admin")
def patch_items(request: Request, body: OneOrMany[ItemEdit]) -> WriteReceipt:
    """Change the fields and attributes that are given. Null removes one."""
    return items.edit_items(get_runtime(request), _entries(request, body), replace=False)


@router.get("/items", responses=NOT_FOUND, response_model_exclude_unset=True)
@requires("admin")
def get_item(request: Request, query: Annotated[ItemIdQuery, InQuery()]) -> ItemRecord:
    """Return an item as it stands now."""
    record = items.read_item(get_runtime(request), query.item)
    return _record_or_404(record, kind="item")


@router.delete("/items", status_code=204)
@requires("admin")
def delete_item(request: Request, query: Annotated[ItemIdQuery, InQuery()]) -> None:
    """Take an item out of the catalogue until it is PUT again, whatever later files say."""
    items.delete_item(get_runtime(request), query.item)


@router.put("/users")
@requires("admin")
def put_users(request: Request, body: OneOrMany[UserEdit]) -> WriteReceipt:
    """Replace users' attributes."""
    return users.put_users(get_runtime(request), _entries(request, body))


@router.get("/users", responses=NOT_FOUND)
@requires("admin")
def get_user(request: Request, query: Annotated[UserIdQuery, InQuery()]) -> UserRecord:
    """Return all that is stored about a user, oldest event first."""
    record = users.read_user(get_runtime(request), query.user)
    return _record_or_404(record, kind="user")


@router.delete("/users", status_code=204)
@requires("admin")
def erase_user(request: Request, query: Annotated[UserIdQuery, InQuery()]) -> None:
    """Erase a user from the store, the archive and the impression log, and from all later use."""
    users.erase_user(get_runtime(request), query.user)
    get_app_context(request).recorder.erase_user(query.user)


@router.post("/users/merge")
@requires("admin")
def merge_users(request: Request, body: records.UserMerge) -> records.UserMerge:
    """Move a visitor's history to an account."""
    reject_query_string(request)
    users.merge_users(get_runtime(request), body.visitor, body.into)
    return body
