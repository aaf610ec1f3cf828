"""The summary in words and in a plain table."""

from nextpick.recall.paths import FALLBACK_PATH
from nextpick.util.console import text_table
from nextpick_training.common.metrics import K
from nextpick_training.common.splits import MIN_VALIDATION_CASES
from nextpick_training.evaluation.intervals import Interval
from nextpick_training.evaluation.user_metrics import COVERAGE, LONG_TAIL, NDCG, NOVELTY
from nextpick_training.report.summary import ACCURACY_METRICS, PIPELINE_ROW, EvaluationSummary

METRIC_TITLES = dict(
    zip(ACCURACY_METRICS, (f"HR@{K}", f"Recall@{K}", f"NDCG@{K}", f"MRR@{K}"), strict=True)
) | {
    COVERAGE: "Coverage",
    NOVELTY: "Novelty",
    LONG_TAIL: "Long tail",
}


def format_metric(value: float | None, metric: str = NDCG) -> str:
    if value is None:
        return "-"
    return format(value, {COVERAGE: ".1%", LONG_TAIL: ".1%", NOVELTY: ".1f"}.get(metric, ".4f"))


def format_interval(interval: Interval, sign: str = "") -> str:
    return "-" if interval is None else " to ".join(f"{end:{sign}.4f}" for end in interval)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_outcome(summary: EvaluationSummary) -> str:
    """How the pipeline's NDCG compares with that of `popular`."""
    gap = summary["differences"][FALLBACK_PATH][NDCG]
    if gap["within_noise"]:
        return "is within noise of"
    return "beats" if gap["difference"] > 0 else "does worse than"


def describe_margin(summary: EvaluationSummary) -> str:
    ours, theirs = (summary["results"][row][NDCG] for row in (PIPELINE_ROW, FALLBACK_PATH))
    gap = summary["differences"][FALLBACK_PATH][NDCG]
    text = f"{METRIC_TITLES[NDCG]} is {format_metric(ours)} against {format_metric(theirs)}"
    if theirs and not gap["within_noise"]:
        change = f"{abs(ours / theirs - 1):.0%} {'higher' if ours > theirs else 'lower'}"
        text += f", {ours / theirs:.1f} times as high" if ours >= 2 * theirs else f", {change}"
    text += f" (difference {gap['difference']:+.4f}, 95% interval {format_interval(gap['interval'], '+')})"
    if summary["users"] < MIN_VALIDATION_CASES:
        text += f", but a test on {format_count(summary['users'], 'user')} is too small to rely on"
    return text


def describe_verdict(summary: EvaluationSummary) -> str:
    return (
        f"The pipeline {describe_outcome(summary)} `{FALLBACK_PATH}`: {describe_margin(summary)}."
    )


def format_summary(summary: EvaluationSummary) -> str:
    spreads = {"95% over users": summary["intervals"]}
    about = f"{summary['split']}, {format_count(summary['users'], 'user')}"
    if over_seeds := summary["seeds"]["intervals"]:
        spreads["95% over seeds"] = over_seeds
        about += f", mean of {len(summary['seeds']['runs'])} seeds"
    others = [metric for metric in METRIC_TITLES if metric != NDCG]
    rows = [
        (
            row,
            format_metric(results[NDCG]),
            *(format_interval(intervals[row][NDCG]) for intervals in spreads.values()),
            *(format_metric(results[metric], metric) for metric in others),
        )
        for row, results in summary["results"].items()
    ]
    table = text_table(
        ("", METRIC_TITLES[NDCG], *spreads, *(METRIC_TITLES[each] for each in others)), rows
    )
    return f"Test ({about})\n{table}\n\n{describe_verdict(summary)}"
