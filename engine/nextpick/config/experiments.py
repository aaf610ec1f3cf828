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

UNIT_INTERVAL_STEPS = 2**53
"""A float holds every integer up to this exactly."""


class ImpressionSettings(ConfigSection):
    """The `[impressions]` section: how served lists are logged and events attributed to them."""

    sample: Share = 1.0
    """The share of users whose lists are logged. A user's lists are all logged, or none is."""
    max_per_day: PositiveInt = 500_000
    retention_days: Days = 2.0
    results_days: Days = 90.0
    window_hours: Annotated[float, Field(gt=0, le=24 * 365)] = 24.0
    max_value: Annotated[float, Field(gt=0, le=1e12)] = 1e9
    conversions: tuple[Id, ...] = ("purchase", "buy", "order")
    """The event types that count as conversions, in addition to those that mean a purchase."""
    explore_share: Share = 0.1
    """At most this share of first pages has a new item on trial. 0 turns exploration off."""

    def is_sampled(self, sampling_hash: int) -> bool:
        """Say whether the lists of the user, or the one list, with this hash are logged."""
        return self.sample == 1 or hash_to_unit_interval(sampling_hash, "sample") < self.sample


class Variant(Scenario):
    """One variant of an experiment: changes to the scenario, and optionally a model version."""

    weight: Annotated[float, Field(ge=1e-3, le=1e6)] = 1.0
    """The variant's share of the users, relative to the weights of the other variants."""
    version: Id | None = None

    def apply_to(self, scenario: Scenario) -> Scenario:
        """Return the scenario with each key that this variant sets replaced."""
        changed_keys = self.model_fields_set & Scenario.model_fields.keys()
        changes = {key: getattr(self, key) for key in changed_keys}
        values = dict(scenario) | changes
        return Scenario(**values)


class Experiment(ConfigSection):
    """An A/B test, which splits the users of some scenarios among its variants."""

    variants: Annotated[dict[Id, Variant], Field(min_length=2, max_length=20)]
    scenarios: tuple[Id, ...] = ()
    """If empty, the experiment covers the requests to /recommend that no other one covers."""
    metric: ExperimentMetric = "click_rate"

    @property
    def control(self) -> str:
        """The variant that the others are compared with: `control`, or else the first."""
        return "control" if "control" in self.variants else next(iter(self.variants))

    @property
    def shares(self) -> dict[str, float]:
        """Each variant's share of the users.

        They are sorted by name, so that reordering the config file reassigns no user.
        """
        total = sum(variant.weight for variant in self.variants.values())
        return {name: self.variants[name].weight / total for name in sorted(self.variants)}


class ExperimentArm(NamedTuple):
    """A variant applied to one scenario: what the requests of its users are served with."""

    experiment: str
    variant: str
    scenario: Scenario
    version: str | None


class Assignment:
    """Assigns users to the variants of one experiment by a hash, so nothing has to be stored."""

    def __init__(self, name: str, experiment: Experiment) -> None:
        self.name = name
        self.experiment = experiment
        shares = experiment.shares
        self._variants = list(shares)
        self._boundaries = list(accumulate(shares.values()))[:-1]
        split = " ".join(f"{variant}={share:.6f}" for variant, share in shares.items())
        self.key = f"{name}:{stable_hash(split) % 2**32:08x}"
        """The key under which results are stored.

        Changing the split reassigns users, so it changes the key and the results start again.
        """

    def assign_variant(self, user_hash: int) -> str:
        """Return the name of the variant for the user with this hash."""
        point = hash_to_unit_interval(user_hash, f"experiment {self.name}")
        return self._variants[bisect_right(self._boundaries, point)]


def hash_to_unit_interval(user_hash: int, purpose: str) -> float:
    """Map a user's hash to a number in [0, 1).

    The number is the same in every process, and independent from one purpose to the next.
    """
    return stable_hash(f"{purpose}:{user_hash}") % UNIT_INTERVAL_STEPS / UNIT_INTERVAL_STEPS


def map_scenarios_to_experiments(
    experiments: Mapping[str, Experiment], scenarios: Scenarios
) -> dict[str | None, str]:
    """Return the name of the experiment on each scenario that has one.

    The key None stands for requests that name no scenario. Raises ValueError if an experiment
    names an unknown scenario, or if two cover the same requests.
    """
    by_scenario: dict[str | None, str] = {}
    for name, experiment in experiments.items():
        for scenario in experiment.scenarios or [None]:
            if scenario is not None and scenario not in scenarios:
                raise ValueError(f"{name}.scenarios: there is no scenario {scenario!r}")
            other = by_scenario.setdefault(scenario, name)
            if other != name:
                raise ValueError(
                    f"{other} and {name} have the same requests; give each its scenarios"
                )
    if None not in by_scenario:
        return by_scenario
    # An experiment that names no scenarios also covers those of the models that the others leave.
    of_models = [name for name, scenario in scenarios.items() if scenario.source == "models"]
    return dict.fromkeys(of_models, by_scenario[None]) | by_scenario


def build_experiment_arms(
    experiments: Mapping[str, Experiment], scenarios: Scenarios
) -> dict[str | None, dict[str, ExperimentArm]]:
    """Build the arms of all experiments, keyed by scenario name and then by variant name."""
    arms = {}
    experiment_names = map_scenarios_to_experiments(experiments, scenarios)
    for scenario_name, experiment_name in experiment_names.items():
        scenario = Scenario() if scenario_name is None else scenarios[scenario_name]
        arms[scenario_name] = {
            name: ExperimentArm(experiment_name, name, variant.apply_to(scenario), variant.version)
            for name, variant in experiments[experiment_name].variants.items()
        }
    return arms
