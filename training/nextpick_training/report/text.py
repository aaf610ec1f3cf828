"""Formats an evaluation's summary as sentences, and as a plain table for the terminal."""

from nextpick.recall.paths import FALLBACK_PATH
from nextpick.util.console import text_table
from nextpick_training.common.metrics import K
from nextpick_training.common.splits import MIN_VALIDATION_CASES
from nextpick_training.evaluation.intervals import Interval
from nextpick_training.evaluation.user_metrics import (
    COVERAGE,
    HR,
    LONG_TAIL,
    MRR,
    NDCG,
    NOVELTY,
    RECALL,
)
from nextpick_training.report.summary import PIPELINE_ROW, EvaluationSummary

METRIC_TITLES = {
    HR: f"HR@{K}",
    RECALL: f"Recall@{K}",
    NDCG: f"NDCG@{K}",
    MRR: f"MRR@{K}",
    COVERAGE: "Coverage",
    NOVELTY: "Novelty",
    LONG_TAIL: "Long tail",
}
METRIC_FORMATS = {COVERAGE: ".1%", LONG_TAIL: ".1%", NOVELTY: ".1f"}
DEFAULT_METRIC_FORMAT = ".4f"
TASK_TABLE_TITLES = {"short_histories": "Short histories", "similar": "Similar items"}


def format_summary(summary: EvaluationSummary) -> str:
    """Return what `evaluate` prints: the results table, those of the tasks, and the verdict."""
    about = f"{summary['split']}, {format_count(summary['users'], 'user')}"
    if summary["replay"]:
        about += f", mean over {format_count(summary['cases'], 'case')}"
    interval_columns = {"95% over users": summary["intervals"]}
    seeds = summary["seeds"]
    if seeds["intervals"]:
        about += f", mean of {len(seeds['runs'])} seeds"
        interval_columns["95% over seeds"] = seeds["intervals"]

    # NDCG comes first, and is the only metric whose intervals are shown.
    other_metrics = [metric for metric in METRIC_TITLES if metric != NDCG]
    other_titles = [METRIC_TITLES[metric] for metric in other_metrics]
    header = ("", METRIC_TITLES[NDCG], *interval_columns, *other_titles)
    lines = []
    for row, results in summary["results"].items():
        line = [row, format_metric(results[NDCG])]
        line += [format_interval(column[row][NDCG]) for column in interval_columns.values()]
        line += [format_metric(results[metric], metric) for metric in other_metrics]
        lines.append(line)
    sections = [f"Test ({about})\n{text_table(header, lines)}"]
    for key, title in TASK_TABLE_TITLES.items():
        if summary[key]:
            sections.append(f"{title}\n{text_table(*task_table(summary, key))}")
    return "\n\n".join([*sections, describe_verdict(summary)])


def task_table(summary: EvaluationSummary, key: str) -> tuple[list[str], list[list[str]]]:
    """Return the header and the lines of the table that has a row for each task under `key`."""
    other_metrics = (HR, RECALL, MRR)
    other_titles = [METRIC_TITLES[metric] for metric in other_metrics]
    header = ["", METRIC_TITLES[NDCG], "95% over users", *other_titles, "Cases"]
    lines = []
    for name, task in summary[key].items():
        results = task["results"]
        line = [name, format_metric(results[NDCG]), format_interval(task["intervals"][NDCG])]
        line += [format_metric(results[metric]) for metric in other_metrics]
        lines.append([*line, f"{task['cases']:,}"])
    return header, lines


def baseline_row(summary: EvaluationSummary) -> str:
    """Return the row that the verdict compares with: a replay's best rival, or else `popular`."""
    replay = summary["replay"]
    return str(replay["best_rival"]) if replay else FALLBACK_PATH


def describe_verdict(summary: EvaluationSummary) -> str:
    """Say in one sentence how the pipeline compares with the baseline."""
    baseline = f"`{baseline_row(summary)}`"
    if summary["replay"]:
        baseline = f"the best simple rival, {baseline}"
    return f"The pipeline {describe_outcome(summary)} {baseline}: {describe_margin(summary)}."


def describe_outcome(summary: EvaluationSummary) -> str:
    """Return the verb that fits between "The pipeline" and the baseline, judging by NDCG."""
    lead = summary["differences"][baseline_row(summary)][NDCG]
    if lead["within_noise"]:
        return "is within noise of"
    return "beats" if lead["difference"] > 0 else "does worse than"


def describe_margin(summary: EvaluationSummary) -> str:
    """Give the NDCG of the pipeline and of the baseline, their difference and its interval."""
    pipeline = summary["results"][PIPELINE_ROW][NDCG]
    baseline = summary["results"][baseline_row(summary)][NDCG]
    lead = summary["differences"][baseline_row(summary)][NDCG]

    text = f"{METRIC_TITLES[NDCG]} is {format_metric(pipeline)} against {format_metric(baseline)}"
    if baseline and not lead["within_noise"]:
        text += f", {_describe_ratio(pipeline, baseline)}"
    interval = format_interval(lead["interval"], sign="+")
    text += f" (difference {lead['difference']:+.4f}, 95% interval {interval})"
    if summary["users"] < MIN_VALIDATION_CASES:
        text += f", but a test on {format_count(summary['users'], 'user')} is too small to rely on"
    return text


def format_metric(value: float | None, metric: str = NDCG) -> str:
    """Format a value in the way that suits its metric, or give a dash if there is no value."""
    if value is None:
        return "-"
    return format(value, METRIC_FORMATS.get(metric, DEFAULT_METRIC_FORMAT))


def format_interval(interval: Interval, sign: str = "") -> str:
    """Format an interval as "low to high". With `sign="+"`, positive bounds show their sign."""
    if interval is None:
        return "-"
    low, high = interval
    return f"{low:{sign}.4f} to {high:{sign}.4f}"


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 user" or "1,200 users"."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def _describe_ratio(score: float, baseline: float) -> str:
    ratio = score / baseline
    if score >= 2 * baseline:
        return f"{ratio:.1f} times as high"
    direction = "higher" if score > baseline else "lower"
    return f"{abs(ratio - 1):.0%} {direction}"
