"""The private routes of the console's pages. They need an admin key, and may change in any release.

A browser logs every 4xx as an error, so these routes answer 200 even when they find nothing.
"""

import random
from collections.abc import Container
from typing import Annotated, Any

from fastapi import APIRouter, Request
from fastapi import Query as InQuery
from pydantic import BaseModel, Field, ValidationError

from nextpick.config.experiments import map_scenarios_to_experiments
from nextpick.config.settings import Settings
from nextpick.config.types import MAX_K, Id
from nextpick.data.attributes import AttributeKind
from nextpick.errors import validation_message
from nextpick.recall.paths import NON_PERSONAL_PATHS, PATHS
from nextpick.runtime.items import read_item
from nextpick.runtime.users import read_user
from nextpick.schemas.records import EventRecord, ItemRecord, StrictBody
from nextpick.schemas.requests import Query
from nextpick.schemas.responses import PathComparison
from nextpick_service.console.cards import ItemCard, build_item_cards
from nextpick_service.console.search import count_events_by_item, find_items
from nextpick_service.console.static_files import CONSOLE_ROUTE
from nextpick_service.console.weights import AttributeWeight, eges_weights
from nextpick_service.context import ItemIdQuery, UserIdQuery, get_app_context, get_runtime
from nextpick_service.http.body import JsonRoute
from nextpick_service.http.permissions import requires

MAX_LATEST_EVENTS = 8
RANDOM_USER_DRAWS = 100

router = APIRouter(prefix=f"{CONSOLE_ROUTE}/api", route_class=JsonRoute, include_in_schema=False)


class ScenarioSummary(BaseModel):
    """A scenario, and the variants of the experiment that runs on it."""

    name: str | None
    variants: list[str]


class SiteSummary(BaseModel):
    """What every page needs to know about the served version and the settings."""

    version: str
    items: int
    keyed: bool
    """Whether the service has API keys."""
    sample: float
    """The setting `impressions.sample`."""
    paths: list[str]
    neighbour_paths: list[str]
    """Those of `paths` that can find an item's neighbours."""
    non_personal_paths: list[str]
    """The paths and sources whose items do not depend on the user's history."""
    path_descriptions: dict[str, str]
    attributes: dict[str, AttributeKind]
    scenarios: list[ScenarioSummary]
    """The first, which has no name, is for requests that name none."""
    warnings: list[str]


class SearchQuery(StrictBody):
    """A search for the text `q`, which returns up to `k` items."""

    q: Annotated[str, Field(max_length=512)] = ""
    k: Annotated[int, Field(ge=1, le=MAX_K)] = 20
    deleted: bool = False
    """Whether deleted items are found too."""


class SearchResult(BaseModel):
    """The best matches of a search, and whether there may be others."""

    cards: list[ItemCard]
    has_more: bool


class CardsQuery(StrictBody):
    """The items whose cards are wanted."""

    items: Annotated[list[Id], Field(max_length=MAX_K)]


class FilterQuery(StrictBody):
    """A filter as the user has typed it."""

    text: Annotated[str, Field(max_length=100_000)]


class HistorySummary(BaseModel):
    """A user's attributes, number of events and latest events, newest first."""

    count: int = 0
    latest: list[EventRecord] = []
    attributes: dict[str, Any] = {}


class ItemReport(BaseModel):
    """All that the items page shows about one item."""

    card: ItemCard
    record: ItemRecord | None = None
    """It is None if the item is deleted or unknown."""
    events: int = 0
    weights: list[AttributeWeight] = []


@router.get("/site")
@requires("admin")
def get_site(request: Request) -> SiteSummary:
    """Describe the served version, the catalogue's attributes and the scenarios."""
    app_context = get_app_context(request)
    state = app_context.runtime.state
    settings = state.settings
    attributes = state.catalogue.attributes
    paths = [name for name in reversed(PATHS) if name in state.version.paths]
    return SiteSummary(
        version=state.version.name,
        items=int(state.catalogue.present.sum()),
        keyed=bool(settings.keys),
        sample=settings.impressions.sample,
        paths=paths,
        neighbour_paths=[name for name in paths if PATHS[name].has_item_neighbours],
        non_personal_paths=sorted(NON_PERSONAL_PATHS),
        path_descriptions={name: path.description for name, path in PATHS.items()},
        attributes={name: attribute.kind for name, attribute in attributes.items()},
        scenarios=_summarise_scenarios(settings, app_context.experiment_router.suspended),
        warnings=_missing_attribute_warnings(settings, attributes),
    )


