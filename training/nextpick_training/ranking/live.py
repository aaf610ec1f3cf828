"""Tuning a draft's live pipeline, which serves while live events are coming in.

The held-out events are replayed in order of time. Each case sees the votes as they stood just
before it, and models that have learned nothing since the cut, as a request does between trainings.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nextpick.config.rules import SeenMode
from nextpick.data.arrays import Array
from nextpick.data.events import DAY, HOUR, EventLog
from nextpick.data.time_span import data_end, data_start
from nextpick.kernels.vote_window import HALF_LIVES
from nextpick.ranking.pipeline import RankingPipeline, declared_fusion
from nextpick.ranking.ranker import RECALL_DEPTH
from nextpick.recall.context import Batch
from nextpick.recall.paths import FALLBACK_PATH
from nextpick.recommender.candidates import run_recall_paths
from nextpick.recommender.state import ServingState
from nextpick.registry.metadata import ModeValidation
from nextpick.registry.version import Version
from nextpick.stages.workspace import Workspace
from nextpick_training.common.budget import Budget
from nextpick_training.common.splits import MIN_LIVE_CASES, HeldOutCase, Split, excluded_items
from nextpick_training.evaluation.site_replay import SiteReplay
from nextpick_training.ranking.fusion import (
    OPTIONAL_PATHS,
    RecalledBatch,
    build_ranker_examples,
    collect_lists,
    summarise_fusion,
    tuning_history,
    usable_paths,
    with_min_weights,
)
from nextpick_training.ranking.weight_search import tune_fusion

MAX_FUSION_CASES = 2000
EXAMPLE_COST_RATIO = 1.3
"""A case with the ranker's features takes about this many times as long as one without."""

TRAFFIC_PERIOD = 7 * DAY
TRAFFIC_STEP = HOUR // 2
MIN_TRAFFIC_SHARE = 0.2
"""A live pipeline serves down to this share of the people at the quietest time in the period."""
MIN_PEOPLE_IN_A_WEEK = 20.0


def tune_live_pipeline(
    workspace: Workspace, log: EventLog, split: Split, cases: list[HeldOutCase], budget: Budget
) -> ModeValidation:
    """Save the live pipeline's fusion and its ranker's examples, and return its metadata."""
    settings = workspace.plan.settings
    state = ServingState.from_version(Version.open(workspace.draft.root), settings)
    tie_breakers = state.version.tie_breakers
    source = ReplayedCandidates(state, log, split.cut_time(log), settings.seen)

    started = time.monotonic()
    tuning_cases, lists = collect_lists(source.recall_cases(cases[:MAX_FUSION_CASES]))
    seconds_per_case = (time.monotonic() - started) / len(tuning_cases)
    tuned = tune_fusion(lists, tuning_cases, OPTIONAL_PATHS)
    fusion = with_min_weights(tuned, declared_fusion(lambda uses: uses.min_live_weight))
    fusion = fusion.restrict_to(
        name for name in source.paths if name in fusion.paths or name == FALLBACK_PATH
    )
    min_people = _find_min_people(state)
    pipeline = RankingPipeline(
        fusion, tuned_with_seen_days=split.seen_expires, min_people=min_people
    )
    pipeline.save(workspace.draft.live_pipeline(settings.seen))

    if settings.ranker:
        # A replay that stopped at the deadline would cover only the first hours.
        affordable = budget.seconds_left / (EXAMPLE_COST_RATIO * seconds_per_case)
        case_count = int(min(max(affordable, 2 * MIN_LIVE_CASES), len(cases)))
        recalled = source.recall_cases(cases[:case_count])
        examples = build_ranker_examples(pipeline, source.paths, tie_breakers, recalled)
        examples.with_equal_weights(case_count).save(workspace.live_ranker_examples)
    return summarise_fusion(fusion, lists, tuning_cases, tie_breakers)


@dataclass(frozen=True)
class ReplayedCandidates:
    """Runs a draft's recall paths on held-out cases, each with the votes of its own moment."""

    state: ServingState
    log: EventLog
    cut_time: int
    seen: SeenMode

    @property
    def paths(self) -> list[str]:
        """The names of the paths that a live pipeline can use. `rising` replaces `trending`."""
        paths = usable_paths(self.state, self.seen)
        return [name for name, path in paths.items() if not path.needs_trend]

    def recall_cases(self, cases: list[HeldOutCase]) -> Iterator[RecalledBatch]:
        """Yield each case in order of time. Its signals must be read before the next is taken."""
        state = self.state
        data = state.version.data
        paths = self.paths
        replay = SiteReplay(state, data, np.arange(len(data.items), dtype=np.int32), self.cut_time)
        for case in sorted(cases, key=lambda case: int(self.log.times[case.start])):
            history = tuning_history(case, self.log)
            replay.advance_to(history.context.now)
            context = replace(history.context, vote_window=replay.window)
            mask = replay.existing_items.without(excluded_items(history, self.seen))
            batch = Batch([context], [mask])
            yield RecalledBatch([case], batch, run_recall_paths(state, paths, batch, RECALL_DEPTH))


def _find_min_people(state: ServingState) -> tuple[float, ...]:
    """Return, for each half-life, how few recent users still count as the site's usual traffic."""
    data = state.version.data
    end = data_end(data.events)
    # The longer counts need time to build up after the log's start.
    middle = (data_start(data.events) + end) // 2
    start = max(end - TRAFFIC_PERIOD, middle)
    replay = SiteReplay(state, data, np.arange(len(data.items), dtype=np.int32), cut_time=start)
    fewest: Array = np.full(len(HALF_LIVES), np.inf)
    for now in range(start, end + 1, TRAFFIC_STEP):
        replay.advance_to(now + 1)
        fewest = np.minimum(fewest, replay.window.people(now))
    min_people = MIN_TRAFFIC_SHARE * fewest
    min_people[-1] = max(min_people[-1], MIN_PEOPLE_IN_A_WEEK)
    return tuple(min_people.round(3).tolist())
