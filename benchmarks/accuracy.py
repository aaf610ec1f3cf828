"""Run `nextpick evaluate` under one protocol, and set its figures beside the project's targets.

    python benchmarks/accuracy.py PROTOCOL EVENTS [--save FILE.json] [evaluate's flags]

The exit status is 1 if a target is missed.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from verdicts import Verdict, report_and_exit, run_and_measure

from nextpick.recall.paths import PATHS
from nextpick_training.report.summary import EvaluationSummary
from nextpick_training.report.text import format_summary

MAX_GIGABYTES = 4.0

Target = Callable[[EvaluationSummary], Verdict]


@dataclass(frozen=True)
class Protocol:
    """One way to run `nextpick evaluate`, and the targets that its results should meet."""

    flags: str
    targets: list[Target]
    variables: dict[str, str] = field(default_factory=dict)
    """Environment variables for the run."""
    infers_meanings: bool = False
    """Whether ratings and event types may decide which events are positives."""


def at_least(row: str, metric: str, minimum: float) -> Target:
    """Make the target that one row of the results reaches a minimum in one metric."""

    def check(summary: EvaluationSummary) -> Verdict:
        value = summary["results"][row][metric]
        return Verdict(f"{row} {metric} of {minimum}", f"{value:.4f}", value >= minimum)

    return check


def above_repeat(summary: EvaluationSummary) -> Verdict:
    """Check that the pipeline beats the `repeat` path by more than noise."""
    lead = summary["differences"]["repeat"]["ndcg@10"]
    low, _ = lead["interval"]
    return Verdict("ndcg@10 above repeat, beyond noise", _format_lead(lead), low > 0)


def no_worse_than_any_path(summary: EvaluationSummary) -> Verdict:
    """Check that the best single path does not beat the pipeline by more than noise."""
    scored_paths = [name for name in PATHS if name in summary["results"]]
    best_path = max(scored_paths, key=lambda name: summary["results"][name]["ndcg@10"])
    lead = summary["differences"][best_path]["ndcg@10"]
    _, high = lead["interval"]
    target = f"ndcg@10 no worse than {best_path}, within noise"
    return Verdict(target, _format_lead(lead), high >= 0)


def _format_lead(lead: dict[str, Any]) -> str:
    low, high = lead["interval"]
    return f"{lead['difference']:+.4f} ({low:+.4f} to {high:+.4f})"


PROTOCOLS = {
    "ml-1m": Protocol(
        "--split leave-one-out --minutes 20",
        [at_least("pipeline", "hr@10", 0.335), at_least("pipeline", "ndcg@10", 0.195)],
    ),
    "beauty": Protocol(
        "--split leave-one-out --minutes 10",
        [at_least("pipeline", "hr@10", 0.125), at_least("pipeline", "ndcg@10", 0.076)],
    ),
    "beauty-text": Protocol(
        "--split leave-one-out --minutes 10 --text-model Xenova/all-MiniLM-L6-v2",
        [at_least("pipeline", "hr@10", 0.143), at_least("pipeline", "ndcg@10", 0.086)],
    ),
    "ml-1m-sampled": Protocol(
        "--split sampled --minutes 20",
        [
            at_least("ibcf", "hr@10", 0.64),
            at_least("mf", "hr@10", 0.6719),
            at_least("two_tower", "hr@10", 0.7171),
            at_least("sasrec", "hr@10", 0.8647),
        ],
    ),
    "ml-1m-id-only": Protocol(
        "--split sampled --minutes 20",
        [at_least("two_tower", "hr@10", 0.7003)],
        {"NEXTPICK_TWO_TOWER__ATTRIBUTES": "false"},
    ),
    "temporal": Protocol("--split temporal", [no_worse_than_any_path], infers_meanings=True),
    "repeat": Protocol("--split temporal --seen allow", [above_repeat], infers_meanings=True),
}


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("protocol", choices=PROTOCOLS)
    parser.add_argument("events")
    parser.add_argument("--save", type=Path, help="keep evaluate's JSON")
    args, extra_flags = parser.parse_known_args()
    protocol = PROTOCOLS[args.protocol]

    # The figures are for known customers, so rows without a user are left out.
    variables = {"NEXTPICK_GUESTS": "false"}
    if not protocol.infers_meanings:
        # The published figures count every event as a positive, whatever its rating.
        variables["NEXTPICK_EVENTS__INFER"] = "false"
    variables |= protocol.variables
    arguments = [*protocol.flags.split(), "--json", args.events, *extra_flags]
    summary, gigabytes = run_and_measure("-m", "nextpick", "evaluate", *arguments, **variables)
    if args.save:
        args.save.write_text(json.dumps(summary))

    verdicts = [target(summary) for target in protocol.targets]
    memory = Verdict(f"under {MAX_GIGABYTES:g} GB", f"{gigabytes:.2f}", gigabytes < MAX_GIGABYTES)
    print(format_summary(summary), end="\n\n")
    report_and_exit([*verdicts, memory])


if __name__ == "__main__":
    main()
