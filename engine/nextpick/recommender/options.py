"""Combining a request's query with its scenario, and checking both against the catalogue."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nextpick.catalogue.eligibility import Eligibility
from nextpick.catalogue.filters import require_attribute
from nextpick.catalogue.mask import ItemMask
from nextpick.config.built_in_scenarios import BUILT_IN_SCENARIOS, replaces_built_in
from nextpick.config.experiments import ExperimentArm
from nextpick.config.rules import Scenario, SeenMode, Source
from nextpick.data.arrays import Ints
from nextpick.data.ids import stable_hash
from nextpick.errors import InputError, ParameterError
from nextpick.recall.paths import FALLBACK_PATH, PATHS
from nextpick.recommender.cursor import MAX_PAGED_ITEMS, NOTHING_SHOWN, decode_cursor
from nextpick.recommender.state import ServingState
from nextpick.schemas.requests import BaseQuery, PagedQuery, Query, SimilarQuery

DEFAULT_K = 10
NO_SCENARIO = Scenario()
REPEAT_PATHS = frozenset(name for name, path in PATHS.items() if path.finds_only_seen_items)
PADDED_SOURCES: tuple[Source, ...] = ("models", "trending")
"""The sources whose short lists are filled up with popular items. The others are strict."""

log = logging.getLogger("nextpick")

Fallback = str | tuple[str, ...]
"""The name of a recall path, or a fixed list of item IDs."""


@dataclass(slots=True)
class RequestOptions:
    """What one request asks for, after the scenario's and the site's defaults are applied."""

    k: int
    seen: SeenMode
    exclude: Sequence[str]
    filter_masks: list[ItemMask]
    fields: Sequence[str]
    explain: bool
    max_age_days: float | None = None
    paths: Sequence[str] = ()
    """The only recall paths to use. If empty, the version's tuned pipeline chooses."""
    fallbacks: Sequence[Fallback] = (FALLBACK_PATH,)
    scenario: Scenario = NO_SCENARIO
    shown_hashes: Ints = field(default_factory=lambda: NOTHING_SHOWN)
    """The short hashes of the items on earlier pages, from the cursor."""
    source: Source = "models"
    """The scenario's source, unless the request names paths."""
    recent: Sequence[str] = ()
    user_hash: int | None = None
    scenario_name: str = ""
    """With `user_hash`, it finds the earlier impressions of a list that rotates."""

    @property
    def asks_for_repeats(self) -> bool:
        """Whether it names only paths that find nothing but the user's own items."""
        return bool(self.paths) and REPEAT_PATHS.issuperset(self.paths)


def build_options(
    state: ServingState, query: PagedQuery, arm: ExperimentArm | None = None
) -> RequestOptions:
    """Combine a query with its scenario, or with the scenario of its experiment arm.

    The query's parameters override the scenario's, except that the filters, the exclusions and the
    age limits of both apply.
    """
    scenario = _find_scenario(state, query.scenario) if arm is None else arm.scenario
    shown_hashes = decode_cursor(query.cursor)
    requested_k = query.k or scenario.k or DEFAULT_K
    k = min(requested_k, MAX_PAGED_ITEMS - len(shown_hashes))
    options = build_base_options(state, query, k, state.settings.seen)
    options.scenario = scenario
    options.shown_hashes = shown_hashes
    options.paths = query.paths or scenario.paths
    options.source = "models" if options.paths else scenario.source
    if options.source != "models" or options.asks_for_repeats:
        options.seen = "allow"
    options.seen = query.seen or scenario.seen or options.seen
    options.recent = query.recent if isinstance(query, Query) else ()
    if scenario.rotate_after and query.user is not None:
        options.user_hash = stable_hash(query.user)
        route = SimilarQuery.route if isinstance(query, SimilarQuery) else Query.route
        options.scenario_name = query.scenario or route
    for name in query.paths:
        if name not in PATHS:
            raise ParameterError("paths", _unknown_path_message(name))
    if scenario is not NO_SCENARIO:
        options.exclude = [*query.exclude, *scenario.exclude]
        options.fields = query.fields or scenario.fields
        if scenario.filter:
            options.filter_masks.append(state.eligibility.filter_mask(scenario.filter))
        age_limits = filter(None, (query.max_age_days, scenario.max_age_days))
        options.max_age_days = min(age_limits, default=None)
        options.fallbacks = (*scenario.fallbacks, FALLBACK_PATH)
    # Paths or a strict source turn the fallbacks off, unless the scenario names fallbacks too.
    is_strict = bool(scenario.paths) or scenario.source not in PADDED_SOURCES
    if query.paths or (is_strict and not scenario.fallbacks):
        options.fallbacks = ()
    return options


