"""The reports of `GET /results` and `GET /experiments`, built from the stored counters."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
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
from nextpick.analytics.sample_size import (
    MIN_USERS_FOR_ESTIMATE,
    SampleSize,
    can_estimate,
    describe_need,
    estimate_sample_sizes,
    new_users_per_day,
)
from nextpick.analytics.statistics import (
    METRIC_RATIOS,
    MIN_USERS,
    estimate_ratio,
    has_sample_ratio_mismatch,
    lift_interval,
)
from nextpick.config.experiments import Assignment, Experiment, ExperimentMetric
from nextpick.config.types import Id
from nextpick.data.arrays import Array
from nextpick.schemas.records import StrictBody
from nextpick.storage.impressions import CounterGroups, ImpressionStore

LOGGING_OUTCOMES = ("logged", "dropped", "uncredited")
FACETS = ("day", "scenario", "version", "path", "position")

MeasureTotals = dict[str, float]
"""The total of each of `MEASURES`."""

LiftVerdict = Literal["better", "worse", "undecided"]
MomentsByVariant = dict[str, Array]
"""Each variant's sums of products of `MOMENT_VARIABLES`, of shape [variables, variables]."""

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
    """Which days, scenario and version a report of rates covers."""

    days: Annotated[int, Field(ge=1, le=366)] = Field(7, description="Up to today, in UTC.")
    scenario: Id | None = Field(None, description="Only this one. A route stands for none.")
    version: Id | None = Field(None, description="Only this one.")


class Rates(BaseModel):
    """The counts and rates of all lists, or of one day, scenario, version, path or position."""

    name: str
    lists: int | None = Field(description="Null for a path or a position.")
    shown: int = Field(description="Items in those lists. The rates are shares of these.")
    clicks: int
    conversions: int
    value: float
    click_rate: float
    conversion_rate: float


class Results(BaseModel):
    """How often served items were clicked and converted, overall and broken down five ways."""

    logged: int = Field(description="Lists, of every scenario and version.")
    dropped: int = Field(description="Lists that were sampled, and could not be logged.")
    uncredited: int = Field(description="Events that could not be looked up.")
    total: Rates
    by_day: list[Rates]
    by_scenario: list[Rates]
    by_version: list[Rates]
    by_path: list[Rates] = Field(description="An item counts for each path that found it.")
    by_position: list[Rates] = Field(description="From 1. The 100th stands for later ones too.")


class Lift(BaseModel):
    """How a variant compares with the control on one metric."""

    lift: float | None = Field(description="The change against the control: 0.1 is 10% more.")
    interval: tuple[float, float] | None = Field(description="95%, however often it is read.")
    verdict: LiftVerdict


class DailyLift(Lift):
    """The lift from the start of the experiment to the end of one day."""

    day: date


class VariantResult(BaseModel):
    """One variant's totals and metrics, and its lifts against the control."""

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
    needed: list[SampleSize] = Field(
        description="While it is undecided, what lifts of several sizes need for a verdict."
    )


class ExperimentResult(BaseModel):
    """An experiment's results so far, with a summary in words and any warnings."""

    name: str
    scenarios: list[str]
    metric: ExperimentMetric
    control: str
    summary: str
    warnings: list[str]
    variants: list[VariantResult]


def day_to_date(day: int) -> date:
    """Convert a number of days since 1970 to a date."""
    return date(1970, 1, 1) + timedelta(days=day)


def build_rates_report(impression_store: ImpressionStore, query: RatesQuery, today: int) -> Results:
    """Report the click and conversion rates of the query's days, overall and by each facet."""
    days = range(today - query.days + 1, today + 1)
    group_names = []
    for day in days:
        group_names += [daily_counters_name(day), logging_counters_name(day)]
    groups = impression_store.read_counts(group_names)
    totals = _sum_by_facet(groups, days, query)

    report: dict[str, Any] = {"total": _to_rates("all", totals["all"][""], facet="all")}
    for outcome in LOGGING_OUTCOMES:
        report[outcome] = sum(groups[logging_counters_name(day)].get(outcome, 0) for day in days)
    for facet in FACETS:
        rows = sorted(totals[facet].items())
        report[f"by_{facet}"] = [_to_rates(label, sums, facet) for label, sums in rows]
    return Results.model_validate(report)