@router.get("/search")
@requires("admin")
def search(request: Request, query: Annotated[SearchQuery, InQuery()]) -> SearchResult:
    """Find items by ID or by title."""
    runtime = get_runtime(request)
    state = runtime.state
    found = find_items(state, query.q, query.k, with_deleted=query.deleted)
    cards = build_item_cards(state, found.items, runtime.clock())
    return SearchResult(cards=cards, has_more=found.has_more)


@router.post("/cards")
@requires("admin")
def get_cards(request: Request, query: CardsQuery) -> list[ItemCard]:
    """Return a card for each item, whether or not the catalogue has it."""
    runtime = get_runtime(request)
    return build_item_cards(runtime.state, query.items, runtime.clock())


@router.get("/paths")
@requires("admin")
async def compare_paths(request: Request, query: Annotated[Query, InQuery()]) -> PathComparison:
    """Return the list that /recommend would give, and each path's own. Nothing is logged."""
    app_context = get_app_context(request)
    batchable = app_context.experiment_router.compare_paths(query)
    comparison = await app_context.recommendation_batcher.submit(batchable)
    found = comparison.items_by_path
    comparison.items_by_path = {name: found[name] for name in reversed(PATHS) if name in found}
    return comparison


@router.post("/filter-fault")
@requires("admin")
def check_filter(request: Request, query: FilterQuery) -> str | None:
    """Return the message with which /recommend would refuse this filter, or None if it is valid."""
    try:
        document = Query.model_validate({"filter": query.text}).filter
        get_runtime(request).state.eligibility.filter_mask(document or {})
    except ValidationError as error:
        return validation_message(error.errors()[0])
    except ValueError as error:
        return str(error)
    return None


@router.get("/random-user")
@requires("admin")
def random_user(request: Request) -> str | None:
    """Pick a user whom the version was trained on, and who has not been erased or merged since."""
    state = get_runtime(request).state
    data = state.version.data
    user_count = data.events.user_count
    for row in random.sample(range(user_count), min(RANDOM_USER_DRAWS, user_count)):
        user = data.users.ids.id(row)
        if state.user_rows.rows(user):
            return user
    return None


@router.get("/history")
@requires("admin")
def get_history(request: Request, query: Annotated[UserIdQuery, InQuery()]) -> HistorySummary:
    """Summarise a user's history, which is empty for an unknown user."""
    user = read_user(get_runtime(request), query.user)
    if user is None:
        return HistorySummary()
    latest = user.events[-MAX_LATEST_EVENTS:]
    latest.reverse()
    return HistorySummary(count=len(user.events), latest=latest, attributes=user.attributes)


@router.get("/item")
@requires("admin")
def get_item(request: Request, query: Annotated[ItemIdQuery, InQuery()]) -> ItemReport:
    """Describe an item. One that the catalogue lacks has only a card, which says why."""
    runtime = get_runtime(request)
    record = read_item(runtime, query.item)
    state = runtime.state
    (card,) = build_item_cards(state, [query.item], runtime.clock())
    if record is None:
        return ItemReport(card=card)
    row = state.catalogue.ids.row(query.item)
    event_count = count_events_by_item(state.version.data).take(row, mode="clip")
    return ItemReport(
        card=card,
        record=record,
        events=int(event_count),
        weights=eges_weights(state, query.item),
    )


def _summarise_scenarios(settings: Settings, suspended: Container[str]) -> list[ScenarioSummary]:
    experiment_names = map_scenarios_to_experiments(settings.experiments, settings.named_scenarios)
    variants = {
        scenario: list(settings.experiments[experiment].variants)
        for scenario, experiment in experiment_names.items()
        if experiment not in suspended
    }
    return [
        ScenarioSummary(name=scenario, variants=variants.get(scenario, []))
        for scenario in (None, *settings.named_scenarios)
    ]


def _missing_attribute_warnings(settings: Settings, attributes: Container[str]) -> list[str]:
    configured = {"title": settings.console.title, "picture": settings.console.picture}
    return [
        f"The setting console.{setting} names {attribute!r}, but no item has that attribute."
        for setting, attribute in configured.items()
        if attribute is not None and attribute not in attributes
    ]
