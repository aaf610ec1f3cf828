"""The routes that say what the lists have earned."""

from typing import Annotated

from fastapi import APIRouter, Request
from fastapi import Query as InQuery
from pydantic import BaseModel

from nextpick.data.events import DAY, to_iso
from nextpick.data.ids import stable_hash
from nextpick.measuring.crediting import is_now_of
from nextpick.measuring.outcomes import ExperimentResult, result_of
from nextpick.measuring.rates import RatesQuery, Results, results
from nextpick.measuring.sheets import CLICK, CONVERSION
from nextpick.stores.journal import Impression
from nextpick_service.routes.common import OneUser, desk_of, refuse_parameters

router = APIRouter(tags=["Results"])


class Experiments(BaseModel):
    experiments: list[ExperimentResult]


class ShownItem(BaseModel):
    id: str
    position: int
    paths: list[str]
    clicked: bool
    converted: bool


class ShownList(BaseModel):
    request_id: str
    time: str
    scenario: str
    model: str
    experiment: str | None
    variant: str | None
    items: list[ShownItem]


class Impressions(BaseModel):
    impressions: list[ShownList]


@router.get("/results")
def get_results(request: Request, query: Annotated[RatesQuery, InQuery()]) -> Results:
    """Click and conversion rates by day, scenario, version, path and position."""
    desk = desk_of(request)
    return results(desk.recorder.journal, query, desk.live.clock() // DAY)


@router.get("/experiments")
def get_experiments(request: Request) -> Experiments:
    """Each variant's users, rates and value per user, and its lift over the control."""
    refuse_parameters(request)
    desk, found = desk_of(request), []
    for name, trial in desk.dispatcher.trials.items():
        cause = desk.dispatcher.suspended.get(name)
        warnings = [f"It is suspended: {cause}"] if cause else []
        if not desk.live.settings.impressions.sample:
            warnings.append("Nothing is being measured, as impressions.sample is 0.")
        found.append(result_of(trial, desk.recorder.journal, warnings))
    return Experiments(experiments=found)


@router.get("/impressions")
def get_impressions(request: Request, query: Annotated[OneUser, InQuery()]) -> Impressions:
    """The logged lists that a user was served, oldest first."""
    journal, ledger = desk_of(request).recorder.journal, desk_of(request).live.ledger
    shown = journal.shown_to(ledger.leading_to(query.user))
    shown = [each for each in shown if is_now_of(each, stable_hash(query.user), ledger)]
    return Impressions(impressions=list(map(_record, sorted(shown, key=lambda each: each.id))))


def _record(shown: Impression) -> ShownList:
    items = [
        ShownItem(
            id=item,
            position=shown.start + place + 1,
            paths=list(shown.paths_at(place)),
            clicked=f"{CLICK} {place}" in shown.marks,
            converted=f"{CONVERSION} {place}" in shown.marks,
        )
        for place, item in enumerate(shown.items)
    ]
    return ShownList(
        request_id=shown.id,
        time=to_iso(shown.time),
        scenario=shown.scenario,
        model=shown.model,
        experiment=shown.arm[0].rpartition(":")[0] if shown.arm else None,
        variant=shown.arm[1] if shown.arm else None,
        items=items,
    )