def build_experiment_result(
    assignment: Assignment,
    impression_store: ImpressionStore,
    today: int,
    warnings: Sequence[str] = (),
) -> ExperimentResult:
    """Report each variant's totals and lifts, and add warnings about the data to `warnings`."""
    experiment = assignment.experiment
    moments_by_day = _cumulative_moments_by_day(assignment, impression_store)
    variants = [
        _variant_result(experiment, name, moments_by_day, today) for name in experiment.variants
    ]

    all_warnings = list(warnings)
    users = [variant.users for variant in variants]
    shares = [variant.share for variant in variants]
    if has_sample_ratio_mismatch(users, shares):
        all_warnings.append(SAMPLE_RATIO_WARNING)
    if _were_lists_dropped(impression_store, days=moments_by_day):
        all_warnings.append(DROPPED_LISTS_WARNING)

    sentences = []
    for variant in variants:
        if variant.lifts:
            sentences.append(_describe_lift(variant, experiment))
        if variant.needed:
            sentences.append(describe_need(variant.needed))
    total = _total_moments(_latest_moments(experiment, moments_by_day))
    if not can_estimate(estimate_ratio(total, experiment.metric)):
        sentences.append(
            f"Each variant needs at least {MIN_USERS} users. An estimate of users and days follows "
            f"once there are {MIN_USERS_FOR_ESTIMATE} in all and the metric is above zero."
        )
    return ExperimentResult(
        name=assignment.name,
        scenarios=list(experiment.scenarios),
        metric=experiment.metric,
        control=experiment.control,
        summary=" ".join(sentences),
        warnings=all_warnings,
        variants=variants,
    )


def compute_lift(
    moments: MomentsByVariant, variant: str, control: str, metric: ExperimentMetric
) -> Lift:
    """Compare a variant with the control. It is better or worse only if the interval excludes 0."""
    variant_estimate = estimate_ratio(moments[variant], metric)
    control_estimate = estimate_ratio(moments[control], metric)
    lift = None
    if control_estimate.mean and variant_estimate.users:
        lift = variant_estimate.mean / control_estimate.mean - 1
    interval = lift_interval(variant_estimate, control_estimate, comparisons=len(moments) - 1)
    verdict: LiftVerdict = "undecided"
    if interval is not None:
        low, high = interval
        if low > 0:
            verdict = "better"
        elif high < 0:
            verdict = "worse"
    return Lift(lift=lift, interval=interval, verdict=verdict)


def _sum_by_facet(
    groups: CounterGroups, days: range, query: RatesQuery
) -> dict[str, dict[Any, MeasureTotals]]:
    """Sum the daily counters that match the query, by facet and then by label."""
    totals: dict[str, dict[Any, MeasureTotals]] = {
        facet: defaultdict(_zero_totals) for facet in ("all", *FACETS)
    }
    for day in days:
        for key, count in decode_counters(groups[daily_counters_name(day)]):
            scenario, version, facet, label, measure = key
            if query.scenario not in (None, scenario) or query.version not in (None, version):
                continue
            totals[facet][label][measure] += count
            if facet == "all":
                # These three facets have no counters of their own.
                totals["day"][day_to_date(day)][measure] += count
                totals["scenario"][scenario][measure] += count
                totals["version"][version][measure] += count
    return totals


def _zero_totals() -> MeasureTotals:
    return dict.fromkeys(MEASURES, 0.0)


def _to_rates(label: object, sums: MeasureTotals, facet: str) -> dict[str, Any]:
    """Return the fields of one `Rates` row."""
    shown = max(sums["shown"], 1)
    return sums | {
        "name": str(label),
        "lists": None if facet in ("path", "position") else sums["lists"],
        "click_rate": sums[CLICK] / shown,
        "conversion_rate": sums[CONVERSION] / shown,
    }


def _were_lists_dropped(impression_store: ImpressionStore, days: Iterable[int]) -> bool:
    groups = impression_store.read_counts([logging_counters_name(day) for day in days])
    return any(counters.get("dropped") for counters in groups.values())


