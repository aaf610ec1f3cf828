"""Giving a draft its rankers. LightGBM brings an OpenMP runtime too, so this runs apart."""

from dataclasses import replace
from typing import Any

from nextpick.answering.ordering import RankingPipeline, choose_seen_mode
from nextpick.making.workspace import Workspace
from nextpick.paths import NON_PERSONAL_PATHS, PATHS
from nextpick.rules import SEEN_MODES, SeenMode, SiteRules
from nextpick.users.meaning import EventMeanings
from nextpick_training.budget import Budget
from nextpick_training.tuning.examples import RankerExamples
from nextpick_training.tuning.ranker import choose_ranker, drop_unhelpful_paths, fit_ranker

ABLATION_LISTS, ABLATION_TREES = 2500, 60
NO_PATH_REMOVED = "nothing"


def add_rankers(workspace: Workspace, budget: Budget) -> dict[SeenMode, Any]:
    draft, settings, facts = workspace.draft, workspace.plan.settings, {}
    modes = [seen for seen in SEEN_MODES if workspace.ranker_examples(seen).exists()]
    for place, seen in enumerate(modes):
        pipeline = RankingPipeline.load(draft.pipeline(seen))
        fusion = pipeline.fusion
        examples = RankerExamples.load(workspace.ranker_examples(seen))
        share, needed = (
            budget.portion(1 / (len(modes) - place)),
            {fusion.paths[0], *NON_PERSONAL_PATHS},
        )
        optional = [name for name in examples.paths if PATHS[name].optional and name not in needed]
        examples = drop_unhelpful_paths(examples, optional, share.portion(0.3))
        ranker, facts[seen] = choose_ranker(examples, share, settings.seed)
        if ranker is not None:
            kept = [name for name in fusion.paths if name in {*examples.paths, *needed}]
            ranked = replace(
                pipeline,
                fusion=fusion.restrict_to(kept),
                ranker=ranker,
                ranker_paths=examples.paths,
            )
            ranked.save(draft.pipeline(seen))
            facts[seen]["paths"] = examples.paths
    return facts


def save_ablations(workspace: Workspace) -> None:
    """The pipeline without each path in turn, and without `nothing`, to compare them with.

    Each has a ranker of its own, as one that had learned to rely on a path would exaggerate its
    worth. They are smaller than the real ranker, to save time.
    """
    settings = workspace.plan.settings
    pipelines = {seen: RankingPipeline.load(workspace.draft.pipeline(seen)) for seen in SEEN_MODES}
    forgets = EventMeanings(SiteRules.load(workspace.draft.rules).events).has_seen_expiry
    mode = choose_seen_mode(pipelines, settings.seen, seen_expires=forgets)
    whole = pipelines[mode]
    for left_out in (NO_PATH_REMOVED, *whole.paths):
        fusion = whole.fusion.restrict_to(name for name in whole.fusion.paths if name != left_out)
        pipeline = RankingPipeline(fusion)
        if whole.ranker is not None:
            examples = RankerExamples.load(workspace.ranker_examples(mode)).take(
                slice(ABLATION_LISTS)
            )
            examples = examples.select_paths(
                [name for name in whole.ranker_paths if name != left_out]
            )
            trees = min(len(whole.ranker.splits), ABLATION_TREES)
            pipeline = RankingPipeline(
                fusion, fit_ranker(examples, trees, Budget(), settings.seed), examples.paths
            )
        pipeline.save(workspace.ablations / left_out)
