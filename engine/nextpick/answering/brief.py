"""A query joined with its scenario, and checked against a view."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nextpick.answering.cursor import FIRST_PAGE, MAX_ITEMS, shown_in
from nextpick.answering.gate import Gate
from nextpick.answering.query import Asking, Paged
from nextpick.answering.view import View
from nextpick.catalogue.filters import attribute_named
from nextpick.data.arrays import Ints
from nextpick.errors import ParameterError
from nextpick.measuring.trials import Arm
from nextpick.paths import FALLBACK, PATHS
from nextpick.rules import Scenario, Seen

DEFAULT_K = 10
NO_SCENARIO = Scenario()

Fallback = str | tuple[str, ...]


@dataclass(slots=True)
class Brief:
    k: int
    seen: Seen
    exclude: Sequence[str]
    filters: list[Gate]
    fields: Sequence[str]
    explain: bool
    paths: Sequence[str] = ()
    fallbacks: Sequence[Fallback] = (FALLBACK,)
    scenario: Scenario = NO_SCENARIO
    shown: Ints = field(default_factory=lambda: FIRST_PAGE)
    """Short hashes of the items on earlier pages."""


def plain_brief(view: View, query: Asking, k: int, seen: Seen) -> Brief:
    try:
        filters = [view.stock.matching(query.filter)] if query.filter else []
    except ValueError as error:
        raise ParameterError("filter", str(error)) from error
    try:
        for name in query.fields:
            attribute_named(view.catalogue.attributes, name)
    except ValueError as error:
        raise ParameterError("fields", str(error)) from error
    return Brief(k, seen, query.exclude, filters, query.fields, query.explain)


def brief_of(view: View, query: Paged, arm: Arm | None = None) -> Brief:
    """The request's parameters beat the scenario's, but its filter and exclusions add to them."""
    scenario = _scenario(view, query.scenario) if arm is None else arm.scenario
    shown = shown_in(query.cursor)
    k = min(query.k or scenario.k or DEFAULT_K, MAX_ITEMS - len(shown))
    brief = plain_brief(view, query, k, query.seen or scenario.seen or view.settings.seen)
    brief.scenario, brief.shown, brief.paths = scenario, shown, query.paths or scenario.paths
    for name in query.paths:
        if name not in PATHS:
            offered = ", ".join(PATHS)
            raise ParameterError("paths", f"There is no path {name!r}. Choose from {offered}.")
    if scenario is not NO_SCENARIO:
        brief.exclude, brief.fields = (
            [*query.exclude, *scenario.exclude],
            query.fields or scenario.fields,
        )
        brief.filters += [view.stock.matching(scenario.filter)] if scenario.filter else []
        brief.fallbacks = (*scenario.fallbacks, FALLBACK)
    if query.paths or (scenario.paths and not scenario.fallbacks):
        brief.fallbacks = ()
    return brief


def _scenario(view: View, name: str | None) -> Scenario:
    if name is None:
        return NO_SCENARIO
    if name not in view.settings.scenarios:
        known = ", ".join(view.settings.scenarios) or "none"
        raise ParameterError("scenario", f"There is no scenario {name!r}. The config has: {known}.")
    return view.settings.scenarios[name]
