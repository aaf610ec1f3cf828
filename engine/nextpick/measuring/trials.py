"""Which requests an experiment has, and which variant each user gets."""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

from nextpick.data.ids import stable_hash
from nextpick.measuring.settings import Experiment
from nextpick.rules import Scenario

Scenarios = Mapping[str, Scenario]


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
