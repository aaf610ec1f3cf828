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

from verdicts import Verdict, measured, report

from nextpick.recall.paths import PATHS
from nextpick_training.report.text import format_summary

Summary = dict[str, Any]
Target = Callable[[Summary], Verdict]

MOST_GIGABYTES = 4.0


def at_least(row: str, metric: str, least: float) -> Target:
    def judge(summary: Summary) -> Verdict:
        value = summary["results"][row][metric]
        return f"{row} {metric} of {least}", f"{value:.4f}", value >= least

    return judge


def _lead(summary: Summary, row: str) -> tuple[str, float, float]:
    lead = summary["differences"][row]["ndcg@10"]
    low, high = lead["interval"]
    return f"{lead['difference']:+.4f} ({low:+.4f} to {high:+.4f})", low, high


def above_repeat(summary: Summary) -> Verdict:
    text, low, _ = _lead(summary, "repeat")
    return "ndcg@10 above repeat, beyond noise", text, low > 0


def no_worse_than_any_path(summary: Summary) -> Verdict:
    best = max(PATHS, key=lambda name: summary["results"][name]["ndcg@10"])
    text, _, high = _lead(summary, best)
    return f"ndcg@10 no worse than {best}, within noise", text, high >= 0


@dataclass(frozen=True)
class Protocol:
    flags: str
    targets: list[Target]
    variables: dict[str, str] = field(default_factory=dict)
    infers_meanings: bool = False


PROTOCOLS = {
    "ml-1m": Protocol(
        "--split leave-one-out --minutes 20",
        [at_least("pipeline", "hr@10", 0.335), at_least("pipeline", "ndcg@10", 0.195)],
    ),
    "beauty": Protocol(
        "--split leave-one-out --minutes 10",
        [at_least("pipeline", "hr@10", 0.125), at_least("pipeline", "ndcg@10", 0.076)],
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
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("protocol", choices=PROTOCOLS)
    parser.add_argument("events")
    parser.add_argument("--save", type=Path, help="keep evaluate's JSON")
    args, flags = parser.parse_known_args()
    protocol = PROTOCOLS[args.protocol]
    command = "-m", "nextpick", "evaluate", *protocol.flags.split(), "--json", args.events, *flags
    # The published figures count every event as a positive, whatever its rating.
    variables = {} if protocol.infers_meanings else {"NEXTPICK_EVENTS__INFER": "false"}
    variables |= protocol.variables
    summary, gigabytes = measured(*command, **variables)
    if args.save:
        args.save.write_text(json.dumps(summary))
    verdicts = [target(summary) for target in protocol.targets]
    verdicts += [(f"under {MOST_GIGABYTES:g} GB", f"{gigabytes:.2f}", gigabytes < MOST_GIGABYTES)]
    print(format_summary(summary), end="\n\n")
    report(verdicts)


if __name__ == "__main__":
    main()
