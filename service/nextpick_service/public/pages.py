"""Turning a public request for a page into a query, and its rows into what a page may read."""

from collections.abc import Collection, Iterator
from typing import Any

from nextpick.config.filter_syntax import FilterCondition, FilterGroup, parse_filter
from nextpick.errors import ParameterError
from nextpick.recommender.state import ServingState
from nextpick.schemas.page import PageQuery
from nextpick.schemas.responses import Recommendation
from nextpick_service.public.refusals import RefusedRequestError
from nextpick_service.public.schemas import PublicPage, PublicRow


def build_page_query(page: PublicPage, user: str | None, state: ServingState) -> PageQuery:
    """Return the query for a page, or raise if a row asks for something that is not public."""
    rows = []
    for index, row in enumerate(page.rows):
        _check_is_public(row, state)
        if row.relation is not None and row.item is None:
            raise ParameterError("relation", "It needs `item`.", parent_location=("rows", index))
        wanted = row.fields or state.settings.public.fields
        fields = [name for name in wanted if name in state.catalogue.attributes]
        rows.append(row.model_dump(exclude_none=True) | {"fields": fields})
    return PageQuery.model_validate(
        {"user": user, "context": dict(page.context), "recent": page.recent, "rows": rows}
    )


def without_details(error: ParameterError) -> ParameterError:
    """Replace the message of an engine's error, which may list the catalogue's attributes."""
    message = "It does not fit the items' attributes. With a secret key, the error says why."
    public_error = ParameterError("", message)
    public_error.location = error.location
    return public_error


def row_to_dict(row: Recommendation, public_fields: Collection[str]) -> dict[str, Any]:
    """Return what a page may read of a row.

    Scores are left out, because a boost on a private attribute would show in them. Attributes are
    filtered again, because a query without fields gets those of its scenario.
    """
    items = []
    for item in row.items:
        attributes = (item.attributes or {}).items()
        public_attributes = {name: value for name, value in attributes if name in public_fields}
        items.append({"id": item.id, "attributes": public_attributes})
    return {
        "request_id": row.request_id,
        "personalized": row.personalized,
        "degraded": row.degraded,
        "items": items,
    }


def _check_is_public(row: PublicRow, state: ServingState) -> None:
    """Refuse a private name in the same words as one that does not exist."""
    scenario = state.settings.scenarios.get(row.scenario)
    if scenario is None or not scenario.public:
        detail = f"There is no scenario {row.scenario!r} with public = true."
        raise RefusedRequestError(403, "scenario_not_public", detail)
    for name in (*row.fields, *_filtered_attributes(parse_filter(row.filter or {}))):
        if name not in state.settings.public.fields:
            raise RefusedRequestError(403, "field_not_public", f"{name!r} is not in public.fields.")


def _filtered_attributes(node: FilterCondition | FilterGroup) -> Iterator[str]:
    if isinstance(node, FilterCondition):
        yield node.name
    else:
        for part in node.parts:
            yield from _filtered_attributes(part)
