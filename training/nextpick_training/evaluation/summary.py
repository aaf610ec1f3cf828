"""The document that `evaluate --json` prints, and that the table and the report are made from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nextpick.data.arrays import Bools
from nextpick_training.evaluation.breakdowns import breakdowns
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.intervals import Estimates, Figures, number, seed_interval
from nextpick_training.evaluation.measures import (
    COVERAGE,
    HR,
    NDCG,
    accuracy,
    coverage,
    mean_of_known,
    variety,
)
from nextpick_training.evaluation.metrics import K
from nextpick_training.evaluation.scoring import WITHOUT
from nextpick_training.evaluation.trial import Trial

PIPELINE = "pipeline"
COMBINED = (PIPELINE, "rrf", "rrf_equal")
BASELINE = WITHOUT + "nothing"
HEADLINE = (HR, NDCG)
ACCURACY = (HR, f"recall@{K}", NDCG, f"mrr@{K}")
FACTS = ("validation", "training", "seconds")

Summary = dict[str, Any]


def summarise(holdout: Holdout, trials: Sequence[Trial]) -> Summary:
    by_seed = [_figures(holdout, trial) for trial in trials]
    overall = Estimates(by_seed, holdout.seed)
    paths = [row for row in by_seed[0] if row not in COMBINED]
    rows = [*COMBINED, *sorted(paths, key=lambda row: -(overall.mean(row, NDCG) or 0))]
    runs = [_run(holdout, *each, rows) for each in zip(trials, by_seed, strict=True)]
    tables = _tables(overall, rows, list(by_seed[0][PIPELINE]))
    for row, results in tables["results"].items():
        results[COVERAGE] = number(np.mean([run["results"][row][COVERAGE] for run in runs]))
    return {
        "split": holdout.split.name,
        "seen": holdout.seen,
        "users": holdout.user_count,
        "cases": len(holdout.cases),
        **tables,
        "differences": {row: overall.differences(PIPELINE, row, ACCURACY) for row in rows[1:]},
        "seeds": {"runs": runs, "intervals": _seed_intervals(runs)},
        "breakdowns": _breakdowns(holdout, trials, rows),
        "ablations": _ablations(holdout, trials),
        **{name: trials[0].facts[name] for name in FACTS},
    }


def _figures(holdout: Holdout, trial: Trial) -> Figures:
    return {
        row: accuracy(holdout, lists) | variety(holdout, lists)
        for row, lists in trial.lists.items()
        if not row.startswith(WITHOUT)
    }


def _tables(estimates: Estimates, rows: list[str], metrics: Sequence[str]) -> dict[str, Any]:
    return {
        key: {row: {metric: figure(row, metric) for metric in metrics} for row in rows}
        for key, figure in (("results", estimates.mean), ("intervals", estimates.interval))
    }


def _run(holdout: Holdout, trial: Trial, figures: Figures, rows: list[str]) -> dict[str, Any]:
    results = {
        row: {metric: number(mean_of_known(values)) for metric, values in figures[row].items()}
        | {COVERAGE: number(coverage(holdout, trial.lists[row]))}
        for row in rows
    }
    return {"seed": trial.seed, "results": results, "seconds": trial.facts["seconds"]}


def _seed_intervals(runs: list[dict[str, Any]]) -> dict[str, Any] | None:
    if len(runs) == 1:
        return None
    return {
        row: {name: seed_interval([run["results"][row][name] for run in runs]) for name in metrics}
        for row, metrics in runs[0]["results"].items()
    }


def _breakdowns(holdout: Holdout, trials: Sequence[Trial], rows: list[str]) -> dict[str, Any]:
    def group(members: Bools) -> dict[str, Any]:
        by_seed = [
            {row: accuracy(holdout, trial.lists[row], members) for row in rows} for trial in trials
        ]
        estimates = Estimates(by_seed, holdout.seed)
        size = {"users": estimates.users, "targets": int(members.sum())}
        return size | _tables(estimates, rows, ACCURACY)

    return {
        name: {label: group(members) for label, members in groups.items()}
        for name, groups in breakdowns(holdout).items()
    }


def _ablations(holdout: Holdout, trials: Sequence[Trial]) -> dict[str, Any]:
    """A path that one seed's pipeline does not use adds nothing in that seed."""
    rows = sorted({row for trial in trials for row in trial.lists if row.startswith(WITHOUT)})
    sample = holdout.ablated[holdout.target_cases]
    by_seed = [
        {row: accuracy(holdout, each.lists.get(row, each.lists[BASELINE]), sample) for row in rows}
        for each in trials
    ]
    estimates = Estimates(by_seed, holdout.seed)
    adds = {
        row.removeprefix(WITHOUT): estimates.differences(BASELINE, row, HEADLINE)
        for row in rows
        if row != BASELINE
    }
    return {
        "users": estimates.users,
        "cases": int(holdout.ablated.sum()),
        "baseline": {metric: estimates.mean(BASELINE, metric) for metric in HEADLINE},
        "adds": dict(sorted(adds.items(), key=lambda pair: -pair[1][NDCG]["difference"])),
    }
