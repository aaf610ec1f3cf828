"""The scenarios that exist without any config, and how a config's sections change them."""

from collections.abc import Mapping

from nextpick.config.rules import BUILT_IN_SOURCES, Scenario

BUILT_IN_SCENARIOS: Mapping[str, Scenario] = {
    source: Scenario(source=source) for source in BUILT_IN_SOURCES
}

BEST_SELLER_KEYS = ("rank_by", "period_days", "price")


def apply_built_in_sources(scenarios: Mapping[str, Scenario]) -> dict[str, Scenario]:
    """Give each section with a built-in scenario's name that scenario's source.

    Raises ValueError if a section has a key that its source would not read.
    """
    applied = {}
    for name, scenario in scenarios.items():
        keeps_source = "source" in scenario.model_fields_set or scenario.names_other_sources
        if name in BUILT_IN_SCENARIOS and not keeps_source:
            scenario = scenario.model_copy(update={"source": name})
        for key in BEST_SELLER_KEYS:
            is_changed = getattr(scenario, key) != Scenario.model_fields[key].default
            if is_changed and scenario.source != "best_sellers":
                raise ValueError(f'{name}.{key} needs source = "best_sellers"')
        applied[name] = scenario
    return applied


def replaces_built_in(name: str, scenario: Scenario) -> bool:
    """Say whether a section has taken a built-in scenario's name without naming a `source`.

    It is one that sets `paths`, `quotas`, `new_share` or `fallbacks`. Such a section says for
    itself where its items come from, so it is served by the models.
    """
    return name in BUILT_IN_SCENARIOS and "source" not in scenario.model_fields_set
