"""Click and conversion rates, for `GET /results`."""

from collections import defaultdict
from datetime import date, timedelta
from typing import Annotated, Any

from pydantic import BaseModel, Field

from nextpick.inputs import Id
from nextpick.live.bodies import StrictBody
from nextpick.measuring.sheets import (
    CLICK,
    CONVERSION,
    MEASURES,
    daily_counters_name,
    decode_counters,
    logging_counters_name,
)
from nextpick.stores.journal import ImpressionStore

LOGGING_OUTCOMES = ("logged", "dropped", "uncredited")
FACETS = ("day", "scenario", "version", "path", "position")

MeasureTotals = dict[str, float]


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
