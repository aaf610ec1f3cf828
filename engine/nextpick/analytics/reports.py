"""The reports of `GET /results` and `GET /experiments`."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from nextpick.analytics.counters import (
    CLICK,
    CONVERSION,
    MEASURES,
    MOMENT_VARIABLES,
    daily_counters_name,
    decode_counters,
    experiment_counters_name,
    logging_counters_name,
)
from nextpick.analytics.statistics import (
    METRIC_RATIOS,
    estimate_ratio,
    has_sample_ratio_mismatch,
    lift_interval,
)
from nextpick.config.experiments import Assignment, Experiment, ExperimentMetric
from nextpick.config.types import Id
from nextpick.data.arrays import Array
from nextpick.schemas.records import StrictBody
from nextpick.storage.impressions import ImpressionStore

LOGGING_OUTCOMES = ("logged", "dropped", "uncredited")
FACETS = ("day", "scenario", "version", "path", "position")

MeasureTotals = dict[str, float]

LiftVerdict = Literal["better", "worse", "undecided"]
MomentsByVariant = dict[str, Array]
"""By variant."""

METRIC_LABELS: dict[ExperimentMetric, str] = {
    "click_rate": "click rate",
    "conversion_rate": "conversion rate",
    "clicks_per_user": "clicks per user",
    "value_per_user": "value per user",
}
SAMPLE_RATIO_WARNING = (
    "The users are not split as the weights say, so the result cannot be trusted. "
    "Look for a variant that fails or is slow, and for workers with different configs."
)
DROPPED_LISTS_WARNING = (
    "Some lists of these days were dropped from the log, so the counts are too low. "
    "If that keeps happening, lower impressions.sample or raise impressions.max_per_day."
)


class RatesQuery(StrictBody):
    days: Annotated[int, Field(ge=1, le=366)] = Field(7, description="Up to today, in UTC.")
    scenario: Id | None = Field(None, description="Only this one. A route stands for none.")
    version: Id | None = Field(None, description="Only this one.")


class Rates(BaseModel):
    name: str
    lists: int | None = Field(description="Null for a path or a position.")
    shown: int = Field(description="Items in those lists. The rates are shares of these.")
    clicks: int
    conversions: int
    value: float
    click_rate: float
    conversion_rate: float


class Results(BaseModel):
    logged: int = Field(description="Lists, of every scenario and version.")
    dropped: int = Field(description="Lists that were sampled, and could not be logged.")
    uncredited: int = Field(description="Events that could not be looked up.")
    total: Rates
    by_day: list[Rates]
    by_scenario: list[Rates]
    by_version: list[Rates]
    by_path: list[Rates] = Field(description="An item counts for each path that found it.")
    by_position: list[Rates] = Field(description="From 1. The 100th stands for later ones too.")


def day_to_date(day: int) -> date:
    return date(1970, 1, 1) + timedelta(day)


def build_rates_report(impression_store: ImpressionStore, query: RatesQuery, today: int) -> Results:
    days = range(today - query.days + 1, today + 1)
    sheets = impression_store.read_counts(
        [name(day) for day in days for name in (daily_counters_name, logging_counters_name)]
    )
    tables = {facet: defaultdict[Any, MeasureTotals](_zeros) for facet in ("all", *FACETS)}
    for day in days:
        for (scenario, version, facet, label, measure), total in decode_counters(
            sheets[daily_counters_name(day)]
        ):
            if query.scenario in (None, scenario) and query.version in (None, version):
                whole = {"day": day_to_date(day), "scenario": scenario, "version": version}
                for table, row in ({facet: label} | (whole if facet == "all" else {})).items():
                    tables[table][row][measure] += total
    log = {
        each: sum(sheets[logging_counters_name(day)].get(each, 0) for day in days)
        for each in LOGGING_OUTCOMES
    }
    rows = {
        f"by_{facet}": [_rates(*each, facet) for each in sorted(tables[facet].items())]
        for facet in FACETS
    }
    return Results.model_validate(log | rows | {"total": _rates("all", tables["all"][""], "all")})


def _zeros() -> MeasureTotals:
    return dict.fromkeys(MEASURES, 0.0)


def _rates(name: object, sums: MeasureTotals, facet: str) -> dict[str, Any]:
    return sums | {
        "name": str(name),
        "lists": None if facet in ("path", "position") else sums["lists"],
        "click_rate": sums[CLICK] / max(sums["shown"], 1),
        "conversion_rate": sums[CONVERSION] / max(sums["shown"], 1),
    }


class Lift(BaseModel):
    lift: float | None = Field(description="The change against the control: 0.1 is 10% more.")
    interval: tuple[float, float] | None = Field(description="95%, however often it is read.")
    verdict: LiftVerdict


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
    lifts: dict[ExperimentMetric, Lift] = Field(description="Empty for the control.")
    history: list[DailyLift] = Field(description="The experiment's metric, up to each day's end.")


class ExperimentResult(BaseModel):
    name: str
    scenarios: list[str]
    metric: ExperimentMetric
    control: str
    summary: str
    warnings: list[str]
    variants: list[VariantResult]


def build_experiment_result(
    trial: Assignment, impression_store: ImpressionStore, warnings: Sequence[str] = ()
) -> ExperimentResult:
    experiment, shares = trial.experiment, trial.experiment.shares
    days = _sums_by_day(trial, impression_store)
    variants = [_variant(experiment, name, days) for name in experiment.variants]
    uneven = has_sample_ratio_mismatch(
        [each.users for each in variants], [shares[each.name] for each in variants]
    )
    dropped = any(
        each.get("dropped")
        for each in impression_store.read_counts([*map(logging_counters_name, days)]).values()
    )
    return ExperimentResult(
        name=trial.name,
        scenarios=list(experiment.scenarios),
        metric=experiment.metric,
        control=experiment.control,
        summary=" ".join(_in_words(each, experiment) for each in variants if each.lifts),
        warnings=[*warnings, *[SAMPLE_RATIO_WARNING] * uneven, *[DROPPED_LISTS_WARNING] * dropped],
        variants=variants,
    )


def compute_lift(
    moments: MomentsByVariant, variant: str, control: str, metric: ExperimentMetric
) -> Lift:
    own, base = estimate_ratio(moments[variant], metric), estimate_ratio(moments[control], metric)
    low, high = (interval := lift_interval(own, base, len(moments) - 1)) or (0, 0)
    return Lift(
        lift=own.mean / base.mean - 1 if base.mean and own.users else None,
        interval=interval,
        verdict="better" if low > 0 else "worse" if high < 0 else "undecided",
    )


def _nothing(experiment: Experiment) -> MomentsByVariant:
    return {
        name: np.zeros((len(MOMENT_VARIABLES), len(MOMENT_VARIABLES)))
        for name in experiment.variants
    }


def _sums_by_day(
    trial: Assignment, impression_store: ImpressionStore
) -> dict[int, MomentsByVariant]:
    """Each day's include those before it."""
    (sheet,) = impression_store.read_counts([experiment_counters_name(trial.key)]).values()
    gained = defaultdict[int, MomentsByVariant](lambda: _nothing(trial.experiment))
    for (day, variant, row, column), total in decode_counters(sheet):
        gained[day][variant][[row, column], [column, row]] = total
    days, sums = {}, _nothing(trial.experiment)
    for day in sorted(gained):
        days[day] = sums = {name: each + gained[day][name] for name, each in sums.items()}
    return days


def _variant(experiment: Experiment, name: str, days: dict[int, MomentsByVariant]) -> VariantResult:
    moments, control = days[max(days)] if days else _nothing(experiment), experiment.control
    sums = dict(zip(MOMENT_VARIABLES, moments[name][0].tolist(), strict=True))
    fields = {key: total if key == "value" else round(total) for key, total in sums.items()}
    fields |= {metric: estimate_ratio(moments[name], metric).mean for metric in METRIC_RATIOS}
    lifts, history = {}, []
    if name != control:
        lifts = {metric: compute_lift(moments, name, control, metric) for metric in METRIC_RATIOS}
        history = [
            DailyLift(
                day=day_to_date(day), **dict(compute_lift(each, name, control, experiment.metric))
            )
            for day, each in days.items()
        ]
    about = {"name": name, "share": experiment.shares[name], "lifts": lifts, "history": history}
    return VariantResult.model_validate(fields | about)


def _in_words(variant: VariantResult, experiment: Experiment) -> str:
    found, metric = variant.lifts[experiment.metric], METRIC_LABELS[experiment.metric]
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
