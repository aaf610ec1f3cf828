"""Simulated experiments that are looked at every day, judged as `GET /experiments` judges them.

    python benchmarks/experiments.py [--runs 1000]

Users come back on many days, differ widely in how much they see and click, and spend amounts with
a long tail. The exit status is 1 if a target is missed.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from verdicts import Verdict, report

from nextpick.analytics.reports import MomentsByVariant, compute_lift
from nextpick.analytics.statistics import METRIC_RATIOS, has_sample_ratio_mismatch

USERS, DAYS, PLANTED = 6000, 28, 0.3


def days_of(seed: int, lift: float, share: float = 0.5) -> Iterator[MomentsByVariant]:
    rng = np.random.default_rng(seed)
    is_new = rng.random(USERS) < share
    visits, eagerness = rng.lognormal(-1.5, 1.0, USERS), rng.beta(0.8, 25, USERS)
    totals = np.zeros((USERS, 6))
    for _ in range(DAYS):
        lists = rng.poisson(visits)
        came = np.flatnonzero(lists)
        clicks = rng.binomial(10 * lists[came], eagerness[came] * (1 + lift * is_new[came]))
        orders = rng.binomial(clicks, 0.15)
        value = orders * rng.lognormal(3, 1, len(came))
        totals[came, 0] = 1
        totals[came, 1:] += np.column_stack((lists[came], 10 * lists[came], clicks, orders, value))
        own, control = totals[is_new], totals[~is_new]
        yield {"new": own.T @ own, "control": control.T @ control}


def false_alarms(runs: int, share: float) -> Iterator[Verdict]:
    alarms = dict.fromkeys([*METRIC_RATIOS, "split"], 0)
    for seed in range(runs):
        days = list(days_of(seed, 0, share))
        for metric in METRIC_RATIOS:
            verdicts = {compute_lift(day, "new", "control", metric).verdict for day in days}
            alarms[metric] += verdicts != {"undecided"}
        users = ([day["new"][0, 0], day["control"][0, 0]] for day in days)
        alarms["split"] += any(
            has_sample_ratio_mismatch(each, [share, 1 - share]) for each in users
        )
    for name, count in alarms.items():
        wanted = f"equal variants ({share:.0%} new) ever differ in at most 5%: {name}"
        yield wanted, f"{count / runs:.1%}", count <= 0.05 * runs


def planted_lift(runs: int) -> Iterator[Verdict]:
    found = covered = 0
    for seed in range(runs):
        lifts = [
            compute_lift(day, "new", "control", "click_rate") for day in days_of(seed, PLANTED)
        ]
        found += any(each.verdict == "better" for each in lifts)
        covered += all(i[0] <= PLANTED <= i[1] for each in lifts if (i := each.interval))
    yield f"a lift of {PLANTED:.0%} is found in 80%", f"{found / runs:.1%}", found >= 0.8 * runs
    yield "every day's interval covers it in 95%", f"{covered / runs:.1%}", covered >= 0.95 * runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    report(
        [*(v for share in (0.5, 0.1, 0.9) for v in false_alarms(runs, share)), *planted_lift(runs)]
    )


if __name__ == "__main__":
    main()
