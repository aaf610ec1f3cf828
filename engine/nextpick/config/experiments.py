"""The settings of impressions and experiments, and the assignment of users to variants."""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, PositiveInt

from nextpick.config.rules import ConfigSection, Scenario, Share
from nextpick.config.types import Id
from nextpick.data.ids import stable_hash

ExperimentMetric = Literal["click_rate", "conversion_rate", "clicks_per_user", "value_per_user"]
Days = Annotated[float, Field(gt=0, le=3650)]

Scenarios = Mapping[str, Scenario]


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


class ExperimentArm(NamedTuple):
    """A variant, for the requests of one scenario."""

    experiment: str
    variant: str
    scenario: Scenario
    version: str | None


def hash_to_unit_interval(owner: int, purpose: str) -> float:
    """From 0 up to 1, the same in every process, and unrelated from one purpose to the next."""
    return stable_hash(f"{purpose}:{owner}") % 2**53 / 2**53


class Assignment:
    def __init__(self, name: str, experiment: Experiment) -> None:
        self.name, self.experiment, shares = name, experiment, experiment.shares
        self._variants, self._edges = list(shares), list(accumulate(shares.values()))[:-1]
        split = " ".join(f"{variant}={share:.6f}" for variant, share in shares.items())
        self.key = f"{name}:{stable_hash(split) % 2**32:08x}"
        """Its results are kept under this. Another split moves users, so it starts them anew."""

    def assign_variant(self, owner: int) -> str:
        place = bisect_right(self._edges, hash_to_unit_interval(owner, f"experiment {self.name}"))
        return self._variants[place]


def map_scenarios_to_experiments(
    experiments: Mapping[str, Experiment], scenarios: Scenarios
) -> dict[str | None, str]:
    """The experiment on each scenario that has one. None stands for requests that name none."""
    claims = [(s, name) for name, each in experiments.items() for s in each.scenarios or [None]]
    claimed: dict[str | None, str] = {}
    for scenario, name in claims:
        if scenario is not None and scenario not in scenarios:
            raise ValueError(f"{name}.scenarios: there is no scenario {scenario!r}")
        if (other := claimed.setdefault(scenario, name)) != name:
            raise ValueError(f"{other} and {name} have the same requests; give each its scenarios")
    return dict.fromkeys(scenarios, claimed[None]) | claimed if None in claimed else claimed


def build_experiment_arms(
    experiments: Mapping[str, Experiment], scenarios: Scenarios
) -> dict[str | None, dict[str, ExperimentArm]]:
    """By scenario, then by variant."""
    return {
        scenario: {
            variant: ExperimentArm(name, variant, own.apply_to(base), own.version)
            for variant, own in experiments[name].variants.items()
        }
        for scenario, name in map_scenarios_to_experiments(experiments, scenarios).items()
        for base in [Scenario() if scenario is None else scenarios[scenario]]
    }
