"""Choosing the pipeline that answers a request for similar items."""

from collections.abc import Sequence

from nextpick.config.types import Relation
from nextpick.data.arrays import Rows
from nextpick.ranking.fusion import Fusion
from nextpick.ranking.pipeline import UNTUNED_FUSION_C, RankingPipeline, declared_fusion
from nextpick.recall.paths.alike import Alike
from nextpick.recommender.state import ServingState


def _fixed_pipeline(**weights: float) -> RankingPipeline:
    return RankingPipeline(Fusion(weights=weights, c=UNTUNED_FUSION_C), has_explicit_paths=True)


UNTUNED_PIPELINES: dict[Relation | None, RankingPipeline] = {
    None: _fixed_pipeline(**declared_fusion(lambda uses: uses.similar_weight).weights),
    "together": _fixed_pipeline(together=3.0, ibcf=1.0, transitions=1.0, eges=0.3, content=0.1),
    "alike": _fixed_pipeline(alike=2.0, compared=1.0, content=0.5, eges=0.5),
}
"""These serve a relation that training has not tuned. A path that a version lacks finds nothing."""

NEW_ITEM_PIPELINE = _fixed_pipeline(alike=1.0, eges=0.2)
"""Finds items that are like ones without events in training."""

UNWEIGHTED_NEW_ITEM_PIPELINE = _fixed_pipeline(
    **declared_fusion(lambda uses: uses.similar_to_new_weight).weights
)
"""Does the same in a version that has not learned which attributes matter."""


def choose_similar_pipeline(
    state: ServingState, items: Rows, relation: Relation | None, paths: Sequence[str]
) -> RankingPipeline:
    """Return the pipeline for a request about `items`. Any `paths` that it names come first.

    Only attributes say anything about an item without events, so its relations share a pipeline.
    """
    version = state.version
    if paths:
        return RankingPipeline.from_paths(*sorted(set(paths)))
    if state.has_learned_any(items):
        return version.similar_pipelines.get(relation, UNTUNED_PIPELINES[relation])
    if Alike.name in version.paths:
        return NEW_ITEM_PIPELINE
    return UNWEIGHTED_NEW_ITEM_PIPELINE
