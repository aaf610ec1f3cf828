"""Item cards: the short description of an item that every list in the console shows."""

from collections.abc import Sequence
from datetime import datetime
from urllib.parse import urlsplit

import numpy as np
from pydantic import BaseModel

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.eligibility import Eligibility
from nextpick.data.arrays import Rows
from nextpick.data.attributes import AttributeValue
from nextpick.data.ids import UNKNOWN
from nextpick.data.values import find_title_attribute, value_to_json
from nextpick.recommender.explain import describe_stage
from nextpick.recommender.state import ServingState

MAX_TITLE_LENGTH = 200
MAX_DETAIL_LENGTH = 60
MAX_DETAILS = 3
DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class ItemState(BaseModel):
    """One thing that keeps an item out of all lists, such as `hidden` or `expired`."""

    name: str
    reason: str


class ItemCard(BaseModel):
    """An item's title, picture and a few attributes."""

    id: str
    title: str
    states: list[ItemState] = []
    """It is empty if the item can be recommended."""
    picture: str | None = None
    details: list[str] = []


def build_item_cards(state: ServingState, items: Sequence[str], now: int) -> list[ItemCard]:
    """Build a card for each item, whether or not the catalogue has it."""
    rows = state.catalogue.ids.rows(items)
    states_by_row = _find_states(state, np.unique(rows[rows != UNKNOWN]), now)
    unknown = ItemState(name="unknown", reason=describe_stage("unknown", state.catalogue, UNKNOWN))
    return [
        ItemCard(id=item, title=item, states=[unknown])
        if row == UNKNOWN
        else _build_card(state, item, row, states_by_row[row])
        for item, row in zip(items, rows.tolist(), strict=True)
    ]


def _build_card(state: ServingState, item: str, row: int, states: list[ItemState]) -> ItemCard:
    """Build the card of an item that has a row. An item without a title shows its ID."""
    catalogue = state.catalogue
    settings = state.settings.console
    title_name = title_attribute(state)
    title = _format_value(_attribute_value(catalogue, title_name, row))
    picture = _attribute_value(catalogue, settings.picture, row)
    return ItemCard(
        id=item,
        title=title[:MAX_TITLE_LENGTH] or item,
        states=states,
        picture=allowed_picture_url(picture, settings.picture_origins),
        details=_format_details(catalogue, row, already_shown=(title_name, settings.picture)),
    )


def _find_states(state: ServingState, rows: Rows, now: int) -> dict[int, list[ItemState]]:
    """Return the states of these distinct rows, by the same rules that requests follow."""
    if not len(rows):
        return {}
    catalogue = state.catalogue
    eligibility = Eligibility(catalogue.subset(rows), state.eligibility.rules)
    ineligible = eligibility.ineligible_by_reason(now)
    states_by_row = {}
    for index, row in enumerate(rows.tolist()):
        stages = [stage for stage, applies in ineligible.items() if applies[index]]
        if not catalogue.are_present(row):
            stages = stages[:1]  # Nothing else matters of a deleted or unknown item.
        states_by_row[row] = [_describe_state(stage, catalogue, row, now) for stage in stages]
    return states_by_row


def _describe_state(stage: str, catalogue: Catalogue, row: int, now: int) -> ItemState:
    if stage != "unavailable":
        return ItemState(name=stage, reason=describe_stage(stage, catalogue, row))
    end = catalogue.columns["available_until"].value(row)
    if isinstance(end, float) and end <= now:
        return ItemState(name="expired", reason="Its available_until has passed.")
    return ItemState(name="not yet available", reason="Its available_from is still to come.")


def title_attribute(state: ServingState) -> str | None:
    """Return the name of the attribute that holds items' titles, if there is one."""
    settings = state.settings.console
    kinds = {
        name: attribute.kind
        for name, attribute in state.catalogue.attributes.items()
        if name != settings.picture
    }
    return find_title_attribute(kinds, settings.title)


def allowed_picture_url(value: AttributeValue, origins: tuple[str, ...]) -> str | None:
    """Return a picture's URL, or the first of a list, if the page's security policy allows it.

    With no `origins` configured, the policy allows any HTTPS URL.
    """
    url = value[0] if isinstance(value, list) else value
    if not isinstance(url, str):
        return None
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    if parts.scheme not in DEFAULT_PORTS or not parts.netloc:
        return None
    if origins:
        host = parts.netloc.lower().removesuffix(DEFAULT_PORTS[parts.scheme])
        allowed = f"{parts.scheme}://{host}" in origins or "*" in origins
    else:
        allowed = parts.scheme == "https"
    return url if allowed else None


def _format_details(
    catalogue: Catalogue, row: int, already_shown: tuple[str | None, ...]
) -> list[str]:
    """Format the item's first few short attributes. Labels are shown without their name."""
    details = []
    for name, attribute in catalogue.attributes.items():
        if attribute.kind in ("text", "vector") or name in already_shown:
            continue
        value = attribute.value(row)
        if value is None:
            continue
        detail = _format_value(value)
        if attribute.kind == "date":
            moment = datetime.fromisoformat(detail)
            detail = f"{moment.day} {moment:%b %Y}"
        if attribute.kind not in ("category", "list"):
            detail = f"{name} {detail}"
        details.append(detail[:MAX_DETAIL_LENGTH])
        if len(details) == MAX_DETAILS:
            break
    return details


def _attribute_value(catalogue: Catalogue, name: str | None, row: int) -> AttributeValue:
    return catalogue.attributes[name].value(row) if name in catalogue.attributes else None


def _format_value(value: AttributeValue) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return "" if value is None else str(value_to_json(value))
