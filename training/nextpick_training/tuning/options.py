"""Choosing a path's few options on validation, as part of fitting it."""

import json
from collections.abc import Callable, Mapping, Sequence

from nextpick.answering.batch import in_batches
from nextpick.data.arrays import Array, save_arrays
from nextpick.paths import PATHS
from nextpick.paths.base import OPTIONS_FILE
from nextpick.rules import Seen
from nextpick_training.evaluation.metrics import mean_ndcg
from nextpick_training.evaluation.splits import LEAST_CASES, batch_of
from nextpick_training.job import Job

Options = Mapping[str, float]
Grid = Mapping[str, Sequence[float]]
"""Each option's values to try. The first is its default."""

MOST_CASES, DEPTH, ROUNDS = 2000, 20, 2


def choose_options(job: Job, grid: Grid, score: Callable[[Options], float] | None) -> Options:
    """Improve one option at a time while time lasts. Catching up keeps what fitting chose."""
    saved = job.folder / OPTIONS_FILE
    if job.fresh is not None:
        return dict(json.loads(saved.read_bytes()))
    best = {name: values[0] for name, values in grid.items()}
    if score is not None:
        moves = [(name, value) for name, values in grid.items() for value in values]
        scores = {tuple(best.values()): score(best)}
        for name, value in moves * ROUNDS:
            trial = best | {name: value}
            if (key := tuple(trial.values())) not in scores and job.budget.seconds_left > 0:
                scores[key] = score(trial)
                best = trial if scores[key] > scores[tuple(best.values())] else best
    job.folder.mkdir(parents=True, exist_ok=True)
    saved.write_text(json.dumps(best))
    return best


def fit_counted(
    job: Job, grid: Grid, count: Callable[[Options], Mapping[str, Array]], seen: Seen | None = None
) -> dict[str, Options]:
    """Tune and save a path that is counted rather than trained. `count` makes its arrays."""
    seen = seen or job.settings.seen
    cases, items = job.validation.get(seen, [])[:MOST_CASES], len(job.data.items)
    pasts = [case.past(job.data.events) for case in cases]

    def score(options: Options) -> float:
        path = PATHS[job.name](job.folder, job.ties, options, count(options))
        path.arrays |= path.catalogue_arrays(job.item_features)
        batches = (
            batch_of(some, their_pasts, items, seen)
            for some, their_pasts in zip(in_batches(cases), in_batches(pasts), strict=True)
        )
        lists = [rows for batch in batches for rows in path.recall(batch, DEPTH).rows]
        return mean_ndcg(lists, cases, DEPTH)

    options = choose_options(job, grid, score if len(cases) >= LEAST_CASES else None)
    save_arrays(job.folder, **count(options))
    return {"options": options}
