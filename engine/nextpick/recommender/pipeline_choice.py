"""Choosing the pipeline that ranks a user's recommendations."""

from typing import Literal, NamedTuple

from nextpick.ranking.pipeline import EMPTY_PIPELINE, RankingPipeline, choose_seen_mode
from nextpick.recall.context import RecallContext
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.short_history import as_basket, is_short_history
from nextpick.recommender.state import ServingState

PipelineKind = Literal["ordinary", "live", "short_history"]


class PipelineChoice(NamedTuple):
    """A request's pipeline, and which of the version's pipelines it is."""

    pipeline: RankingPipeline
    kind: PipelineKind | None
    """It is None if the models do not rank the list."""

    def adapt_context(self, context: RecallContext) -> RecallContext:
        """Return the history in the form that the pipeline was tuned on."""
        return as_basket(context) if self.kind == "short_history" else context


NO_MODELS = PipelineChoice(EMPTY_PIPELINE, kind=None)


def choose_pipeline(
    state: ServingState, options: RequestOptions, context: RecallContext
) -> PipelineChoice:
    """Return the pipeline for a request with these options and this history."""
    version = state.version
    if options.source != "models":
        return NO_MODELS

    short_pipeline = version.short_history_pipeline
    if short_pipeline and not options.paths and is_short_history(state, context):
        return PipelineChoice(short_pipeline, "short_history")

    seen_expires = state.meanings.has_seen_expiry
    seen_mode = choose_seen_mode(version.pipelines, options.seen, seen_expires=seen_expires)
    pipeline = version.pipelines[seen_mode]
    live_pipeline = version.live_pipelines.get(seen_mode)
    if live_pipeline is not None and live_pipeline.has_enough_traffic(context):
        pipeline = live_pipeline
    kind: PipelineKind = "live" if pipeline.is_live else "ordinary"

    if options.paths:
        return PipelineChoice(pipeline.restrict_to(options.paths), kind)
    if options.scenario.fallbacks and not version.can_personalise(context):
        # The scenario's own fallbacks replace the usual cold-start list.
        return NO_MODELS
    return PipelineChoice(pipeline, kind)
