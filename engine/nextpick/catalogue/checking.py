"""Checking the config's scenarios against a catalogue."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from nextpick.catalogue.filters import require_attribute
from nextpick.catalogue.stock import Eligibility
from nextpick.errors import InputError
from nextpick.paths import PATHS
from nextpick.rules import Scenario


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
