"""Simulated experiments that are looked at every day, judged as `GET /experiments` judges them.

    python benchmarks/experiments.py [--runs 1000]

Users come back on many days, differ widely in how much they see and click, and spend amounts with
a long tail. The exit status is 1 if a target is missed.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from verdicts import Verdict, report_and_exit

from nextpick.analytics.reports import MomentsByVariant, compute_lift
from nextpick.analytics.statistics import METRIC_RATIOS, has_sample_ratio_mismatch

USERS = 6000
DAYS = 28
ITEMS_PER_LIST = 10
ORDERS_PER_CLICK = 0.15
PLANTED_LIFT = 0.3
NEW_VARIANT_SHARES = (0.5, 0.1, 0.9)

MAX_FALSE_ALARM_RATE = 0.05
MIN_POWER = 0.8
MIN_INTERVAL_COVERAGE = 0.95


def simulate_days(seed: int, lift: float, new_share: float = 0.5) -> Iterator[MomentsByVariant]:
    """Simulate one experiment, and yield each variant's moments as they stand after each day.

    `new_share` of the users get the variant "new", which raises their click chance by `lift`.
    """
    rng = np.random.default_rng(seed)
    is_new = rng.random(USERS) < new_share
    visit_rates = rng.lognormal(mean=-1.5, sigma=1.0, size=USERS)
    click_chances = rng.beta(a=0.8, b=25, size=USERS) * (1 + lift * is_new)
    # For each user: 1 once they have come, then lists, items shown, clicks, orders and value.
    totals = np.zeros((USERS, 6))
    for _ in range(DAYS):
        lists = rng.poisson(visit_rates)
        visitors = np.flatnonzero(lists)
        shown = ITEMS_PER_LIST * lists[visitors]
        clicks = rng.binomial(shown, click_chances[visitors])
        orders = rng.binomial(clicks, ORDERS_PER_CLICK)
        value = orders * rng.lognormal(mean=3, sigma=1, size=len(visitors))
        totals[visitors, 0] = 1
        totals[visitors, 1:] += np.column_stack((lists[visitors], shown, clicks, orders, value))
        new = totals[is_new]
        control = totals[~is_new]
        yield {"new": new.T @ new, "control": control.T @ control}


def check_false_alarms(runs: int, new_share: float) -> Iterator[Verdict]:
    """Check how often two equal variants seem to differ, in a metric or in size, on any day."""
    alarms = dict.fromkeys([*METRIC_RATIOS, "split"], 0)
    expected_shares = [new_share, 1 - new_share]
    for seed in range(runs):
        days = list(simulate_days(seed, lift=0, new_share=new_share))
        for metric in METRIC_RATIOS:
            verdicts = {compute_lift(day, "new", "control", metric).verdict for day in days}
            if verdicts != {"undecided"}:
                alarms[metric] += 1
        user_counts = [[day["new"][0, 0], day["control"][0, 0]] for day in days]
        if any(has_sample_ratio_mismatch(counts, expected_shares) for counts in user_counts):
            alarms["split"] += 1

    for name, count in alarms.items():
        yield Verdict(
            f"equal variants ({new_share:.0%} new) ever differ in at most "
            f"{MAX_FALSE_ALARM_RATE:.0%}: {name}",
            f"{count / runs:.1%}",
            count <= MAX_FALSE_ALARM_RATE * runs,
        )


def check_planted_lift(runs: int) -> Iterator[Verdict]:
    """Check how often a real lift is found, and how often every day's interval contains it."""
    found_count = 0
    covered_count = 0
    for seed in range(runs):
        days = simulate_days(seed, PLANTED_LIFT)
        lifts = [compute_lift(day, "new", "control", "click_rate") for day in days]
        if any(lift.verdict == "better" for lift in lifts):
            found_count += 1
        intervals = [lift.interval for lift in lifts if lift.interval]
        if all(low <= PLANTED_LIFT <= high for low, high in intervals):
            covered_count += 1

    yield Verdict(
        f"a lift of {PLANTED_LIFT:.0%} is found in {MIN_POWER:.0%}",
        f"{found_count / runs:.1%}",
        found_count >= MIN_POWER * runs,
    )
    yield Verdict(
        f"every day's interval covers it in {MIN_INTERVAL_COVERAGE:.0%}",
        f"{covered_count / runs:.1%}",
        covered_count >= MIN_INTERVAL_COVERAGE * runs,
    )


def main() -> None:
    """Run the command line that the module's docstring describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    verdicts: list[Verdict] = []
    for new_share in NEW_VARIANT_SHARES:
        verdicts += check_false_alarms(runs, new_share)
    verdicts += check_planted_lift(runs)
    report_and_exit(verdicts)


if __name__ == "__main__":
    main()
