"""Item cards: the short description of an item that every list in the console shows."""

from urllib.parse import urlsplit

from pydantic import BaseModel

from nextpick.catalogue.catalogue import Catalogue
from nextpick.data.attributes import AttributeValue
from nextpick.data.dataset import HIDDEN
from nextpick.data.values import find_title_attribute, value_to_json
from nextpick.recommender.state import ServingState

MAX_TITLE_LENGTH = 200
MAX_DETAIL_LENGTH = 60
MAX_DETAILS = 3
DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class ItemCard(BaseModel):
    """An item's title, picture and a few attributes. `known` says that the catalogue has it."""

    id: str
    title: str
    known: bool = False
    hidden: bool = False
    picture: str | None = None
    details: list[str] = []


def build_item_card(state: ServingState, item: str) -> ItemCard:
    """Build an item's card. An item without a title shows its ID."""
    catalogue = state.catalogue
    if not catalogue.has_item(item):
        return ItemCard(id=item, title=item)
    settings = state.settings.console
    row = catalogue.ids.row(item)
    title_name = title_attribute(state)
    title = _format_value(_attribute_value(catalogue, title_name, row))
    picture = _attribute_value(catalogue, settings.picture, row)
    return ItemCard(
        id=item,
        title=title[:MAX_TITLE_LENGTH] or item,
        known=True,
        hidden=bool(catalogue.columns[HIDDEN].value(row)),
        picture=allowed_picture_url(picture, settings.picture_origins),
        details=_format_details(catalogue, row, already_shown=(title_name, settings.picture)),
    )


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
