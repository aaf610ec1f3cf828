"""Turns the gate's findings into its verdict, and explains that verdict in words."""

from nextpick.registry.metadata import GateFindings
from nextpick_training.promotion.streak import RefusalStreak

MAX_SCORE_LOSS = 0.05
"""A version is refused if its NDCG is lower by more than this share, over the whole interval."""
MAX_MISSING_PAIR_SHARE = 0.3
"""A version is refused if it lacks more than this share of the live version's expected pairs."""
MIN_OVERLAP = 0.3
"""A version is refused if catching up kept less than this share of its lists' items."""
MAX_SHRINKAGE = 0.3
"""Data has shrunk if its number of user-item pairs has fallen by more than this share."""
MAX_SEASONAL_SHRINKAGE = 0.8
"""Of two exports with no time in common, the later may be this much smaller, as after a peak."""
MIN_HISTORY_LENGTH_RATIO = 0.5
"""In a quiet season, the median user's history keeps at least this share of its length."""


def build_verdict(findings: GateFindings, force: bool, is_lasting: bool = False) -> GateFindings:
    """Return the findings with a verdict of "passed", "forced" or "refused", and its reasons.

    `is_lasting` means that several runs have shown the live version to be out of date as a
    baseline. Then only a problem that does not depend on the live version refuses the run.
    """
    reasons = find_refusal_reasons(findings)
    if reasons and is_lasting and not _find_model_problems(findings):
        streak = RefusalStreak.model_validate(findings.streak)
        accepted = (
            f"The change is accepted as lasting, because {streak.runs} runs in a "
            f"row agree on it, their data moves on and their models are sound. {' '.join(reasons)}"
        )
        return findings.model_copy(
            update={"verdict": "passed", "reasons": [], "accepted": accepted}
        )

    if not reasons:
        verdict = "passed"
    elif force:
        verdict = "forced"
    else:
        verdict = "refused"
    return findings.model_copy(update={"verdict": verdict, "reasons": reasons})


def find_refusal_reasons(findings: GateFindings) -> list[str]:
    """Return every reason to refuse a version, each as a sentence for the user."""
    reasons = find_data_problems(findings)
    if is_score_worse(findings):
        reasons.append(
            f"It scores worse than the live version, surely by more than {MAX_SCORE_LOSS:.0%}."
        )
    return reasons + _find_model_problems(findings)


def find_data_problems(findings: GateFindings) -> list[str]:
    """Return the reasons to think that the export is truncated or scrambled."""
    if findings.explained_by is not None:
        return []
    if findings.missing_pairs > MAX_MISSING_PAIR_SHARE:
        if has_shrunk(findings):
            return [_describe_shrinkage(findings), _describe_missing_pairs(findings, "truncated")]
        return [_describe_missing_pairs(findings, "scrambled or its IDs had changed")]
    if findings.is_comparable:
        return []

    # The two exports have little time in common, so missing pairs could not show.
    if has_shrunk(findings) and not _may_be_seasonal(findings):
        return [_describe_shrinkage(findings)]
    if findings.follows_bad_export and not findings.beats_popular:
        return ["The last export was refused, and this one's models do little better than popular."]
    return []


def has_shrunk(findings: GateFindings, by: float = MAX_SHRINKAGE) -> bool:
    """Say whether the run has far fewer distinct user-item pairs than the live version."""
    pair_counts = findings.pairs
    if pair_counts is None:
        return False
    return pair_counts.candidate < (1 - by) * pair_counts.live


def is_thinned(findings: GateFindings) -> bool:
    """Say whether the run has far fewer pairs even within the period that both versions cover."""
    size_ratio = findings.size_in_period
    if size_ratio is None or not findings.is_comparable:
        return has_shrunk(findings)
    return size_ratio < 1 - MAX_SHRINKAGE


def is_score_worse(findings: GateFindings) -> bool:
    """Say whether even the best end of the score's interval is a loss of over MAX_SCORE_LOSS."""
    if findings.comparison is None:
        return False
    _, best_change = findings.comparison.interval
    return best_change < -MAX_SCORE_LOSS


def describe_scores(findings: GateFindings, validation_score: float | None) -> str:
    """Say in words how the run's NDCG compares with the live version's.

    If the comparison was skipped, the run's `validation_score` is given beside the live version's.
    """
    comparison = findings.comparison
    if comparison is None:
        return (
            f"The comparison of scores was skipped: {findings.skipped}. Each on its own "
            f"validation events, its NDCG@10 is {_format_score(validation_score)} and the live "
            f"version's is {_format_score(findings.live_validation)}."
        )

    text = (
        f"NDCG@10 on {comparison.users:,} users' new events is {comparison.candidate:.4f}, "
        f"and the live version's is {comparison.live:.4f}"
    )
    if comparison.live:
        low, high = comparison.interval
        text += f", a change of {comparison.change:+.1%} (95% interval {low:+.1%} to {high:+.1%})"
    return f"{text}."


def _find_model_problems(findings: GateFindings) -> list[str]:
    """Return the reasons to refuse a version that do not depend on the live version."""
    overlap = findings.overlap
    if overlap >= MIN_OVERLAP:
        return []
    return [
        "Catching up on the held-out events changed its lists beyond recognition: only "
        f"{overlap:.0%} of their items stayed among the best."
    ]


def _may_be_seasonal(findings: GateFindings) -> bool:
    """Say whether a smaller export looks like a quiet season.

    A quiet season has fewer users, over as long a period and with histories much as before. A
    broken job must not pass as one merely because its window has left the live version's behind.
    """
    return (
        not has_shrunk(findings, by=MAX_SEASONAL_SHRINKAGE)
        and not findings.follows_bad_export
        and findings.period_length >= 1 - MAX_SHRINKAGE
        and findings.history_length >= MIN_HISTORY_LENGTH_RATIO
    )


def _describe_missing_pairs(findings: GateFindings, likely_cause: str) -> str:
    return (
        f"{findings.missing_pairs:.0%} of the live version's user-item pairs in this period are "
        f"missing from the new events, as if the export were {likely_cause}."
    )


def _describe_shrinkage(findings: GateFindings) -> str:
    assert findings.pairs is not None
    old = findings.pairs.live
    new = findings.pairs.candidate
    return f"The distinct user-item pairs shrank by {1 - new / old:.0%}, from {old:,} to {new:,}."


def _format_score(score: float | None) -> str:
    return "none" if score is None else f"{score:.4f}"
