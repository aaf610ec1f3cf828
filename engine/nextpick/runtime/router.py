"""Sending each query to the version and the rules of its user's experiment variant."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from nextpick.config.experiments import Assignment, ExperimentArm, build_experiment_arms
from nextpick.data.ids import stable_hash
from nextpick.errors import InputError, ParameterError
from nextpick.recommender.exploration import TrialItems
from nextpick.recommender.impression_reader import ImpressionReader
from nextpick.recommender.loaded_user import UserLoader
from nextpick.recommender.page import RoutedRow, answer_page
from nextpick.recommender.recommender import Recommender
from nextpick.runtime.runtime import Runtime
from nextpick.runtime.warmup import warm_up
from nextpick.schemas.page import Page, PageQuery
from nextpick.schemas.requests import ExplainQuery, ListQuery, PagedQuery, Query, SimilarQuery
from nextpick.schemas.responses import Explanation, PathComparison, Recommendation
from nextpick.util.batching import Batchable

log = logging.getLogger("nextpick")


class ExperimentRouter:
    """Answers each query with the recommender of its user's variant, or with the default one.

    A variant may name a version of its own, which gets a `Runtime` of its own. If the main runtime
    is pinned to one version, no experiments run.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        settings = runtime.settings
        experiments = {} if runtime.pinned_version else settings.experiments
        self.assignments = {
            name: Assignment(name, experiment) for name, experiment in experiments.items()
        }
        self.suspended: dict[str, str] = {}
        """Each experiment that cannot run, with the reason. Its users get the usual lists."""
        self.trials: TrialItems | None = None
        """The new items to explore. Only a process that logs its lists has any."""
        self.impression_reader: ImpressionReader | None = None
        """Reads the lists that users were shown. Only a process that logs its lists has one."""
        self._runtimes: dict[str | None, Runtime] = {None: runtime}
        """The runtime of each version that a variant names. None stands for the live version."""
        for assignment in self.assignments.values():
            self._load_versions(assignment)
        self._arms_by_scenario = build_experiment_arms(experiments, settings.named_scenarios)

    def answer(self, query: ListQuery) -> Batchable[Recommendation]:
        """Answer a recommend, similar or rank query. Rank queries take no part in experiments."""
        if isinstance(query, Query):
            return self._recommender_for(query).recommend(query)
        if isinstance(query, SimilarQuery):
            return self._recommender_for(query).similar(query)
        return self.runtime.recommender.rank(query)

    def page(self, query: PageQuery) -> Batchable[Page]:
        """Answer the rows of a page, each with the variant that it would get by itself."""
        loaders: dict[str | None, UserLoader] = {}
        rows = []
        for index, row in enumerate(query.row_queries):
            try:
                arm = self._choose_arm(row)
            except ParameterError as error:
                raise error.within("rows", index) from error
            version = None if arm is None else arm.version
            if version not in loaders:
                loaders[version] = self._runtimes[version].user_loader()
            rows.append(RoutedRow(row, self._recommender_for(row), loaders[version]))
        return answer_page(query, rows)

    def explain(self, query: ExplainQuery) -> Batchable[Explanation]:
        """Answer an explain query with the recommender that would serve its user."""
        return self._recommender_for(query).explain(query)

    def compare_paths(self, query: Query) -> Batchable[PathComparison]:
        """Compare the paths of the version that would serve the query's user."""
        return self._recommender_for(query).compare_paths(query)

    @contextmanager
    def sync_in_background(self) -> Iterator[None]:
        """Warm up every version in use, and keep each of them current during the block."""
        with ExitStack() as stack:
            for runtime in self._runtimes.values():
                warm_up(runtime.state)
                stack.enter_context(runtime.sync_in_background())
            yield

    def _recommender_for(self, query: PagedQuery) -> Recommender:
        arm = self._choose_arm(query)
        runtime = self.runtime if arm is None else self._runtimes[arm.version]
        return runtime.recommender_for(arm, self.trials, self.impression_reader)

    def _choose_arm(self, query: PagedQuery) -> ExperimentArm | None:
        """Return the arm that the query names, or else its user's. None means no experiment."""
        arms = self._available_arms(query)
        if query.variant is not None:
            if query.variant not in arms:
                known = ", ".join(arms) or "none"
                message = f"There is no variant {query.variant!r}. This request has: {known}."
                raise ParameterError("variant", message)
            return arms[query.variant]
        if not arms or query.user is None or query.paths:
            return None
        any_arm = next(iter(arms.values()))  # All of them belong to one experiment.
        assignment = self.assignments[any_arm.experiment]
        variant = assignment.assign_variant(stable_hash(query.user))
        return arms[variant]

    def _available_arms(self, query: PagedQuery) -> dict[str, ExperimentArm]:
        """Return the arms, by variant, of the running experiment that covers the query, if any."""
        arms = self._arms_by_scenario.get(query.scenario)
        if not arms:
            return {}
        any_arm = next(iter(arms.values()))
        assignment = self.assignments[any_arm.experiment]
        # An experiment that names no scenarios covers only recommend queries.
        is_covered = assignment.experiment.scenarios or isinstance(query, Query)
        if is_covered and assignment.name not in self.suspended:
            return arms
        return {}

    def _load_versions(self, assignment: Assignment) -> None:
        """Open the versions that an experiment's variants name, or else suspend the experiment.

        A version that has gone must not keep the service from starting.
        """
        try:
            for variant in assignment.experiment.variants.values():
                if variant.version not in self._runtimes:
                    runtime = Runtime(self.runtime.settings, self.runtime.store, variant.version)
                    self._runtimes[variant.version] = runtime
        except InputError as error:
            self.suspended[assignment.name] = str(error)
            log.error("The experiment %s is suspended: %s", assignment.name, error)
