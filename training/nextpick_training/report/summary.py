"""Builds the document that `evaluate --json` prints, and that the table and the report show.

A *row* is one line of the results table: the served pipeline, a fusion, or one recall path alone.
A replay also has a row for each simple rival.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nextpick.data.arrays import Bools
from nextpick_training.evaluation.breakdowns import build_breakdowns, group_by_time_since_training
from nextpick_training.evaluation.given_items import summarise_tasks
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.intervals import (
    BootstrapEstimates,
    PerUserMetrics,
    round_or_none,
    seed_interval,
)
from nextpick_training.evaluation.rivals import RIVAL_ROWS, recommend_with_rivals
from nextpick_training.evaluation.scorer import ABLATION_PREFIX
from nextpick_training.evaluation.user_metrics import (
    COVERAGE,
    HR,
    MRR,
    NDCG,
    RECALL,
    accuracy_by_user,
    catalogue_coverage,
    mean_ignoring_nan,
    novelty_by_user,
)
from nextpick_training.report.runs import ABLATION_BASELINE, SeedRun

PIPELINE_ROW = "pipeline"
COMBINED_ROWS = (PIPELINE_ROW, "rrf", "rrf_equal")
"""The rows that combine several recall paths."""
ABLATION_BASELINE_ROW = ABLATION_PREFIX + ABLATION_BASELINE
"""The pipeline that is fitted like an ablation but keeps every path."""
HEADLINE_METRICS = (HR, NDCG)
ACCURACY_METRICS = (HR, RECALL, NDCG, MRR)

EvaluationSummary = dict[str, Any]


def summarise(holdout: Holdout, seed_runs: Sequence[SeedRun]) -> EvaluationSummary:
    """Compute every figure of an evaluation from the lists of one or more seeds."""
    if holdout.is_replay:
        rival_lists = recommend_with_rivals(holdout)
        seed_runs = [replace(run, lists=run.lists | rival_lists) for run in seed_runs]
    metrics_by_seed = [_compute_user_metrics(holdout, run) for run in seed_runs]
    estimates = BootstrapEstimates(metrics_by_seed, holdout.seed, holdout.user_weights())

    paths = [row for row in metrics_by_seed[0] if row not in COMBINED_ROWS]
    paths.sort(key=lambda path: estimates.mean(path, NDCG) or 0, reverse=True)
    rivals = [row for row in paths if row in RIVAL_ROWS]
    rows = [*COMBINED_ROWS, *(row for row in paths if row not in rivals), *rivals]

    seed_summaries = [
        _summarise_seed(holdout, run, user_metrics, rows)
        for run, user_metrics in zip(seed_runs, metrics_by_seed, strict=True)
    ]
    metrics = list(metrics_by_seed[0][PIPELINE_ROW])
    tables = _build_tables(estimates, rows, metrics)
    # Coverage belongs to all lists together, so it has no value per user and no interval.
    for row, results in tables["results"].items():
        coverages = [seed["results"][row][COVERAGE] for seed in seed_summaries]
        results[COVERAGE] = round_or_none(np.mean(coverages))

    differences = {
        row: estimates.differences(PIPELINE_ROW, row, ACCURACY_METRICS)
        for row in rows
        if row != PIPELINE_ROW
    }
    first_metadata = seed_runs[0].metadata
    return {
        "split": holdout.split.name,
        "seen": holdout.seen,
        "users": holdout.user_count,
        "cases": len(holdout.cases),
        **tables,
        "differences": differences,
        "seeds": {"runs": seed_summaries, "intervals": _compute_seed_intervals(seed_summaries)},
        "breakdowns": _summarise_breakdowns(holdout, seed_runs, rows),
        "ablations": _summarise_ablations(holdout, seed_runs),
        "replay": _summarise_replay(holdout, seed_runs, rivals[0]) if rivals else None,
        "similar": summarise_tasks([run.similar for run in seed_runs], holdout.seed),
        "short_histories": summarise_tasks(
            [run.short_histories for run in seed_runs], holdout.seed
        ),
        "validation": first_metadata.validation.model_dump(),
        "training": first_metadata.training,
        "seconds": first_metadata.seconds,
    }


def _compute_user_metrics(holdout: Holdout, seed_run: SeedRun) -> PerUserMetrics:
    return {
        row: accuracy_by_user(holdout, lists) | novelty_by_user(holdout, lists)
        for row, lists in seed_run.lists.items()
        if not row.startswith(ABLATION_PREFIX)
    }


def _build_tables(
    estimates: BootstrapEstimates, rows: list[str], metrics: Sequence[str]
) -> dict[str, Any]:
    """Return the means under "results" and their intervals under "intervals", by row and metric."""
    results = {}
    intervals = {}
    for row in rows:
        results[row] = {metric: estimates.mean(row, metric) for metric in metrics}
        intervals[row] = {metric: estimates.interval(row, metric) for metric in metrics}
    return {"results": results, "intervals": intervals}


def _summarise_seed(
    holdout: Holdout, seed_run: SeedRun, user_metrics: PerUserMetrics, rows: list[str]
) -> dict[str, Any]:
    weights = holdout.user_weights()
    results = {}
    for row in rows:
        results[row] = {
            metric: round_or_none(mean_ignoring_nan(values, weights))
            for metric, values in user_metrics[row].items()
        }
        results[row][COVERAGE] = round_or_none(catalogue_coverage(holdout, seed_run.lists[row]))
    return {"seed": seed_run.seed, "results": results, "seconds": seed_run.metadata.seconds}


def _compute_seed_intervals(seed_summaries: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Return the interval over seeds by row and metric, or None if there is only one seed."""
    if len(seed_summaries) == 1:
        return None
    intervals: dict[str, Any] = {}
    for row, metrics in seed_summaries[0]["results"].items():
        intervals[row] = {}
        for metric in metrics:
            values = [seed["results"][row][metric] for seed in seed_summaries]
            intervals[row][metric] = seed_interval(values)
    return intervals


