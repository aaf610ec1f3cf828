"""Sending each query to the version and the rules of its user's variant."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from nextpick.config.experiments import Assignment, ExperimentArm, build_experiment_arms
from nextpick.data.ids import stable_hash
from nextpick.errors import InputError, ParameterError
from nextpick.recommender.recommender import Recommender
from nextpick.runtime.runtime import Runtime
from nextpick.runtime.warmup import warm_up
from nextpick.schemas.requests import ExplainQuery, ListQuery, PagedQuery, Query, SimilarQuery
from nextpick.schemas.responses import Explanation, Recommendation
from nextpick.util.batching import Batchable

log = logging.getLogger("nextpick")


class ExperimentRouter:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, settings = runtime, runtime.settings
        experiments = {} if runtime.pinned_version else settings.experiments
        self.assignments = {name: Assignment(name, each) for name, each in experiments.items()}
        self.suspended: dict[str, str] = {}
        """Why each experiment that cannot run cannot. Its users get the usual lists."""
        self._lives: dict[str | None, Runtime] = {None: runtime}
        for trial in self.assignments.values():
            self._load_versions(trial)
        self._arms = build_experiment_arms(experiments, settings.scenarios)

    def answer(self, query: ListQuery) -> Batchable[Recommendation]:
        if isinstance(query, Query):
            return self._recommender_for(query).recommend(query)
        if isinstance(query, SimilarQuery):
            return self._recommender_for(query).similar(query)
        return self.runtime.recommender.rank(query)

    def explain(self, query: ExplainQuery) -> Batchable[Explanation]:
        return self._recommender_for(query).explain(query)

    @contextmanager
    def sync_in_background(self) -> Iterator[None]:
        """Every version that it answers from is warm, and kept current."""
        with ExitStack() as stack:
            for runtime in self._lives.values():
                warm_up(runtime.state)
                stack.enter_context(runtime.sync_in_background())
            yield

    def _recommender_for(self, query: PagedQuery) -> Recommender:
        arm = self._arm_for(query)
        return (
            self.runtime.recommender
            if arm is None
            else self._lives[arm.version].recommender_for(arm)
        )

    def _arm_for(self, query: PagedQuery) -> ExperimentArm | None:
        arms = self._arms_for(query)
        if query.variant is not None:
            if query.variant not in arms:
                known = ", ".join(arms) or "none"
                message = f"There is no variant {query.variant!r}. This request has: {known}."
                raise ParameterError("variant", message)
            return arms[query.variant]
        if not arms or query.user is None or query.paths:
            return None
        trial = self.assignments[next(iter(arms.values())).experiment]
        return arms[trial.assign_variant(stable_hash(query.user))]

    def _arms_for(self, query: PagedQuery) -> dict[str, ExperimentArm]:
        if arms := self._arms.get(query.scenario):
            trial = self.assignments[next(iter(arms.values())).experiment]
            covered = trial.experiment.scenarios or isinstance(query, Query)
            if covered and trial.name not in self.suspended:
                return arms
        return {}

    def _load_versions(self, trial: Assignment) -> None:
        """A version that has gone must not keep the service from starting."""
        try:
            for variant in trial.experiment.variants.values():
                if (version := variant.version) not in self._lives:
                    self._lives[version] = Runtime(
                        self.runtime.settings, self.runtime.store, version
                    )
        except InputError as error:
            self.suspended[trial.name] = str(error)
            log.error("The experiment %s is suspended: %s", trial.name, error)
