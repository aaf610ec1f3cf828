"""The ranking pipelines that a draft has before any tuning."""

from nextpick.ranking.fusion import Fusion
from nextpick.ranking.pipeline import RankingPipeline, declared_fusion
from nextpick.recall.base import RecallPath
from nextpick.recall.paths import PATHS


def _untuned_weight(path: type[RecallPath]) -> float:
    if path.uses.untuned_weight is not None:
        return path.uses.untuned_weight
    return 0.0 if path.optional else 1.0


COLD_START_PIPELINE = RankingPipeline(declared_fusion(lambda uses: uses.no_events_weight))
"""Serves a new site, which has too few events to train on."""

UNTUNED_PIPELINE = RankingPipeline(
    Fusion(weights={name: _untuned_weight(path) for name, path in PATHS.items()})
)
"""Serves a version whose weights have not been tuned."""
