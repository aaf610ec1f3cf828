"""Tuning the pipelines of `/similar`: one for each relation, and one for the default blend.

Each is fitted as the pipeline of `/recommend` is, on held-out orders or visits. The fusion is tuned
where faiss is loaded, and the ranker is added where LightGBM is.
"""

from collections.abc import Iterator
from dataclasses import replace

from nextpick.config.types import SIMILAR_TASKS
from nextpick.data.arrays import Bools
from nextpick.data.events import EventLog
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.ranking.ranker import RECALL_DEPTH
from nextpick.recommender.candidates import run_recall_paths
from nextpick.recommender.state import ServingState
from nextpick.registry.metadata import ModeValidation
from nextpick.registry.version import Version
from nextpick.stages.workspace import Workspace
from nextpick_training.common.budget import Budget
from nextpick_training.ranking.examples import RankerExamples
from nextpick_training.ranking.fusion import (
    FUSION_TIME_SHARE,
    RecalledBatch,
    build_ranker_examples,
    collect_lists,
    summarise_fusion,
)
from nextpick_training.ranking.ranker import choose_ranker
from nextpick_training.ranking.weight_search import tune_fusion
from nextpick_training.sampling.groups import GroupedLog, ItemGroups
from nextpick_training.sampling.similar_cases import (
    SimilarCase,
    build_similar_batches,
    sample_similar_cases,
)

SIMILAR_PATHS = ("together", "compared", "alike", "ibcf", "transitions", "eges")

TASK_SEPARATOR = "+"
"""A folder of examples is named for all the tasks that share it."""

MAX_CASES = 4000
MAX_FUSION_CASES = 1000
MIN_CASES = 500
"""This many cases are run even after the deadline."""


def tune_similar_fusions(
    workspace: Workspace, log: EventLog, is_training: Bools, budget: Budget
) -> dict[str, ModeValidation]:
    """Save a fusion for each task that has enough cases, and return their metadata by name.

    Tasks that the log cannot tell apart are tuned once.
    """
    draft = workspace.draft
    settings = workspace.plan.settings
    state = ServingState.from_version(Version.open(draft.root), settings)
    tasks = _distinct_tasks(GroupedLog(log, state.version.rules))

    metadata = {}
    for index, (groups, names) in enumerate(tasks):
        cases = sample_similar_cases(groups, ~is_training, settings.seed, MAX_CASES)
        if not cases:
            continue
        task_budget = budget.portion(1 / (len(tasks) - index))
        pipeline, summary, examples = _tune_task(state, cases, task_budget, settings.ranker)
        for name in names:
            pipeline.save(draft.similar_pipeline(name))
            metadata[name] = summary
        if examples is not None:
            examples.save(workspace.similar_examples / TASK_SEPARATOR.join(names))
    return metadata


def add_similar_rankers(workspace: Workspace, budget: Budget) -> dict[str, ModeValidation]:
    """Add a ranker to each task's pipeline where one helps, and return all the tasks' metadata."""
    draft = workspace.draft
    metadata = workspace.read_metadata().validation.similar
    folders = sorted(workspace.similar_examples.glob("*"))
    for index, folder in enumerate(folders):
        examples = RankerExamples.load(folder)
        task_budget = budget.portion(1 / (len(folders) - index))
        ranker, summary = choose_ranker(examples, task_budget, workspace.plan.settings.seed)
        for name in folder.name.split(TASK_SEPARATOR):
            if ranker is not None:
                fused = RankingPipeline.load(draft.similar_pipeline(name))
                ranked = replace(fused, ranker=ranker, ranker_paths=examples.paths)
                ranked.save(draft.similar_pipeline(name))
                summary.paths = list(examples.paths)
            metadata[name].ranker = summary
    return metadata


def _distinct_tasks(grouped: GroupedLog) -> list[tuple[ItemGroups, list[str]]]:
    """Return each set of groups to tune on, with the names of the tasks that it stands for."""
    tasks: dict[int, tuple[ItemGroups, list[str]]] = {}
    for name, relation in SIMILAR_TASKS.items():
        groups = grouped.for_relation(relation)
        if groups.has_pairs:
            _, names = tasks.setdefault(id(groups), (groups, []))
            names.append(name)
    return list(tasks.values())


def _tune_task(
    state: ServingState, cases: list[SimilarCase], budget: Budget, wants_examples: bool
) -> tuple[RankingPipeline, ModeValidation, RankerExamples | None]:
    """Return a task's pipeline without a ranker, its metadata, and the examples for its ranker."""
    paths = [name for name in SIMILAR_PATHS if name in state.version.paths]
    tie_breakers = state.version.tie_breakers

    def recall_batches(wanted: list[SimilarCase], limit: Budget) -> Iterator[RecalledBatch]:
        cases_done = 0
        for batch_cases, batch in build_similar_batches(wanted, len(state.catalogue)):
            if cases_done >= MIN_CASES and limit.seconds_left <= 0:
                return
            cases_done += len(batch_cases)
            candidates = run_recall_paths(state, paths, batch, RECALL_DEPTH)
            yield RecalledBatch(batch_cases, batch, candidates)

    recalled = recall_batches(cases[:MAX_FUSION_CASES], budget.portion(FUSION_TIME_SHARE))
    tuning_cases, lists = collect_lists(recalled)
    # No path is optional, since each is the only one that knows some items.
    fusion = tune_fusion(lists, tuning_cases, optional=())
    pipeline = RankingPipeline(fusion, has_explicit_paths=True)

    examples = None
    if wants_examples:
        recalled = recall_batches(cases, budget)
        examples = build_ranker_examples(pipeline, paths, tie_breakers, recalled)
    return pipeline, summarise_fusion(fusion, lists, tuning_cases, tie_breakers), examples
