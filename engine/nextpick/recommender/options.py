"""The options of one request: its query joined with its scenario, and checked."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nextpick.catalogue.eligibility import Eligibility
from nextpick.catalogue.filters import require_attribute
from nextpick.catalogue.mask import ItemMask
from nextpick.config.experiments import ExperimentArm
from nextpick.config.rules import Scenario, SeenMode
from nextpick.data.arrays import Ints
from nextpick.errors import InputError, ParameterError
from nextpick.recall.paths import FALLBACK_PATH, PATHS
from nextpick.recommender.cursor import MAX_PAGED_ITEMS, NOTHING_SHOWN, decode_cursor
from nextpick.recommender.state import ServingState
from nextpick.schemas.requests import BaseQuery, PagedQuery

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


def check_scenarios(scenarios: Mapping[str, Scenario], eligibility: Eligibility) -> None:
    for name, scenario in scenarios.items():
        for key, check in _checks(eligibility, scenario):
            try:
                check()
            except ValueError as error:
                raise InputError(
                    f"Bad setting: {name}.{key}: {error} Correct the config or the "
                    "items file, or declare an attribute in [catalogue.attributes]."
                ) from error


def _checks(
    eligibility: Eligibility, scenario: Scenario
) -> Iterator[tuple[str, Callable[[], Any]]]:
    yield "filter", partial(eligibility.filter_mask, scenario.filter)
    for place, boost in enumerate(scenario.boosts):
        yield f"boosts.{place}.filter", partial(eligibility.filter_mask, boost.filter)
    for name in scenario.fields:
        yield "fields", partial(require_attribute, eligibility.catalogue.attributes, name)
    for name in scenario.caps:
        yield f"caps.{name}", partial(_check_cap, eligibility, name)
    for key in ("paths", "quotas", "fallbacks"):
        for name in getattr(scenario, key):
            yield key, partial(_check_path, name)


def _check_cap(eligibility: Eligibility, name: str) -> None:
    if require_attribute(eligibility.catalogue.attributes, name).kind == "vector":
        raise ValueError("A vector cannot have a cap.")


def _check_path(name: str | tuple[str, ...]) -> None:
    if isinstance(name, str) and name not in PATHS:
        raise ValueError(f"There is no path {name!r}. Choose from {', '.join(PATHS)}.")