def build_base_options(
    state: ServingState, query: BaseQuery, k: int, seen: SeenMode
) -> RequestOptions:
    """Check the parameters that every kind of query has, and build options with no scenario."""
    try:
        filter_masks = [state.eligibility.filter_mask(query.filter)] if query.filter else []
    except ValueError as error:
        raise ParameterError("filter", str(error)) from error
    try:
        for name in query.fields:
            require_attribute(state.catalogue.attributes, name)
    except ValueError as error:
        raise ParameterError("fields", str(error)) from error
    return RequestOptions(
        k, seen, query.exclude, filter_masks, query.fields, query.explain, query.max_age_days
    )


def check_scenarios(scenarios: Mapping[str, Scenario], eligibility: Eligibility) -> None:
    """Raise InputError if a scenario names a path or uses an attribute in a way that cannot work.

    `scenarios` is keyed by dotted config keys, which the error names.
    """
    for name, scenario in scenarios.items():
        for key, check in _scenario_checks(eligibility, scenario):
            try:
                check()
            except ValueError as error:
                raise InputError(
                    f"Bad setting: {name}.{key}: {error} Correct the config or the "
                    "items file, or declare an attribute in [catalogue.attributes]."
                ) from error


def check_sources(state: ServingState) -> None:
    """Raise InputError if a scenario ranks by a revenue that the site's events do not give.

    It also warns of a section that replaces a built-in scenario, which may not be meant.
    """
    has_amounts = state.meanings.rules.value == "amount"
    for key, scenario in state.settings.served_scenarios:
        needs_revenue = scenario.source == "best_sellers" and scenario.rank_by == "revenue"
        if needs_revenue and scenario.price is None and not has_amounts:
            raise InputError(
                f"Bad setting: {key}.rank_by: Revenue needs prices or amounts. Set price to the "
                'attribute that has each item\'s price, or set value = "amount" in [events].'
            )
    for name, scenario in state.settings.scenarios.items():
        if replaces_built_in(name, scenario):
            log.warning(
                "The section scenarios.%s sets paths, quotas, new_share or fallbacks, so it "
                'replaces the built-in scenario. Confirm that with source = "models", or keep '
                'the built-in row with source = "%s".',
                name,
                name,
            )


def _find_scenario(state: ServingState, name: str | None) -> Scenario:
    if name is None:
        return NO_SCENARIO
    scenario = state.settings.scenarios.get(name) or BUILT_IN_SCENARIOS.get(name)
    if scenario is None:
        known = ", ".join(state.settings.named_scenarios)
        raise ParameterError("scenario", f"There is no scenario {name!r}. Choose from {known}.")
    return scenario


def _scenario_checks(
    eligibility: Eligibility, scenario: Scenario
) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yield keys of a scenario, each with a function that raises ValueError if it is wrong."""
    yield "filter", partial(eligibility.filter_mask, scenario.filter)
    for index, boost in enumerate(scenario.boosts):
        yield f"boosts.{index}.filter", partial(eligibility.filter_mask, boost.filter)
    for name in scenario.fields:
        yield "fields", partial(require_attribute, eligibility.catalogue.attributes, name)
    for name in scenario.caps:
        yield f"caps.{name}", partial(_check_cap, eligibility, name)
    if scenario.diversity_by is not None:
        attributes = eligibility.catalogue.attributes
        yield "diversity_by", partial(require_attribute, attributes, scenario.diversity_by)
    if scenario.price is not None:
        yield "price", partial(_check_price, eligibility, scenario.price)
    for key in ("paths", "quotas", "fallbacks"):
        for name in getattr(scenario, key):
            yield key, partial(_check_path, name)


def _check_cap(eligibility: Eligibility, name: str) -> None:
    if require_attribute(eligibility.catalogue.attributes, name).kind == "vector":
        raise ValueError("A vector cannot have a cap.")


def _check_price(eligibility: Eligibility, name: str) -> None:
    if require_attribute(eligibility.catalogue.attributes, name).kind != "number":
        raise ValueError("A price must be a number.")


def _check_path(name: Fallback) -> None:
    """Refuse the name of an unknown path. A fallback that is a list of items always passes."""
    if isinstance(name, str) and name not in PATHS:
        raise ValueError(_unknown_path_message(name))


def _unknown_path_message(name: str) -> str:
    return f"There is no path {name!r}. Choose from {', '.join(PATHS)}."