def _summarise_breakdowns(
    holdout: Holdout, seed_runs: Sequence[SeedRun], rows: list[str]
) -> dict[str, Any]:
    breakdowns = {}
    for name, groups in build_breakdowns(holdout).items():
        breakdowns[name] = {
            label: _summarise_group(holdout, seed_runs, rows, target_mask)
            for label, target_mask in groups.items()
        }
    return breakdowns


def _summarise_replay(
    holdout: Holdout, seed_runs: Sequence[SeedRun], best_rival: str
) -> dict[str, Any]:
    """Name the best rival, and compare the pipeline with it as the time since training grows."""
    rows = [PIPELINE_ROW, best_rival]
    periods = [
        {"hours": round_or_none(hours), **_summarise_group(holdout, seed_runs, rows, target_mask)}
        for hours, target_mask in group_by_time_since_training(holdout)
    ]
    return {"best_rival": best_rival, "periods": periods}


def _summarise_group(
    holdout: Holdout, seed_runs: Sequence[SeedRun], rows: list[str], target_mask: Bools
) -> dict[str, Any]:
    """Return the size and the accuracy tables of one group of targets."""
    metrics_by_seed = []
    for run in seed_runs:
        metrics = {row: accuracy_by_user(holdout, run.lists[row], target_mask) for row in rows}
        metrics_by_seed.append(metrics)
    estimates = BootstrapEstimates(metrics_by_seed, holdout.seed, holdout.user_weights(target_mask))
    return {
        "users": estimates.user_count,
        "targets": int(target_mask.sum()),
        **_build_tables(estimates, rows, ACCURACY_METRICS),
    }


def _summarise_ablations(holdout: Holdout, seed_runs: Sequence[SeedRun]) -> dict[str, Any]:
    """Return what each path adds to the pipeline, the largest gain first."""
    all_rows = {row for run in seed_runs for row in run.lists}
    rows = sorted(row for row in all_rows if row.startswith(ABLATION_PREFIX))
    metrics_by_seed = [_compute_ablation_metrics(holdout, run, rows) for run in seed_runs]
    weights = holdout.user_weights(holdout.is_ablation_case[holdout.target_cases])
    estimates = BootstrapEstimates(metrics_by_seed, holdout.seed, weights)

    gains = {}
    for row in rows:
        if row != ABLATION_BASELINE_ROW:
            path = row.removeprefix(ABLATION_PREFIX)
            gains[path] = estimates.differences(ABLATION_BASELINE_ROW, row, HEADLINE_METRICS)
    best_first = sorted(gains, key=lambda path: gains[path][NDCG]["difference"], reverse=True)
    return {
        "users": estimates.user_count,
        "cases": int(holdout.is_ablation_case.sum()),
        "baseline": {
            metric: estimates.mean(ABLATION_BASELINE_ROW, metric) for metric in HEADLINE_METRICS
        },
        "adds": {path: gains[path] for path in best_first},
    }


def _compute_ablation_metrics(
    holdout: Holdout, seed_run: SeedRun, rows: list[str]
) -> PerUserMetrics:
    target_mask = holdout.is_ablation_case[holdout.target_cases]
    baseline_lists = seed_run.lists[ABLATION_BASELINE_ROW]
    # A path that this seed's pipeline does not use has no ablation, and so adds nothing.
    return {
        row: accuracy_by_user(holdout, seed_run.lists.get(row, baseline_lists), target_mask)
        for row in rows
    }
