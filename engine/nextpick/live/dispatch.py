"""Sending each query to the version and the rules of its user's variant."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from nextpick.answering.answers import Explanation, Recommendation
from nextpick.answering.query import ExplainQuery, ListQuery, Paged, Query, SimilarQuery
from nextpick.answering.recommender import Recommender
from nextpick.answering.steps import Steps
from nextpick.data.ids import stable_hash
from nextpick.errors import InputError, ParameterError
from nextpick.live.live import Live
from nextpick.live.warming import warm_up
from nextpick.measuring.trials import Arm, Trial, arms_of

log = logging.getLogger("nextpick")


class Dispatcher:
    def __init__(self, live: Live) -> None:
        self.live, settings = live, live.settings
        experiments = {} if live.pinned else settings.experiments
        self.trials = {name: Trial(name, each) for name, each in experiments.items()}
        self.suspended: dict[str, str] = {}
        """Why each experiment that cannot run cannot. Its users get the usual lists."""
        self._lives: dict[str | None, Live] = {None: live}
        for trial in self.trials.values():
            self._load_versions(trial)
        self._arms = arms_of(experiments, settings.scenarios)

    def answer(self, query: ListQuery) -> Steps[Recommendation]:
        if isinstance(query, Query):
            return self._recommender_for(query).recommend(query)
        if isinstance(query, SimilarQuery):
            return self._recommender_for(query).similar(query)
        return self.live.recommender.rank(query)

    def explain(self, query: ExplainQuery) -> Steps[Explanation]:
        return self._recommender_for(query).explain(query)

    @contextmanager
    def following(self) -> Iterator[None]:
        """Every version that it answers from is warm, and kept current."""
        with ExitStack() as stack:
            for live in self._lives.values():
                warm_up(live.view)
                stack.enter_context(live.following())
            yield

    def _recommender_for(self, query: Paged) -> Recommender:
        arm = self._arm_for(query)
        return self.live.recommender if arm is None else self._lives[arm.version].under(arm)

    def _arm_for(self, query: Paged) -> Arm | None:
        arms = self._arms_for(query)
        if query.variant is not None:
            if query.variant not in arms:
                known = ", ".join(arms) or "none"
                message = f"There is no variant {query.variant!r}. This request has: {known}."
                raise ParameterError("variant", message)
            return arms[query.variant]
        if not arms or query.user is None or query.paths:
            return None
        trial = self.trials[next(iter(arms.values())).experiment]
        return arms[trial.variant_of(stable_hash(query.user))]

    def _arms_for(self, query: Paged) -> dict[str, Arm]:
        if arms := self._arms.get(query.scenario):
            trial = self.trials[next(iter(arms.values())).experiment]
            covered = trial.experiment.scenarios or isinstance(query, Query)
            if covered and trial.name not in self.suspended:
                return arms
        return {}

    def _load_versions(self, trial: Trial) -> None:
        """A version that has gone must not keep the service from starting."""
        try:
            for variant in trial.experiment.variants.values():
                if (version := variant.version) not in self._lives:
                    self._lives[version] = Live(self.live.settings, self.live.store, version)
        except InputError as error:
            self.suspended[trial.name] = str(error)
            log.error("The experiment %s is suspended: %s", trial.name, error)
