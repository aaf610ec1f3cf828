"""Warming up a version: opening its files and compiling kernels, so that no request waits."""

from dataclasses import replace

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.catalogue.products import VariantTable
from nextpick.config.experiments import ExperimentArm
from nextpick.config.rules import SEEN_MODES
from nextpick.data.arrays import NO_ROWS
from nextpick.data.events import NO_TIME
from nextpick.kernels.vote_records import VOTE
from nextpick.live_stats.window import VoteColumns, VoteWindow
from nextpick.recall.context import Batch
from nextpick.recall.vectors import VectorPath
from nextpick.recommender.candidates import CandidateGenerator, run_recall_paths
from nextpick.recommender.history import build_user_history
from nextpick.recommender.live_history import LiveHistory
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.schemas.requests import Query
from nextpick.storage.base import Event
from nextpick.util.batching import run_one
from nextpick.util.memory import release_free_memory


def warm_up(state: ServingState) -> None:
    """Run throwaway requests through every step that a real request can take."""
    item = state.catalogue.ids.id(0)
    users = state.version.data.users.ids
    user = users.id(0) if len(users) else None
    recommender = Recommender(state)
    _warm_up_live_history(state, user, item)
    _warm_up_vote_window()
    _warm_up_products()
    for recent in ([], [item]):
        _warm_up_recall_paths(state, user, recent)
        _warm_up_pipelines(state, user, recent)
        for seen in SEEN_MODES:
            query = Query(user=user, recent=recent, exclude=[item], seen=seen)
            run_one(recommender.recommend(query))
    run_one(recommender.recommend(Query()))
    _warm_up_scenarios(state, user)
    # Loading and warming up need far larger temporary arrays than any request does.
    release_free_memory()


def _warm_up_scenarios(state: ServingState, user: str | None) -> None:
    # A built-in source reads the whole log at its first request.
    for key, scenario in state.settings.served_scenarios:
        if scenario.source != "models" or scenario.diversity:
            arm = ExperimentArm(experiment=key, variant="", scenario=scenario, version=None)
            run_one(Recommender(state, arm=arm).recommend(Query(user=user)))


def _warm_up_live_history(state: ServingState, user: str | None, item: str) -> None:
    # A negative value is a dislike or a return, if values mean anything.
    events = [
        Event(user="", id="", item=item, time=NO_TIME, type=event_type, value=-1.0)
        for event_type in (None, *state.meanings.rules.types)
    ]
    build_user_history(state, user, LiveHistory.from_events(state, "", events))


def _warm_up_vote_window() -> None:
    window = VoteWindow(item_count=1)
    votes = VoteColumns.from_records(np.zeros(1, VOTE))
    window.add(votes)
    window.retract(votes)
    window.transfer(user=0, into=None)
    window.people(now=0)


def _warm_up_products() -> None:
    # A live edit can give the catalogue its first product variant at any time.
    table = VariantTable.build(NO_ROWS, np.empty(0, np.int64), NO_ROWS)
    table.allow_representatives(table.ungrouped_bitmap)


def _warm_up_pipelines(state: ServingState, user: str | None, recent: list[str]) -> None:
    # The traffic decides which pipeline a request gets, and it may change at any time.
    version = state.version
    history = build_user_history(state, user, recent=recent)
    generator = CandidateGenerator(state, history.context)
    mask = ItemMask.all_except(len(state.catalogue))
    for seen, live_pipeline in version.live_pipelines.items():
        for pipeline in (live_pipeline, version.pipelines[seen]):
            run_one(generator.recall_and_rank(pipeline, mask, count=1))
    for pipeline in version.similar_pipelines.values():
        run_one(generator.recall_and_rank(pipeline, mask, count=1))


def _warm_up_recall_paths(state: ServingState, user: str | None, recent: list[str]) -> None:
    # A vector index takes memory in each worker, so an unused one waits until a request names it.
    pipelines = [*state.version.pipelines.values(), *state.version.live_pipelines.values()]
    used = {name for pipeline in pipelines for name in pipeline.paths}
    path_names = [
        name
        for name, path in state.version.paths.items()
        if name in used or not isinstance(path, VectorPath)
    ]
    history = build_user_history(state, user, recent=recent)
    all_segments = state.version.segments.bits(state.version.segments.pairs)
    context = replace(history.context, attributes={}, segments=all_segments)
    batch = Batch([context], [ItemMask.all_except(len(state.catalogue))])
    for candidates in run_recall_paths(state, path_names, batch, depth=1).values():
        if candidates.signals is not None:
            candidates.signals(candidates.rows)
