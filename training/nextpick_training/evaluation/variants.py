"""The ways of making a list that an evaluation compares: the served one, fusions and paths."""

from dataclasses import dataclass, replace

from nextpick.config.rules import SEEN_MODES, SeenMode
from nextpick.ranking.fusion import Fusion
from nextpick.ranking.pipeline import RankingPipeline, choose_seen_mode
from nextpick.recommender.state import ServingState


@dataclass(frozen=True)
class Variant:
    """The pipelines that make one row's lists. The Recommender chooses one for each request."""

    pipeline: RankingPipeline
    live_pipeline: RankingPipeline | None = None
    path: str | None = None
    """The only path that the request asks for, if it names one."""
    short_history_pipeline: RankingPipeline | None = None

    def reads_vote_window(self, state: ServingState) -> bool:
        """Whether its lists depend on the recent votes, and so on the moment of the request."""
        names = self.pipeline.paths if self.path is None else (self.path,)
        paths = state.version.paths
        has_window_path = any(paths[name].needs_vote_window for name in names if name in paths)
        return has_window_path or self.live_pipeline is not None

    def apply_to(self, state: ServingState) -> ServingState:
        """Return a copy of the state that ranks with these pipelines in every seen mode."""
        live = self.live_pipeline
        version = replace(
            state.version,
            pipelines=dict.fromkeys(SEEN_MODES, self.pipeline),
            live_pipelines={} if live is None else dict.fromkeys(SEEN_MODES, live),
            short_history_pipeline=self.short_history_pipeline,
        )
        return replace(state, version=version)


def served_variant(state: ServingState, seen: SeenMode) -> Variant:
    """Return the version's own pipelines for a seen mode."""
    version = state.version
    mode = choose_seen_mode(version.pipelines, seen, seen_expires=state.meanings.has_seen_expiry)
    return Variant(
        version.pipelines[mode],
        version.live_pipelines.get(mode),
        short_history_pipeline=version.short_history_pipeline,
    )


def standard_variants(state: ServingState, served: Variant) -> dict[str, Variant]:
    """Return the served variant, its fusion alone, an untuned fusion and each path, by row name."""
    paths = {
        name: path
        for name, path in state.version.paths.items()
        if not path.uses.is_only_for_similar
    }
    fusions = Variant(
        RankingPipeline(served.pipeline.fusion),
        _without_ranker(served.live_pipeline),
        short_history_pipeline=_without_ranker(served.short_history_pipeline),
    )
    equal_weights = {
        name: 1.0 for name, path in paths.items() if not (path.optional or path.needs_vote_window)
    }
    return {
        "pipeline": served,
        "rrf": fusions,
        "rrf_equal": Variant(RankingPipeline(Fusion(weights=equal_weights))),
        **{name: Variant(served.pipeline, path=name) for name in paths},
    }


def _without_ranker(pipeline: RankingPipeline | None) -> RankingPipeline | None:
    return None if pipeline is None else replace(pipeline, ranker=None, ranker_paths=())
