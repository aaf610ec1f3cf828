"""The ranking pipelines that a draft has before any tuning."""

from nextpick.ranking.fusion import Fusion
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.recall.paths import PATHS, TRENDING_PATH

COLD_START_PIPELINE = RankingPipeline(
    Fusion(weights={"content": 1, "repeat": 0.5, TRENDING_PATH: 0.5, "popular": 0.02}, c=10)
)
UNTUNED_PIPELINE = RankingPipeline(
    Fusion(
        weights={name: float(not path.optional) for name, path in PATHS.items()}
        | {TRENDING_PATH: 0.5}
    )
)
