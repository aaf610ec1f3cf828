"""From the gate's findings to its verdict, and to words."""

from typing import Any

MAX_SCORE_LOSS, MAX_SHRINKAGE, MAX_MISSING_PAIR_SHARE, MIN_OVERLAP = 0.05, 0.3, 0.3, 0.3
MAX_SEASONAL_SHRINKAGE = 0.8
"""Of two exports with no time in common, the later may be this much smaller, as after a peak."""
MIN_HISTORY_LENGTH_RATIO = 0.5
MIN_COMPARABLE_PAIRS = 100
"""With fewer pairs in common, two exports can be compared only by their size."""

GateFindings = dict[str, Any]


def build_verdict(findings: GateFindings, force: bool, is_lasting: bool = False) -> GateFindings:
    """With `is_lasting`, several runs have shown that the live version is a bad yardstick."""
    reasons = find_refusal_reasons(findings)
    if reasons and is_lasting and not _own_faults(findings):
        accepted = (
            f"The change is accepted as lasting, because {findings['streak']['runs']} runs in a "
            f"row agree on it, their data moves on and their models are sound. {' '.join(reasons)}"
        )
        return {"verdict": "passed", "reasons": [], "accepted": accepted, **findings}
    verdict = "passed" if not reasons else "forced" if force else "refused"
    return {"verdict": verdict, "reasons": reasons, **findings}


def find_refusal_reasons(findings: GateFindings) -> list[str]:
    """Every reason to refuse a version."""
    reasons = find_data_problems(findings)
    if is_score_worse(findings):
        reasons.append(
            f"It scores worse than the live version, surely by more than {MAX_SCORE_LOSS:.0%}."
        )
    return reasons + _own_faults(findings)


def find_data_problems(findings: GateFindings) -> list[str]:
    """The reasons to think that the export is truncated or scrambled."""
    if "explained_by" in findings:
        return []
    missing = findings["missing_pairs"]
    if missing > MAX_MISSING_PAIR_SHARE:
        cause = "truncated" if has_shrunk(findings) else "scrambled or its IDs had changed"
        reason = (
            f"{missing:.0%} of the live version's user-item pairs in this period are missing from "
            f"the new events, as if the export were {cause}."
        )
        return [_shrinkage(findings), reason] if has_shrunk(findings) else [reason]
    if _is_comparable(findings):
        return []
    if has_shrunk(findings) and not _may_be_seasonal(findings):
        return [_shrinkage(findings)]
    if findings.get("follows_bad_export") and not findings["beats_popular"]:
        return ["The last export was refused, and this one's models do little better than popular."]
    return []


def has_shrunk(findings: GateFindings, by: float = MAX_SHRINKAGE) -> bool:
    """Whether the run has far fewer distinct user-item pairs than the live version."""
    pairs = findings.get("pairs")
    return bool(pairs and pairs["candidate"] < (1 - by) * pairs["live"])


def is_thinned(findings: GateFindings) -> bool:
    """Whether the run has far fewer pairs even within the period that both cover."""
    size = findings["size_in_period"]
    if size is None or not _is_comparable(findings):
        return has_shrunk(findings)
    return bool(size < 1 - MAX_SHRINKAGE)


def is_score_worse(findings: GateFindings) -> bool:
    return "comparison" in findings and findings["comparison"]["interval"][1] < -MAX_SCORE_LOSS


def _is_comparable(findings: GateFindings) -> bool:
    """Whether the two exports have enough time in common for missing pairs to show."""
    if "comparable" not in findings:
        return True
    return bool(findings["comparable"] >= min(MIN_COMPARABLE_PAIRS, findings["exported"] / 2))


def _may_be_seasonal(findings: GateFindings) -> bool:
    """A quiet season has fewer users, over as long a period and with histories much as before.

    A broken job must not pass as one merely because its window has left the live version's behind.
    """
    return bool(
        not has_shrunk(findings, MAX_SEASONAL_SHRINKAGE)
        and not findings.get("follows_bad_export")
        and findings["period_length"] >= 1 - MAX_SHRINKAGE
        and findings["history_length"] >= MIN_HISTORY_LENGTH_RATIO
    )


def _shrinkage(findings: GateFindings) -> str:
    new, old = findings["pairs"]["candidate"], findings["pairs"]["live"]
    return f"The distinct user-item pairs shrank by {1 - new / old:.0%}, from {old:,} to {new:,}."


def _own_faults(findings: GateFindings) -> list[str]:
    """The reasons that do not rest on the live version."""
    overlap = findings.get("overlap", 1)
    if overlap >= MIN_OVERLAP:
        return []
    return [
        "Catching up on the held-out events changed its lists beyond recognition: only "
        f"{overlap:.0%} of their items stayed among the best."
    ]


def describe_scores(findings: GateFindings, own_validation: float | None) -> str:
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
