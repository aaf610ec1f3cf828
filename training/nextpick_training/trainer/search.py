"""Choosing a recall path's few hyperparameters on validation, as part of fitting it.

The chosen values are saved in the path's folder, and the engine reads them as its `options`.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence

from nextpick.config.rules import SeenMode
from nextpick.data.arrays import Array, save_arrays
from nextpick.recall.base import OPTIONS_FILE
from nextpick.recall.context import Batch, split_into_batches
from nextpick.recall.paths import PATHS
from nextpick_training.common.budget import Budget
from nextpick_training.common.context import FitContext
from nextpick_training.common.metrics import mean_ndcg
from nextpick_training.common.splits import MIN_VALIDATION_CASES, build_case_batch

MAX_SEARCH_CASES = 2000
SEARCH_NDCG_DEPTH = 20
SEARCH_ROUNDS = 2
MAX_KEPT_MASK_BYTES = 50_000_000

Hyperparameters = Mapping[str, float]
HyperparameterGrid = Mapping[str, Sequence[float]]
"""The values to try for each hyperparameter. The first is its default."""


def fit_count_model(
    context: FitContext,
    grid: HyperparameterGrid,
    build_arrays: Callable[[Hyperparameters], Mapping[str, Array]],
    seen: SeenMode | None = None,
) -> dict[str, Hyperparameters]:
    """Tune and save a path that is computed from counts, and return metadata for the manifest.

    `build_arrays` computes the path's arrays for one choice of hyperparameters. Each choice is
    scored with the engine's path, on the validation cases of `seen`, or else of the site's mode.
    """
    if seen is None:
        seen = context.settings.seen
    cases = context.validation.get(seen, [])[:MAX_SEARCH_CASES]
    user_histories = [case.user_history(context.data.events) for case in cases]
    item_count = len(context.data.items)

    def build_batches() -> Iterator[Batch]:
        for batch_cases, batch_histories in zip(
            split_into_batches(cases), split_into_batches(user_histories), strict=True
        ):
            yield build_case_batch(batch_cases, batch_histories, item_count, seen)

    # Every choice is scored on the same batches, but their masks grow with the catalogue.
    mask_bytes = len(cases) * item_count // 8
    kept_batches = list(build_batches()) if mask_bytes <= MAX_KEPT_MASK_BYTES else None

    def score(options: Hyperparameters) -> float:
        arrays = build_arrays(options)
        path = PATHS[context.name](context.folder, context.tie_breakers, options, arrays)
        path.arrays |= path.catalogue_arrays(context.item_features)
        lists: list[Array] = []
        for batch in kept_batches or build_batches():
            lists.extend(path.recall(batch, SEARCH_NDCG_DEPTH).rows)
        return mean_ndcg(lists, cases, SEARCH_NDCG_DEPTH)

    can_validate = len(cases) >= MIN_VALIDATION_CASES
    options = search_hyperparameters(context, grid, score if can_validate else None)
    save_arrays(context.folder, **build_arrays(options))
    return {"options": options}


def search_hyperparameters(
    context: FitContext, grid: HyperparameterGrid, score: Callable[[Hyperparameters], float] | None
) -> Hyperparameters:
    """Find the values in the grid with the highest `score`, then save and return them.

    Without a `score`, the defaults are taken. Catching up keeps what the first fit chose.
    """
    options_file = context.folder / OPTIONS_FILE
    if context.is_new_event is not None:
        return dict(json.loads(options_file.read_bytes()))
    options = {name: values[0] for name, values in grid.items()}
    if score is not None:
        options = _coordinate_ascent(options, grid, score, context.budget)
    context.folder.mkdir(parents=True, exist_ok=True)
    options_file.write_text(json.dumps(options))
    return options


def _coordinate_ascent(
    defaults: dict[str, float],
    grid: HyperparameterGrid,
    score: Callable[[Hyperparameters], float],
    budget: Budget,
) -> dict[str, float]:
    """Change one hyperparameter at a time while time lasts, keeping each change that helps."""
    best = defaults
    best_score = score(best)
    tried = [best]
    for _ in range(SEARCH_ROUNDS):
        for name, values in grid.items():
            for value in values:
                candidate = best | {name: value}
                if candidate in tried or budget.seconds_left <= 0:
                    continue
                tried.append(candidate)
                candidate_score = score(candidate)
                if candidate_score > best_score:
                    best = candidate
                    best_score = candidate_score
    return best
