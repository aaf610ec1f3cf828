"""An item in brief, as every list in the console shows it."""

from itertools import islice
from urllib.parse import urlsplit

from pydantic import BaseModel

from nextpick.answering.view import View
from nextpick.catalogue.titles import title_among
from nextpick.catalogue.values import to_json
from nextpick.data.attributes import Value
from nextpick.data.listing import HIDDEN

LONGEST_TITLE, LONGEST_DETAIL, MOST_DETAILS = 200, 60, 3
DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class Card(BaseModel):
    id: str
    title: str
    known: bool = False
    hidden: bool = False
    picture: str | None = None
    details: list[str] = []


def title_attribute(view: View) -> str | None:
    settings = view.settings.console
    kinds = {n: each.kind for n, each in view.catalogue.attributes.items() if n != settings.picture}
    return title_among(kinds, settings.title)


def card_of(view: View, item: str) -> Card:
    catalogue, settings, title = view.catalogue, view.settings.console, title_attribute(view)
    if not catalogue.has(item):
        return Card(id=item, title=item)
    row = catalogue.ids.row(item)

    def value(name: str | None) -> Value:
        return catalogue.attributes[name].value(row) if name in catalogue.attributes else None

    details = (
        _in_words(found) if each.kind in ("category", "list") else f"{name} {_in_words(found)}"
        for name, each in catalogue.attributes.items()
        if each.kind not in ("text", "vector") and name not in (title, settings.picture)
        if (found := value(name)) is not None
    )
    return Card(
        id=item,
        title=_in_words(value(title))[:LONGEST_TITLE] or item,
        known=True,
        hidden=bool(catalogue.columns[HIDDEN].value(row)),
        picture=picture_in(value(settings.picture), settings.picture_origins),
        details=[each[:LONGEST_DETAIL] for each in islice(details, MOST_DETAILS)],
    )


def picture_in(value: Value, origins: tuple[str, ...]) -> str | None:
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


def _in_words(value: Value) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return "" if value is None else str(to_json(value))
