"""The document that `evaluate --json` prints, and that the table and the report are made from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nextpick.data.arrays import Bools
from nextpick_training.common.metrics import K
from nextpick_training.evaluation.breakdowns import build_breakdowns
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.intervals import (
    BootstrapEstimates,
    PerUserMetrics,
    round_or_none,
    seed_interval,
)
from nextpick_training.evaluation.scorer import ABLATION_PREFIX
from nextpick_training.evaluation.user_metrics import (
    COVERAGE,
    HR,
    NDCG,
    accuracy_by_user,
    catalogue_coverage,
    mean_ignoring_nan,
    novelty_by_user,
)
from nextpick_training.report.runs import SeedRun

PIPELINE_ROW = "pipeline"
COMBINED_ROWS = (PIPELINE_ROW, "rrf", "rrf_equal")
ABLATION_BASELINE_ROW = ABLATION_PREFIX + "nothing"
HEADLINE_METRICS = (HR, NDCG)
ACCURACY_METRICS = (HR, f"recall@{K}", NDCG, f"mrr@{K}")
REPORTED_METADATA_KEYS = ("validation", "training", "seconds")

EvaluationSummary = dict[str, Any]


def summarise(holdout: Holdout, trials: Sequence[SeedRun]) -> EvaluationSummary:
    by_seed = [_figures(holdout, trial) for trial in trials]
    overall = BootstrapEstimates(by_seed, holdout.seed)
    paths = [row for row in by_seed[0] if row not in COMBINED_ROWS]
    rows = [*COMBINED_ROWS, *sorted(paths, key=lambda row: -(overall.mean(row, NDCG) or 0))]
    runs = [_run(holdout, *each, rows) for each in zip(trials, by_seed, strict=True)]
    tables = _tables(overall, rows, list(by_seed[0][PIPELINE_ROW]))
    for row, results in tables["results"].items():
        results[COVERAGE] = round_or_none(np.mean([run["results"][row][COVERAGE] for run in runs]))
    return {
        "split": holdout.split.name,
        "seen": holdout.seen,
        "users": holdout.user_count,
        "cases": len(holdout.cases),
        **tables,
        "differences": {
            row: overall.differences(PIPELINE_ROW, row, ACCURACY_METRICS) for row in rows[1:]
        },
        "seeds": {"runs": runs, "intervals": _seed_intervals(runs)},
        "breakdowns": _breakdowns(holdout, trials, rows),
        "ablations": _ablations(holdout, trials),
        **{name: trials[0].facts[name] for name in REPORTED_METADATA_KEYS},
    }


def _figures(holdout: Holdout, trial: SeedRun) -> PerUserMetrics:
    return {
        row: accuracy_by_user(holdout, lists) | novelty_by_user(holdout, lists)
        for row, lists in trial.lists.items()
        if not row.startswith(ABLATION_PREFIX)
    }


def _tables(
    estimates: BootstrapEstimates, rows: list[str], metrics: Sequence[str]
) -> dict[str, Any]:
    return {
        key: {row: {metric: figure(row, metric) for metric in metrics} for row in rows}
        for key, figure in (("results", estimates.mean), ("intervals", estimates.interval))
    }


def _run(
    holdout: Holdout, trial: SeedRun, figures: PerUserMetrics, rows: list[str]
) -> dict[str, Any]:
    results = {
        row: {
            metric: round_or_none(mean_ignoring_nan(values))
            for metric, values in figures[row].items()
        }
        | {COVERAGE: round_or_none(catalogue_coverage(holdout, trial.lists[row]))}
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


def _breakdowns(holdout: Holdout, trials: Sequence[SeedRun], rows: list[str]) -> dict[str, Any]:
    def group(members: Bools) -> dict[str, Any]:
        by_seed = [
            {row: accuracy_by_user(holdout, trial.lists[row], members) for row in rows}
            for trial in trials
        ]
        estimates = BootstrapEstimates(by_seed, holdout.seed)
        size = {"users": estimates.user_count, "targets": int(members.sum())}
        return size | _tables(estimates, rows, ACCURACY_METRICS)

    return {
        name: {label: group(members) for label, members in groups.items()}
        for name, groups in build_breakdowns(holdout).items()
    }


def _ablations(holdout: Holdout, trials: Sequence[SeedRun]) -> dict[str, Any]:
    """A path that one seed's pipeline does not use adds nothing in that seed."""
    rows = sorted(
        {row for trial in trials for row in trial.lists if row.startswith(ABLATION_PREFIX)}
    )
    sample = holdout.is_ablation_case[holdout.target_cases]
    by_seed = [
        {
            row: accuracy_by_user(
                holdout, each.lists.get(row, each.lists[ABLATION_BASELINE_ROW]), sample
            )
            for row in rows
        }
        for each in trials
    ]
    estimates = BootstrapEstimates(by_seed, holdout.seed)
    adds = {
        row.removeprefix(ABLATION_PREFIX): estimates.differences(
            ABLATION_BASELINE_ROW, row, HEADLINE_METRICS
        )
        for row in rows
        if row != ABLATION_BASELINE_ROW
    }
    return {
        "users": estimates.user_count,
        "cases": int(holdout.is_ablation_case.sum()),
        "baseline": {
            metric: estimates.mean(ABLATION_BASELINE_ROW, metric) for metric in HEADLINE_METRICS
        },
        "adds": dict(sorted(adds.items(), key=lambda pair: -pair[1][NDCG]["difference"])),
    }
