"""A query joined with its scenario, and checked against a view."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nextpick.answering.cursor import MAX_PAGED_ITEMS, NOTHING_SHOWN, decode_cursor
from nextpick.answering.gate import ItemMask
from nextpick.answering.query import BaseQuery, PagedQuery
from nextpick.answering.view import ServingState
from nextpick.catalogue.filters import require_attribute
from nextpick.data.arrays import Ints
from nextpick.errors import ParameterError
from nextpick.measuring.trials import ExperimentArm
from nextpick.paths import FALLBACK_PATH, PATHS
from nextpick.rules import Scenario, SeenMode

DEFAULT_K = 10
NO_SCENARIO = Scenario()

Fallback = str | tuple[str, ...]


@dataclass(slots=True)
class RequestOptions:
    k: int
    seen: SeenMode
    exclude: Sequence[str]
    filter_masks: list[ItemMask]
    fields: Sequence[str]
    explain: bool
    paths: Sequence[str] = ()
    fallbacks: Sequence[Fallback] = (FALLBACK_PATH,)
    scenario: Scenario = NO_SCENARIO
    shown_hashes: Ints = field(default_factory=lambda: NOTHING_SHOWN)
    """Short hashes of the items on earlier pages."""


def build_base_options(
    state: ServingState, query: BaseQuery, k: int, seen: SeenMode
) -> RequestOptions:
    try:
        filters = [state.eligibility.filter_mask(query.filter)] if query.filter else []
    except ValueError as error:
        raise ParameterError("filter", str(error)) from error
    try:
        for name in query.fields:
            require_attribute(state.catalogue.attributes, name)
    except ValueError as error:
        raise ParameterError("fields", str(error)) from error
    return RequestOptions(k, seen, query.exclude, filters, query.fields, query.explain)


def build_options(
    state: ServingState, query: PagedQuery, arm: ExperimentArm | None = None
) -> RequestOptions:
    """The request's parameters beat the scenario's, but its filter and exclusions add to them."""
    scenario = _scenario(state, query.scenario) if arm is None else arm.scenario
    shown = decode_cursor(query.cursor)
    k = min(query.k or scenario.k or DEFAULT_K, MAX_PAGED_ITEMS - len(shown))
    options = build_base_options(
        state, query, k, query.seen or scenario.seen or state.settings.seen
    )
    options.scenario, options.shown_hashes, options.paths = (
        scenario,
        shown,
        query.paths or scenario.paths,
    )
    for name in query.paths:
        if name not in PATHS:
            offered = ", ".join(PATHS)
            raise ParameterError("paths", f"There is no path {name!r}. Choose from {offered}.")
    if scenario is not NO_SCENARIO:
        options.exclude, options.fields = (
            [*query.exclude, *scenario.exclude],
            query.fields or scenario.fields,
        )
        options.filter_masks += (
            [state.eligibility.filter_mask(scenario.filter)] if scenario.filter else []
        )
        options.fallbacks = (*scenario.fallbacks, FALLBACK_PATH)
    if query.paths or (scenario.paths and not scenario.fallbacks):
        options.fallbacks = ()
    return options


def _scenario(state: ServingState, name: str | None) -> Scenario:
    if name is None:
        return NO_SCENARIO
    if name not in state.settings.scenarios:
        known = ", ".join(state.settings.scenarios) or "none"
        raise ParameterError("scenario", f"There is no scenario {name!r}. The config has: {known}.")
    return state.settings.scenarios[name]
