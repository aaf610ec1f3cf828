"""The summary in words and in a plain table."""

from nextpick.cli.tables import text_table
from nextpick.paths import FALLBACK
from nextpick_training.evaluation.intervals import Interval
from nextpick_training.evaluation.measures import COVERAGE, LONG_TAIL, NDCG, NOVELTY
from nextpick_training.evaluation.metrics import K
from nextpick_training.evaluation.splits import LEAST_CASES
from nextpick_training.evaluation.summary import ACCURACY, PIPELINE, Summary

TITLES = dict(zip(ACCURACY, (f"HR@{K}", f"Recall@{K}", f"NDCG@{K}", f"MRR@{K}"), strict=True)) | {
    COVERAGE: "Coverage",
    NOVELTY: "Novelty",
    LONG_TAIL: "Long tail",
}


def figure(value: float | None, metric: str = NDCG) -> str:
    if value is None:
        return "-"
    return format(value, {COVERAGE: ".1%", LONG_TAIL: ".1%", NOVELTY: ".1f"}.get(metric, ".4f"))


def span(interval: Interval, sign: str = "") -> str:
    return "-" if interval is None else " to ".join(f"{end:{sign}.4f}" for end in interval)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def outcome(summary: Summary) -> str:
    """How the pipeline's NDCG compares with that of `popular`."""
    gap = summary["differences"][FALLBACK][NDCG]
    if gap["within_noise"]:
        return "is within noise of"
    return "beats" if gap["difference"] > 0 else "does worse than"


def margin(summary: Summary) -> str:
    ours, theirs = (summary["results"][row][NDCG] for row in (PIPELINE, FALLBACK))
    gap = summary["differences"][FALLBACK][NDCG]
    text = f"{TITLES[NDCG]} is {figure(ours)} against {figure(theirs)}"
    if theirs and not gap["within_noise"]:
        change = f"{abs(ours / theirs - 1):.0%} {'higher' if ours > theirs else 'lower'}"
        text += f", {ours / theirs:.1f} times as high" if ours >= 2 * theirs else f", {change}"
    text += f" (difference {gap['difference']:+.4f}, 95% interval {span(gap['interval'], '+')})"
    if summary["users"] < LEAST_CASES:
        text += f", but a test on {counted(summary['users'], 'user')} is too small to rely on"
    return text


def verdict(summary: Summary) -> str:
    return f"The pipeline {outcome(summary)} `{FALLBACK}`: {margin(summary)}."


def plain_text(summary: Summary) -> str:
    spreads = {"95% over users": summary["intervals"]}
    about = f"{summary['split']}, {counted(summary['users'], 'user')}"
    if over_seeds := summary["seeds"]["intervals"]:
        spreads["95% over seeds"] = over_seeds
        about += f", mean of {len(summary['seeds']['runs'])} seeds"
    others = [metric for metric in TITLES if metric != NDCG]
    rows = [
        (
            row,
            figure(results[NDCG]),
            *(span(intervals[row][NDCG]) for intervals in spreads.values()),
            *(figure(results[metric], metric) for metric in others),
        )
        for row, results in summary["results"].items()
    ]
    table = text_table(("", TITLES[NDCG], *spreads, *(TITLES[each] for each in others)), rows)
    return f"Test ({about})\n{table}\n\n{verdict(summary)}"
