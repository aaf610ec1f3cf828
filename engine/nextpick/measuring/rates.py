"""Click and conversion rates, for `GET /results`."""

from collections import defaultdict
from datetime import date, timedelta
from typing import Annotated, Any

from pydantic import BaseModel, Field

from nextpick.inputs import Id
from nextpick.live.bodies import Body
from nextpick.measuring.sheets import CLICK, CONVERSION, MEASURES, day_sheet, entries, log_sheet
from nextpick.stores.journal import Journal

OUTCOMES = ("logged", "dropped", "uncredited")
FACETS = ("day", "scenario", "version", "path", "position")

Sums = dict[str, float]


class RatesQuery(Body):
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


def date_of(day: int) -> date:
    return date(1970, 1, 1) + timedelta(day)


def results(journal: Journal, query: RatesQuery, today: int) -> Results:
    days = range(today - query.days + 1, today + 1)
    sheets = journal.counts([name(day) for day in days for name in (day_sheet, log_sheet)])
    tables = {facet: defaultdict[Any, Sums](_zeros) for facet in ("all", *FACETS)}
    for day in days:
        for (scenario, version, facet, label, measure), total in entries(sheets[day_sheet(day)]):
            if query.scenario in (None, scenario) and query.version in (None, version):
                whole = {"day": date_of(day), "scenario": scenario, "version": version}
                for table, row in ({facet: label} | (whole if facet == "all" else {})).items():
                    tables[table][row][measure] += total
    log = {each: sum(sheets[log_sheet(day)].get(each, 0) for day in days) for each in OUTCOMES}
    rows = {
        f"by_{facet}": [_rates(*each, facet) for each in sorted(tables[facet].items())]
        for facet in FACETS
    }
    return Results.model_validate(log | rows | {"total": _rates("all", tables["all"][""], "all")})


def _zeros() -> Sums:
    return dict.fromkeys(MEASURES, 0.0)


def _rates(name: object, sums: Sums, facet: str) -> dict[str, Any]:
    return sums | {
        "name": str(name),
        "lists": None if facet in ("path", "position") else sums["lists"],
        "click_rate": sums[CLICK] / max(sums["shown"], 1),
        "conversion_rate": sums[CONVERSION] / max(sums["shown"], 1),
    }
