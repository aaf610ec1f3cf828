"""The bodies that the public key may send. Any field that is not listed here is refused."""

from typing import Annotated

from pydantic import Field, StringConstraints

from nextpick.config.rules import FilterDocument
from nextpick.config.types import Id, NotBoolean, Number, Relation
from nextpick.schemas.context import EventContext
from nextpick.schemas.page import MAX_PAGE_ROWS
from nextpick.schemas.records import StrictBody
from nextpick.schemas.requests import MAX_BASKET_ITEMS

MAX_BODY_BYTES = 2**16
"""A browser sends no larger beacon."""
MAX_EVENTS = 50
MAX_ROW_ITEMS = 100
MAX_DWELL_SECONDS = 24 * 3600

FewIds = Annotated[list[Id], Field(max_length=MAX_BASKET_ITEMS, fail_fast=True)]
ShortId = Annotated[Id, StringConstraints(max_length=128)]


class CallerBody(StrictBody):
    """A body that says who is calling: a visitor by their ID, or an account by a token."""

    user: Id | None = None
    token: str | None = Field(None, repr=False)


class PublicRow(StrictBody):
    """One list of a page. With `item`, it has the items that go with that item or basket."""

    scenario: Id
    k: Annotated[int, Field(ge=1, le=MAX_ROW_ITEMS), NotBoolean] | None = None
    item: Id | Annotated[FewIds, Field(min_length=1)] | None = None
    relation: Relation | None = None
    filter: FilterDocument | None = None
    exclude: FewIds = Field(default_factory=list)
    fields: FewIds = Field(default_factory=list)


class PublicPage(CallerBody):
    """A request for the lists of one page."""

    context: EventContext = ()
    recent: FewIds = Field(default_factory=list)
    rows: list[PublicRow] = Field(min_length=1, max_length=MAX_PAGE_ROWS, fail_fast=True)


class ShownRows(CallerBody):
    """A report of the rows that the caller has seen."""

    receipts: list[str] = Field(max_length=MAX_PAGE_ROWS, fail_fast=True)


class PublicEvent(StrictBody):
    """One thing that the caller has just done. The service gives it its time."""

    item: Id
    type: ShortId | None = None
    id: ShortId | None = None
    request_id: ShortId | None = None
    value: Number | None = None
    dwell: Annotated[Number, Field(ge=0)] | None = None
    context: EventContext = ()
    receipt: str | None = None
    """The receipt of the row that led to the event. That row then counts as shown."""


class PublicEvents(CallerBody):
    """A batch of the caller's events."""

    events: list[PublicEvent] = Field(max_length=MAX_EVENTS, fail_fast=True)


class PublicMerge(StrictBody):
    """A request to move a visitor's history into the account that a token names."""

    token: str | None = Field(None, repr=False)
    visitor: Id = Field(alias="from")
