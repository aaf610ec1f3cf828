"""The live pipeline without each of its paths in turn, for an ablation study."""

from dataclasses import replace

from nextpick.ranking.pipeline import RankingPipeline
from nextpick.stages.workspace import Workspace
from nextpick_training.common.budget import Budget
from nextpick_training.ranking.examples import RankerExamples
from nextpick_training.ranking.listwise import fit_ranker
from nextpick_training.ranking.ranker import ABLATION_LISTS, ABLATION_TREES, NO_PATH_REMOVED


def save_live_ablations(workspace: Workspace) -> None:
    """Do what `save_ablations` does for the draft's live pipeline, if it has one."""
    settings = workspace.plan.settings
    folder = workspace.draft.live_pipeline(settings.seen)
    if not folder.exists():
        return
    full = RankingPipeline.load(folder)
    sample = None if full.ranker is None else _sample_examples(workspace)

    for removed in (NO_PATH_REMOVED, *full.paths):
        fusion = full.fusion.restrict_to(name for name in full.fusion.paths if name != removed)
        ablated = replace(full, fusion=fusion)
        if full.ranker is not None and sample is not None:
            examples = sample.select_paths([name for name in full.ranker_paths if name != removed])
            max_trees = min(len(full.ranker.splits), ABLATION_TREES)
            ranker = fit_ranker(examples, max_trees, Budget(), settings.seed)
            ablated = replace(ablated, ranker=ranker, ranker_paths=examples.paths)
        ablated.save(workspace.live_ablations / removed)


def _sample_examples(workspace: Workspace) -> RankerExamples:
    """Take evenly spaced lists, since the examples of a replay are in order of time."""
    examples = RankerExamples.load(workspace.live_ranker_examples)
    stride = max(len(examples) // ABLATION_LISTS, 1)
    spaced = examples.take(slice(None, None, stride))
    return spaced.with_sampled_candidates(workspace.plan.settings.seed)
