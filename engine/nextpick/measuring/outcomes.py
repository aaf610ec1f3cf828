"""An experiment's result, for `GET /experiments`."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from nextpick.data.arrays import Array
from nextpick.measuring.inference import RATIOS, estimate, is_uneven, lift_interval
from nextpick.measuring.rates import date_of
from nextpick.measuring.settings import Experiment, Metric
from nextpick.measuring.sheets import MOMENTS, entries, log_sheet, trial_sheet
from nextpick.measuring.trials import Trial
from nextpick.stores.journal import Journal

Verdict = Literal["better", "worse", "undecided"]
Moments = dict[str, Array]
"""By variant."""

IN_WORDS: dict[Metric, str] = {
    "click_rate": "click rate",
    "conversion_rate": "conversion rate",
    "clicks_per_user": "clicks per user",
    "value_per_user": "value per user",
}
UNEVEN = (
    "The users are not split as the weights say, so the result cannot be trusted. "
    "Look for a variant that fails or is slow, and for workers with different configs."
)
INCOMPLETE = (
    "Some lists of these days were dropped from the log, so the counts are too low. "
    "If that keeps happening, lower impressions.sample or raise impressions.max_per_day."
)


class Lift(BaseModel):
    lift: float | None = Field(description="The change against the control: 0.1 is 10% more.")
    interval: tuple[float, float] | None = Field(description="95%, however often it is read.")
    verdict: Verdict


class DailyLift(Lift):
    day: date


class VariantResult(BaseModel):
    name: str
    share: float
    users: int
    lists: int
    shown: int
    clicks: int
    conversions: int
    value: float
    click_rate: float
    conversion_rate: float
    clicks_per_user: float
    value_per_user: float
    lifts: dict[Metric, Lift] = Field(description="Empty for the control.")
    history: list[DailyLift] = Field(description="The experiment's metric, up to each day's end.")


class ExperimentResult(BaseModel):
    name: str
    scenarios: list[str]
    metric: Metric
    control: str
    summary: str
    warnings: list[str]
    variants: list[VariantResult]


def result_of(trial: Trial, journal: Journal, warnings: Sequence[str] = ()) -> ExperimentResult:
    experiment, shares = trial.experiment, trial.experiment.shares
    days = _sums_by_day(trial, journal)
    variants = [_variant(experiment, name, days) for name in experiment.variants]
    uneven = is_uneven([each.users for each in variants], [shares[each.name] for each in variants])
    dropped = any(each.get("dropped") for each in journal.counts([*map(log_sheet, days)]).values())
    return ExperimentResult(
        name=trial.name,
        scenarios=list(experiment.scenarios),
        metric=experiment.metric,
        control=experiment.control,
        summary=" ".join(_in_words(each, experiment) for each in variants if each.lifts),
        warnings=[*warnings, *[UNEVEN] * uneven, *[INCOMPLETE] * dropped],
        variants=variants,
    )


def lift_of(moments: Moments, variant: str, control: str, metric: Metric) -> Lift:
    own, base = estimate(moments[variant], metric), estimate(moments[control], metric)
    low, high = (interval := lift_interval(own, base, len(moments) - 1)) or (0, 0)
    return Lift(
        lift=own.mean / base.mean - 1 if base.mean and own.users else None,
        interval=interval,
        verdict="better" if low > 0 else "worse" if high < 0 else "undecided",
    )


def _nothing(experiment: Experiment) -> Moments:
    return {name: np.zeros((len(MOMENTS), len(MOMENTS))) for name in experiment.variants}


def _sums_by_day(trial: Trial, journal: Journal) -> dict[int, Moments]:
    """Each day's include those before it."""
    (sheet,) = journal.counts([trial_sheet(trial.key)]).values()
    gained = defaultdict[int, Moments](lambda: _nothing(trial.experiment))
    for (day, variant, row, column), total in entries(sheet):
        gained[day][variant][[row, column], [column, row]] = total
    days, sums = {}, _nothing(trial.experiment)
    for day in sorted(gained):
        days[day] = sums = {name: each + gained[day][name] for name, each in sums.items()}
    return days


def _variant(experiment: Experiment, name: str, days: dict[int, Moments]) -> VariantResult:
    moments, control = days[max(days)] if days else _nothing(experiment), experiment.control
    sums = dict(zip(MOMENTS, moments[name][0].tolist(), strict=True))
    fields = {key: total if key == "value" else round(total) for key, total in sums.items()}
    fields |= {metric: estimate(moments[name], metric).mean for metric in RATIOS}
    lifts, history = {}, []
    if name != control:
        lifts = {metric: lift_of(moments, name, control, metric) for metric in RATIOS}
        history = [
            DailyLift(day=date_of(day), **dict(lift_of(each, name, control, experiment.metric)))
            for day, each in days.items()
        ]
    about = {"name": name, "share": experiment.shares[name], "lifts": lifts, "history": history}
    return VariantResult.model_validate(fields | about)


def _in_words(variant: VariantResult, experiment: Experiment) -> str:
    found, metric = variant.lifts[experiment.metric], IN_WORDS[experiment.metric]
    if found.interval is None or found.lift is None:
        return f"There is too little data to compare {variant.name} with {experiment.control}."
    span = "{:+.1%} to {:+.1%}".format(*found.interval)
    if found.verdict == "undecided":
        return (
            f"{variant.name} cannot be told from {experiment.control} so far: "
            f"the change in {metric} could be anywhere from {span}."
        )
    return (
        f"{variant.name} does {found.verdict} than {experiment.control}: "
        f"the change in {metric} is {found.lift:+.1%} (95% interval {span})."
    )
