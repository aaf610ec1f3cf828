"""What the pages need beside the public API. It is the admin's, and may change in any release.

A browser logs every 4xx as an error, so finding nothing is an answer like any other here.
"""

import random
from typing import Annotated, Any

from fastapi import APIRouter, Request
from fastapi import Query as InQuery
from pydantic import BaseModel, Field, ValidationError

from nextpick.config.experiments import map_scenarios_to_experiments
from nextpick.config.types import MAX_K, Id
from nextpick.data.attributes import AttributeKind
from nextpick.errors import validation_message
from nextpick.recall.paths import PATHS
from nextpick.runtime.items import read_item
from nextpick.runtime.users import read_user
from nextpick.schemas.records import EventRecord, ItemRecord, StrictBody
from nextpick.schemas.requests import Query
from nextpick_service.console.cards import ItemCard, build_item_card
from nextpick_service.console.search import count_events_by_item, find_items
from nextpick_service.console.weights import AttributeWeight, eges_weights
from nextpick_service.context import ItemIdQuery, UserIdQuery, get_app_context, get_runtime
from nextpick_service.http.auth import CONSOLE_ROUTE
from nextpick_service.http.body import JsonRoute

MAX_LATEST_EVENTS, RANDOM_USER_DRAWS = 8, 100

router = APIRouter(prefix=f"{CONSOLE_ROUTE}/api", route_class=JsonRoute, include_in_schema=False)


class ScenarioSummary(BaseModel):
    name: str | None
    variants: list[str]


class SiteSummary(BaseModel):
    version: str
    items: int
    keyed: bool
    sample: float
    paths: list[str]
    attributes: dict[str, AttributeKind]
    scenarios: list[ScenarioSummary]
    """The first, which has no name, is for requests that name none."""
    warnings: list[str]


class SearchQuery(StrictBody):
    q: Annotated[str, Field(max_length=512)] = ""
    k: Annotated[int, Field(ge=1, le=100)] = 20


class CardsQuery(StrictBody):
    items: Annotated[list[Id], Field(max_length=MAX_K)]


class FilterQuery(StrictBody):
    text: Annotated[str, Field(max_length=100_000)]


class HistorySummary(BaseModel):
    count: int = 0
    latest: list[EventRecord] = []
    attributes: dict[str, Any] = {}


class ItemReport(BaseModel):
    card: ItemCard
    record: ItemRecord
    events: int
    weights: list[AttributeWeight]


@router.get("/site")
def get_site(request: Request) -> SiteSummary:
    state, suspended = (
        get_runtime(request).state,
        get_app_context(request).experiment_router.suspended,
    )
    settings, attributes = state.settings, state.catalogue.attributes
    variants = {
        scenario: list(settings.experiments[name].variants)
        for scenario, name in map_scenarios_to_experiments(
            settings.experiments, settings.scenarios
        ).items()
        if name not in suspended
    }
    named = {"title": settings.console.title, "picture": settings.console.picture}
    return SiteSummary(
        version=state.version.name,
        items=int(state.catalogue.present.sum()),
        keyed=bool(settings.keys),
        sample=settings.impressions.sample,
        paths=[name for name in reversed(PATHS) if name in state.version.paths],
        attributes={name: each.kind for name, each in attributes.items()},
        scenarios=[
            ScenarioSummary(name=name, variants=variants.get(name, []))
            for name in (None, *settings.scenarios)
        ],
        warnings=[
            f"The setting console.{key} names {name!r}, but no item has that attribute."
            for key, name in named.items()
            if name is not None and name not in attributes
        ],
    )


@router.get("/search")
def search(request: Request, query: Annotated[SearchQuery, InQuery()]) -> list[ItemCard]:
    state = get_runtime(request).state
    return [build_item_card(state, item) for item in find_items(state, query.q, query.k)]


@router.post("/cards")
def get_cards(request: Request, query: CardsQuery) -> list[ItemCard]:
    state = get_runtime(request).state
    return [build_item_card(state, item) for item in query.items]


@router.post("/filter-fault")
def filter_fault(request: Request, query: FilterQuery) -> str | None:
    """What /recommend would refuse this filter for, if anything."""
    try:
        document = Query.model_validate({"filter": query.text}).filter
        get_runtime(request).state.eligibility.filter_mask(document or {})
    except ValidationError as error:
        return validation_message(error.errors()[0])
    except ValueError as error:
        return str(error)
    return None


@router.get("/random-user")
def random_user(request: Request) -> str | None:
    """One whom the version has learned from, and who has not been erased or merged since."""
    state = get_runtime(request).state
    data = state.version.data
    rows = random.sample(
        range(data.events.user_count), min(RANDOM_USER_DRAWS, data.events.user_count)
    )
    return next(filter(state.user_rows.rows, map(data.users.ids.id, rows)), None)


@router.get("/history")
def get_history(request: Request, query: Annotated[UserIdQuery, InQuery()]) -> HistorySummary:
    if (user := read_user(get_runtime(request), query.user)) is None:
        return HistorySummary()
    latest = user.events[-MAX_LATEST_EVENTS:][::-1]
    return HistorySummary(count=len(user.events), latest=latest, attributes=user.attributes)


@router.get("/item")
def get_item(request: Request, query: Annotated[ItemIdQuery, InQuery()]) -> ItemReport | None:
    runtime, item = get_runtime(request), query.item
    if (record := read_item(runtime, item)) is None:
        return None
    state = runtime.state
    events = count_events_by_item(state.version.data).take(
        state.catalogue.ids.row(item), mode="clip"
    )
    card, weights = build_item_card(state, item), eges_weights(state, item)
    return ItemReport(card=card, record=record, events=int(events), weights=weights)
