"""An item in brief, as every list in the console shows it."""

from itertools import islice
from urllib.parse import urlsplit

from pydantic import BaseModel

from nextpick.data.attributes import AttributeValue
from nextpick.data.dataset import HIDDEN
from nextpick.data.values import find_title_attribute, value_to_json
from nextpick.recommender.state import ServingState

MAX_TITLE_LENGTH, MAX_DETAIL_LENGTH, MAX_DETAILS = 200, 60, 3
DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class ItemCard(BaseModel):
    id: str
    title: str
    known: bool = False
    hidden: bool = False
    picture: str | None = None
    details: list[str] = []


def title_attribute(state: ServingState) -> str | None:
    settings = state.settings.console
    kinds = {
        n: each.kind for n, each in state.catalogue.attributes.items() if n != settings.picture
    }
    return find_title_attribute(kinds, settings.title)


def build_item_card(state: ServingState, item: str) -> ItemCard:
    catalogue, settings, title = state.catalogue, state.settings.console, title_attribute(state)
    if not catalogue.has_item(item):
        return ItemCard(id=item, title=item)
    row = catalogue.ids.row(item)

    def value(name: str | None) -> AttributeValue:
        return catalogue.attributes[name].value(row) if name in catalogue.attributes else None

    details = (
        _in_words(found) if each.kind in ("category", "list") else f"{name} {_in_words(found)}"
        for name, each in catalogue.attributes.items()
        if each.kind not in ("text", "vector") and name not in (title, settings.picture)
        if (found := value(name)) is not None
    )
    return ItemCard(
        id=item,
        title=_in_words(value(title))[:MAX_TITLE_LENGTH] or item,
        known=True,
        hidden=bool(catalogue.columns[HIDDEN].value(row)),
        picture=allowed_picture_url(value(settings.picture), settings.picture_origins),
        details=[each[:MAX_DETAIL_LENGTH] for each in islice(details, MAX_DETAILS)],
    )


def allowed_picture_url(value: AttributeValue, origins: tuple[str, ...]) -> str | None:
    """The URL, or the first of a list, if the page's policy would let the browser load it."""
    url = value[0] if isinstance(value, list) else value
    if not isinstance(url, str):
        return None
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    if parts.scheme not in DEFAULT_PORTS or not parts.netloc:
        return None
    origin = f"{parts.scheme}://{parts.netloc.lower()}".removesuffix(DEFAULT_PORTS[parts.scheme])
    allowed = origin in origins or "*" in origins if origins else parts.scheme == "https"
    return url if allowed else None


def _in_words(value: AttributeValue) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return "" if value is None else str(value_to_json(value))
