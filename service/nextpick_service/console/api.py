"""What the pages need beside the public API. It is the admin's, and may change in any release.

A browser logs every 4xx as an error, so finding nothing is an answer like any other here.
"""

import random
from typing import Annotated, Any

from fastapi import APIRouter, Request
from fastapi import Query as InQuery
from pydantic import BaseModel, Field, ValidationError

from nextpick.answering.query import Query
from nextpick.data.attributes import Kind
from nextpick.errors import message_of
from nextpick.inputs import MAX_K, Id
from nextpick.live.bodies import Body, EventRecord, ItemRecord
from nextpick.live.items import read_item
from nextpick.live.users import read_user
from nextpick.measuring.trials import scopes
from nextpick.paths import PATHS
from nextpick_service.console.cards import Card, card_of
from nextpick_service.console.finding import events_by_item, find_items
from nextpick_service.console.weights import Weight, eges_weights
from nextpick_service.front.bodies import JsonRoute
from nextpick_service.front.keys import CONSOLE
from nextpick_service.routes.common import OneItem, OneUser, desk_of, live_of

LATEST_EVENTS, DRAWS = 8, 100

router = APIRouter(prefix=f"{CONSOLE}/api", route_class=JsonRoute, include_in_schema=False)


class Scenario(BaseModel):
    name: str | None
    variants: list[str]


class Site(BaseModel):
    version: str
    items: int
    keyed: bool
    sample: float
    paths: list[str]
    attributes: dict[str, Kind]
    scenarios: list[Scenario]
    """The first, which has no name, is for requests that name none."""
    warnings: list[str]


class SearchQuery(Body):
    q: Annotated[str, Field(max_length=512)] = ""
    k: Annotated[int, Field(ge=1, le=100)] = 20


class CardsQuery(Body):
    items: Annotated[list[Id], Field(max_length=MAX_K)]


class FilterQuery(Body):
    text: Annotated[str, Field(max_length=100_000)]


class History(BaseModel):
    count: int = 0
    latest: list[EventRecord] = []
    attributes: dict[str, Any] = {}


class ItemReport(BaseModel):
    card: Card
    record: ItemRecord
    events: int
    weights: list[Weight]


@router.get("/site")
def get_site(request: Request) -> Site:
    view, suspended = live_of(request).view, desk_of(request).dispatcher.suspended
    settings, attributes = view.settings, view.catalogue.attributes
    variants = {
        scenario: list(settings.experiments[name].variants)
        for scenario, name in scopes(settings.experiments, settings.scenarios).items()
        if name not in suspended
    }
    named = {"title": settings.console.title, "picture": settings.console.picture}
    return Site(
        version=view.version.name,
        items=int(view.catalogue.present.sum()),
        keyed=bool(settings.keys),
        sample=settings.impressions.sample,
        paths=[name for name in reversed(PATHS) if name in view.version.paths],
        attributes={name: each.kind for name, each in attributes.items()},
        scenarios=[
            Scenario(name=name, variants=variants.get(name, []))
            for name in (None, *settings.scenarios)
        ],
        warnings=[
            f"The setting console.{key} names {name!r}, but no item has that attribute."
            for key, name in named.items()
            if name is not None and name not in attributes
        ],
    )


@router.get("/search")
def search(request: Request, query: Annotated[SearchQuery, InQuery()]) -> list[Card]:
    view = live_of(request).view
    return [card_of(view, item) for item in find_items(view, query.q, query.k)]


@router.post("/cards")
def get_cards(request: Request, query: CardsQuery) -> list[Card]:
    view = live_of(request).view
    return [card_of(view, item) for item in query.items]


@router.post("/filter-fault")
def filter_fault(request: Request, query: FilterQuery) -> str | None:
    """What /recommend would refuse this filter for, if anything."""
    try:
        document = Query.model_validate({"filter": query.text}).filter
        live_of(request).view.stock.matching(document or {})
    except ValidationError as error:
        return message_of(error.errors()[0])
    except ValueError as error:
        return str(error)
    return None


@router.get("/random-user")
def random_user(request: Request) -> str | None:
    """One whom the version has learned from, and who has not been erased or merged since."""
    view = live_of(request).view
    data = view.version.data
    rows = random.sample(range(data.events.user_count), min(DRAWS, data.events.user_count))
    return next(filter(view.owners.rows, map(data.users.ids.id, rows)), None)


@router.get("/history")
def get_history(request: Request, query: Annotated[OneUser, InQuery()]) -> History:
    if (user := read_user(live_of(request), query.user)) is None:
        return History()
    latest = user.events[-LATEST_EVENTS:][::-1]
    return History(count=len(user.events), latest=latest, attributes=user.attributes)


@router.get("/item")
def get_item(request: Request, query: Annotated[OneItem, InQuery()]) -> ItemReport | None:
    live, item = live_of(request), query.item
    if (record := read_item(live, item)) is None:
        return None
    view = live.view
    events = events_by_item(view.version.data).take(view.catalogue.ids.row(item), mode="clip")
    card, weights = card_of(view, item), eges_weights(view, item)
    return ItemReport(card=card, record=record, events=int(events), weights=weights)