def _zero_moments(experiment: Experiment) -> MomentsByVariant:
    size = len(MOMENT_VARIABLES)
    return {variant: np.zeros((size, size)) for variant in experiment.variants}


def _cumulative_moments_by_day(
    assignment: Assignment, impression_store: ImpressionStore
) -> dict[int, MomentsByVariant]:
    """Return the moments from the experiment's start up to the end of each day that has data."""
    experiment = assignment.experiment
    group = experiment_counters_name(assignment.key)
    counters = impression_store.read_counts([group])[group]
    daily = defaultdict[int, MomentsByVariant](lambda: _zero_moments(experiment))
    for (day, variant, row, column), total in decode_counters(counters):
        matrix = daily[day][variant]
        matrix[row, column] = total
        matrix[column, row] = total
    cumulative = {}
    running = _zero_moments(experiment)
    for day in sorted(daily):
        running = {variant: matrix + daily[day][variant] for variant, matrix in running.items()}
        cumulative[day] = running
    return cumulative


def _latest_moments(
    experiment: Experiment, moments_by_day: dict[int, MomentsByVariant]
) -> MomentsByVariant:
    return moments_by_day[max(moments_by_day)] if moments_by_day else _zero_moments(experiment)


def _variant_result(
    experiment: Experiment, name: str, moments_by_day: dict[int, MomentsByVariant], today: int
) -> VariantResult:
    moments = _latest_moments(experiment, moments_by_day)
    fields: dict[str, Any] = {"name": name, "share": experiment.shares[name]}
    sums = moments[name][0].tolist()
    for variable, total in zip(MOMENT_VARIABLES, sums, strict=True):
        fields[variable] = total if variable == "value" else round(total)
    for metric in METRIC_RATIOS:
        fields[metric] = estimate_ratio(moments[name], metric).mean

    control = experiment.control
    lifts = {}
    history = []
    needed = []
    if name != control:
        lifts = {metric: compute_lift(moments, name, control, metric) for metric in METRIC_RATIOS}
        for day, moments_so_far in moments_by_day.items():
            lift = compute_lift(moments_so_far, name, control, experiment.metric)
            history.append(DailyLift(day=day_to_date(day), **dict(lift)))
        if lifts[experiment.metric].verdict == "undecided":
            needed = _estimate_need(experiment, name, moments_by_day, today)
    fields |= {"lifts": lifts, "history": history, "needed": needed}
    return VariantResult.model_validate(fields)


def _estimate_need(
    experiment: Experiment, name: str, moments_by_day: dict[int, MomentsByVariant], today: int
) -> list[SampleSize]:
    """Estimate what a variant's comparison with the control needs, from all users so far."""
    total = _total_moments(_latest_moments(experiment, moments_by_day))
    users_by_day = {day: _total_moments(moments)[0, 0] for day, moments in moments_by_day.items()}
    return estimate_sample_sizes(
        estimate_ratio(total, experiment.metric),
        shares=(experiment.shares[name], experiment.shares[experiment.control]),
        comparisons=len(experiment.variants) - 1,
        users_so_far=round(total[0, 0]),
        users_per_day=new_users_per_day(users_by_day, today),
    )


def _total_moments(moments: MomentsByVariant) -> Array:
    return np.asarray(np.sum(list(moments.values()), axis=0))


def _describe_lift(variant: VariantResult, experiment: Experiment) -> str:
    """Say in one sentence how a variant compares with the control on the experiment's metric."""
    result = variant.lifts[experiment.metric]
    metric = METRIC_LABELS[experiment.metric]
    if result.interval is None or result.lift is None:
        return f"There is too little data to compare {variant.name} with {experiment.control}."
    low, high = result.interval
    span = f"{low:+.1%} to {high:+.1%}"
    if result.verdict == "undecided":
        return (
            f"{variant.name} cannot be told from {experiment.control} so far: "
            f"the change in {metric} could be anywhere from {span}."
        )
    return (
        f"{variant.name} does {result.verdict} than {experiment.control}: "
        f"the change in {metric} is {result.lift:+.1%} (95% interval {span})."
    )
