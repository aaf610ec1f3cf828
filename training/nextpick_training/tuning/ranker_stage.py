"""Giving a draft its rankers. LightGBM brings an OpenMP runtime too, so this runs apart."""

from dataclasses import replace
from typing import Any

from nextpick.answering.ordering import Ordering, served_mode
from nextpick.making.workspace import Workspace
from nextpick.paths import IMPERSONAL, PATHS
from nextpick.rules import SEEN_MODES, Rules, Seen
from nextpick.users.meaning import Meaning
from nextpick_training.budget import Budget
from nextpick_training.tuning.examples import Examples
from nextpick_training.tuning.ranker import choose_ranker, fit_ranker, without_idle_paths

ABLATION_LISTS, ABLATION_TREES = 2500, 60
NOTHING = "nothing"


def add_rankers(workspace: Workspace, budget: Budget) -> dict[Seen, Any]:
    draft, settings, facts = workspace.draft, workspace.plan.settings, {}
    modes = [seen for seen in SEEN_MODES if workspace.examples(seen).exists()]
    for place, seen in enumerate(modes):
        ordering = Ordering.load(draft.ordering(seen))
        fusion = ordering.fusion
        examples = Examples.load(workspace.examples(seen))
        share, needed = budget.part(1 / (len(modes) - place)), {fusion.paths[0], *IMPERSONAL}
        optional = [name for name in examples.paths if PATHS[name].optional and name not in needed]
        examples = without_idle_paths(examples, optional, share.part(0.3))
        ranker, facts[seen] = choose_ranker(examples, share, settings.seed)
        if ranker is not None:
            kept = [name for name in fusion.paths if name in {*examples.paths, *needed}]
            ranked = replace(
                ordering, fusion=fusion.of_only(kept), ranker=ranker, ranker_paths=examples.paths
            )
            ranked.save(draft.ordering(seen))
            facts[seen]["paths"] = examples.paths
    return facts


def save_ablations(workspace: Workspace) -> None:
    """The pipeline without each path in turn, and without `nothing`, to compare them with.

    Each has a ranker of its own, as one that had learned to rely on a path would exaggerate its
    worth. They are smaller than the real ranker, to save time.
    """
    settings = workspace.plan.settings
    orderings = {seen: Ordering.load(workspace.draft.ordering(seen)) for seen in SEEN_MODES}
    forgets = Meaning(Rules.load(workspace.draft.rules).events).forgets
    mode = served_mode(orderings, settings.seen, forgets=forgets)
    whole = orderings[mode]
    for left_out in (NOTHING, *whole.paths):
        fusion = whole.fusion.of_only(name for name in whole.fusion.paths if name != left_out)
        ordering = Ordering(fusion)
        if whole.ranker is not None:
            examples = Examples.load(workspace.examples(mode)).take(slice(ABLATION_LISTS))
            examples = examples.of_paths([name for name in whole.ranker_paths if name != left_out])
            trees = min(len(whole.ranker.splits), ABLATION_TREES)
            ordering = Ordering(
                fusion, fit_ranker(examples, trees, Budget(), settings.seed), examples.paths
            )
        ordering.save(workspace.ablations / left_out)
