"""From the gate's findings to its verdict, and to words."""

from collections.abc import Iterator
from typing import Any

MOST_LOSS, MOST_SHRINKAGE, MOST_MISSING, LEAST_OVERLAP = 0.05, 0.3, 0.3, 0.3

Findings = dict[str, Any]


def verdict_on(findings: Findings, force: bool) -> Findings:
    reasons = list(_reasons(findings))
    verdict = "passed" if not reasons else "forced" if force else "refused"
    return {"verdict": verdict, "reasons": reasons, **findings}


def scores_worse(findings: Findings) -> bool:
    return "comparison" in findings and findings["comparison"]["interval"][1] < -MOST_LOSS


def _reasons(findings: Findings) -> Iterator[str]:
    new, old = findings["events"]["candidate"], findings["events"]["live"]
    if new < (1 - MOST_SHRINKAGE) * old:
        yield f"The training events shrank by {1 - new / old:.0%}, from {old:,} to {new:,}."
    if (missing := findings["missing_pairs"]) > MOST_MISSING:
        yield (
            f"{missing:.0%} of the live version's user-item pairs in this period are missing from "
            "the new events, as if the export were scrambled or its IDs had changed."
        )
    if scores_worse(findings):
        yield f"It scores worse than the live version, surely by more than {MOST_LOSS:.0%}."
    if (overlap := findings.get("overlap", 1)) < LEAST_OVERLAP:
        yield (
            "Catching up on the held-out events changed its lists beyond recognition: only "
            f"{overlap:.0%} of their items stayed among the best."
        )


def scores_in_words(findings: Findings, own_validation: float | None) -> str:
    if found := findings.get("comparison"):
        low, high = found["interval"]
        change = f", a change of {found['change']:+.1%} (95% interval {low:+.1%} to {high:+.1%})"
        return (
            f"NDCG@10 on {found['users']:,} users' new events is {found['candidate']:.4f}, and the "
            f"live version's is {found['live']:.4f}{change if found['live'] else ''}."
        )
    own, live = (
        "none" if each is None else f"{each:.4f}"
        for each in (own_validation, findings["live_validation"])
    )
    return (
        f"The comparison of scores was skipped: {findings['skipped']}. Each on its own validation "
        f"events, its NDCG@10 is {own} and the live version's is {live}."
    )
