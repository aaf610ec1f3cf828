"""The routes that report clicks, conversions, experiments and logged impressions."""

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
from nextpick_service.http.permissions import requires

router = APIRouter(tags=["Results"])


class Experiments(BaseModel):
    """The results of all configured experiments."""

    experiments: list[ExperimentResult]


class ShownItem(BaseModel):
    """An item of a served list, and whether the user responded to it."""

    id: str
    position: int
    paths: list[str]
    clicked: bool
    converted: bool


class ShownList(BaseModel):
    """A list that was served, as the impression log has it."""

    request_id: str
    time: str
    scenario: str
    model: str
    experiment: str | None
    variant: str | None
    items: list[ShownItem]


class Impressions(BaseModel):
    """The logged lists of one user, oldest first."""

    impressions: list[ShownList]


@router.get("/results")
@requires("admin")
def get_results(request: Request, query: Annotated[RatesQuery, InQuery()]) -> Results:
    """Report click and conversion rates by day, scenario, version, path and position."""
    app_context = get_app_context(request)
    today = app_context.runtime.clock() // DAY
    return build_rates_report(app_context.recorder.impression_store, query, today)


@router.get("/experiments")
@requires("admin")
def get_experiments(request: Request) -> Experiments:
    """Report each variant's users, rates and value per user, and its lift over the control."""
    reject_parameters(request)
    app_context = get_app_context(request)
    experiment_router = app_context.experiment_router
    impression_store = app_context.recorder.impression_store
    today = app_context.runtime.clock() // DAY
    results = []
    for name, assignment in experiment_router.assignments.items():
        warnings = []
        suspension_cause = experiment_router.suspended.get(name)
        if suspension_cause:
            warnings.append(f"It is suspended: {suspension_cause}")
        if not app_context.runtime.settings.impressions.sample:
            warnings.append("Nothing is being measured, as impressions.sample is 0.")
        results.append(build_experiment_result(assignment, impression_store, today, warnings))
    return Experiments(experiments=results)


@router.get("/impressions")
@requires("admin")
def get_impressions(request: Request, query: Annotated[UserIdQuery, InQuery()]) -> Impressions:
    """Return the logged lists that a user was served, oldest first."""
    app_context = get_app_context(request)
    identity_log = app_context.runtime.identity_log
    merged_hashes = identity_log.merged_hashes_for_id(query.user)
    user_hash = stable_hash(query.user)
    impressions = [
        impression
        for impression in app_context.recorder.impression_store.get_by_users(merged_hashes)
        if belongs_to_user(impression, user_hash, identity_log)
    ]
    # A request's ID begins with its time.
    impressions.sort(key=lambda impression: impression.id)
    return Impressions(impressions=[_to_shown_list(impression) for impression in impressions])


def _to_shown_list(impression: Impression) -> ShownList:
    items = [
        ShownItem(
            id=item,
            position=impression.offset + index + 1,
            paths=list(impression.paths_at(index)),
            clicked=f"{CLICK} {index}" in impression.marks,
            converted=f"{CONVERSION} {index}" in impression.marks,
        )
        for index, item in enumerate(impression.items)
    ]
    experiment = None
    variant = None
    if impression.arm:
        experiment_key, variant = impression.arm
        experiment = experiment_key.rpartition(":")[0]
    return ShownList(
        request_id=impression.id,
        time=to_iso(impression.time),
        scenario=impression.scenario,
        model=impression.model,
        experiment=experiment,
        variant=variant,
        items=items,
    )
