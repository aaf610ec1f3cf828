"""The routes that say what the lists have earned."""

from typing import Annotated

from fastapi import APIRouter, Request
from fastapi import Query as InQuery
from pydantic import BaseModel

from nextpick.analytics.attribution import belongs_to_user
from nextpick.analytics.counters import CLICK, CONVERSION
from nextpick.analytics.reports import (
    ExperimentResult,
    RatesQuery,
    Results,
    build_experiment_result,
    build_rates_report,
)
from nextpick.data.events import DAY, to_iso
from nextpick.data.ids import stable_hash
from nextpick.storage.impressions import Impression
from nextpick_service.context import UserIdQuery, get_app_context, reject_parameters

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
    app_context = get_app_context(request)
    return build_rates_report(
        app_context.recorder.impression_store, query, app_context.runtime.clock() // DAY
    )


@router.get("/experiments")
def get_experiments(request: Request) -> Experiments:
    """Each variant's users, rates and value per user, and its lift over the control."""
    reject_parameters(request)
    app_context, found = get_app_context(request), []
    for name, trial in app_context.experiment_router.assignments.items():
        cause = app_context.experiment_router.suspended.get(name)
        warnings = [f"It is suspended: {cause}"] if cause else []
        if not app_context.runtime.settings.impressions.sample:
            warnings.append("Nothing is being measured, as impressions.sample is 0.")
        found.append(
            build_experiment_result(trial, app_context.recorder.impression_store, warnings)
        )
    return Experiments(experiments=found)


@router.get("/impressions")
def get_impressions(request: Request, query: Annotated[UserIdQuery, InQuery()]) -> Impressions:
    """The logged lists that a user was served, oldest first."""
    impression_store, identity_log = (
        get_app_context(request).recorder.impression_store,
        get_app_context(request).runtime.identity_log,
    )
    shown = impression_store.get_by_users(identity_log.merged_hashes_for_id(query.user))
    shown = [each for each in shown if belongs_to_user(each, stable_hash(query.user), identity_log)]
    return Impressions(impressions=list(map(_record, sorted(shown, key=lambda each: each.id))))


def _record(shown: Impression) -> ShownList:
    items = [
        ShownItem(
            id=item,
            position=shown.offset + place + 1,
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
