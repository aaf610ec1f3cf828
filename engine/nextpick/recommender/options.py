"""Combining a request's query with its scenario, and checking both against the catalogue."""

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
    seen = query.seen or scenario.seen or state.settings.seen
    options = build_base_options(state, query, k, seen)
    options.scenario = scenario
    options.shown_hashes = shown_hashes
    options.paths = query.paths or scenario.paths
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
    # Naming paths turns the fallbacks off, unless it is a scenario that names fallbacks too.
    if query.paths or (scenario.paths and not scenario.fallbacks):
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


def _find_scenario(state: ServingState, name: str | None) -> Scenario:
    if name is None:
        return NO_SCENARIO
    if name not in state.settings.scenarios:
        known = ", ".join(state.settings.scenarios) or "none"
        raise ParameterError("scenario", f"There is no scenario {name!r}. The config has: {known}.")
    return state.settings.scenarios[name]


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
    for key in ("paths", "quotas", "fallbacks"):
        for name in getattr(scenario, key):
            yield key, partial(_check_path, name)


def _check_cap(eligibility: Eligibility, name: str) -> None:
    if require_attribute(eligibility.catalogue.attributes, name).kind == "vector":
        raise ValueError("A vector cannot have a cap.")


def _check_path(name: Fallback) -> None:
    """Refuse the name of an unknown path. A fallback that is a list of items always passes."""
    if isinstance(name, str) and name not in PATHS:
        raise ValueError(_unknown_path_message(name))


def _unknown_path_message(name: str) -> str:
    return f"There is no path {name!r}. Choose from {', '.join(PATHS)}."
