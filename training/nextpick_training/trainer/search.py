"""Choosing a path's few options on validation, as part of fitting it."""

import json
from collections.abc import Callable, Mapping, Sequence

from nextpick.config.rules import SeenMode
from nextpick.data.arrays import Array, save_arrays
from nextpick.recall.base import OPTIONS_FILE
from nextpick.recall.context import split_into_batches
from nextpick.recall.paths import PATHS
from nextpick_training.common.context import FitContext
from nextpick_training.common.metrics import mean_ndcg
from nextpick_training.common.splits import MIN_VALIDATION_CASES, build_case_batch

Hyperparameters = Mapping[str, float]
HyperparameterGrid = Mapping[str, Sequence[float]]
"""Each option's values to try. The first is its default."""

MAX_SEARCH_CASES, SEARCH_NDCG_DEPTH, SEARCH_ROUNDS = 2000, 20, 2


def search_hyperparameters(
    context: FitContext, grid: HyperparameterGrid, score: Callable[[Hyperparameters], float] | None
) -> Hyperparameters:
    """Improve one option at a time while time lasts. Catching up keeps what fitting chose."""
    saved = context.folder / OPTIONS_FILE
    if context.is_new_event is not None:
        return dict(json.loads(saved.read_bytes()))
    best = {name: values[0] for name, values in grid.items()}
    if score is not None:
        moves = [(name, value) for name, values in grid.items() for value in values]
        scores = {tuple(best.values()): score(best)}
        for name, value in moves * SEARCH_ROUNDS:
            trial = best | {name: value}
            if (key := tuple(trial.values())) not in scores and context.budget.seconds_left > 0:
                scores[key] = score(trial)
                best = trial if scores[key] > scores[tuple(best.values())] else best
    context.folder.mkdir(parents=True, exist_ok=True)
    saved.write_text(json.dumps(best))
    return best


def fit_count_model(
    context: FitContext,
    grid: HyperparameterGrid,
    count: Callable[[Hyperparameters], Mapping[str, Array]],
    seen: SeenMode | None = None,
) -> dict[str, Hyperparameters]:
    """Tune and save a path that is counted rather than trained. `count` makes its arrays."""
    seen = seen or context.settings.seen
    cases, items = context.validation.get(seen, [])[:MAX_SEARCH_CASES], len(context.data.items)
    user_histories = [case.user_history(context.data.events) for case in cases]

    def score(options: Hyperparameters) -> float:
        path = PATHS[context.name](context.folder, context.tie_breakers, options, count(options))
        path.arrays |= path.catalogue_arrays(context.item_features)
        batches = (
            build_case_batch(some, their_pasts, items, seen)
            for some, their_pasts in zip(
                split_into_batches(cases), split_into_batches(user_histories), strict=True
            )
        )
        lists = [rows for batch in batches for rows in path.recall(batch, SEARCH_NDCG_DEPTH).rows]
        return mean_ndcg(lists, cases, SEARCH_NDCG_DEPTH)

    options = search_hyperparameters(
        context, grid, score if len(cases) >= MIN_VALIDATION_CASES else None
    )
    save_arrays(context.folder, **count(options))
    return {"options": options}
