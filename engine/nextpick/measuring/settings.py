"""The sections of the config for impressions and experiments."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from nextpick.inputs import Id
from nextpick.rules import ConfigSection, Scenario, Share

ExperimentMetric = Literal["click_rate", "conversion_rate", "clicks_per_user", "value_per_user"]
Days = Annotated[float, Field(gt=0, le=3650)]


class ImpressionSettings(ConfigSection):
    sample: Share = 1.0
    """Of the users, so that each is followed whole or not at all."""
    max_per_day: PositiveInt = 500_000
    retention_days: Days = 2.0
    results_days: Days = 90.0
    window_hours: Annotated[float, Field(gt=0, le=24 * 365)] = 24.0
    max_value: Annotated[float, Field(gt=0, le=1e12)] = 1e9
    conversions: tuple[Id, ...] = ("purchase", "buy", "order")
    """Types of event, beside those that mean a purchase."""


class Variant(Scenario):
    """A scenario's key that it gives replaces the scenario's own."""

    weight: Annotated[float, Field(ge=1e-3, le=1e6)] = 1.0
    version: Id | None = None

    def apply_to(self, scenario: Scenario) -> Scenario:
        changed = self.model_fields_set & Scenario.model_fields.keys()
        return Scenario(**dict(scenario) | {key: getattr(self, key) for key in changed})


class Experiment(ConfigSection):
    variants: Annotated[dict[Id, Variant], Field(min_length=2, max_length=20)]
    scenarios: tuple[Id, ...] = ()
    """With none, it has the requests to /recommend that no other experiment has."""
    metric: ExperimentMetric = "click_rate"

    @property
    def control(self) -> str:
        return "control" if "control" in self.variants else next(iter(self.variants))

    @property
    def shares(self) -> dict[str, float]:
        """By name, so that the order in the file moves nobody."""
        total = sum(each.weight for each in self.variants.values())
        return {name: self.variants[name].weight / total for name in sorted(self.variants)}
