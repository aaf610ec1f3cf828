"""Why an item is in an answer, and why one is not."""

from collections import Counter

from nextpick.answering.answers import Why
from nextpick.answering.brief import Brief
from nextpick.answering.page import labels_of
from nextpick.answering.rounds import Pick
from nextpick.answering.search import Search
from nextpick.answering.view import View
from nextpick.catalogue.catalogue import USERS_TO_CONFIRM
from nextpick.paths import PATHS

WINDOW = 50
REASONS = {
    "listed": "It is in the list.",
    "unknown": "It has no events, is not in the items file, and was not made through the API.",
    "deleted": "It was deleted. PUT /items brings it back.",
    "ignored": "The config ignores its ID (catalogue.ignore).",
    "unlisted": "It has events but is not a listed item (catalogue.only_listed).",
    "hidden": "It is hidden.",
    "unavailable": "The present time is outside its available_from and available_until.",
    "unconfirmed": (
        f"Only live events name it, from fewer than {USERS_TO_CONFIRM} users. "
        "If it is real, add it with PUT /items."
    ),
    "excluded": "The request or the scenario excludes it.",
    "disliked": "The user dislikes it.",
    "seen": "The user has seen it, and seen items are hidden.",
    "earlier_page": "It was on an earlier page.",
    "filter": "It does not match the filter of the request or the scenario.",
    "cap": "The list already has as many items like it as the scenario's cap allows.",
    "recall": "It is eligible, but no path has it among its best candidates.",
    "ranking": "A path offered it, but other items took the places.",
}


def why_of(search: Search, row: int, ranks: dict[str, int], rules: tuple[str, ...] = ()) -> Why:
    return Why(ranks, _because(search, row, ranks), list(rules))


def _because(search: Search, row: int, ranks: dict[str, int]) -> str | None:
    """The counted paths are asked first: their links are the easiest to believe."""
    view, history = search.view, search.history
    latest_first = history.items[history.items >= 0][: -WINDOW - 1 : -1].copy()
    if row in history.items:
        return view.catalogue.ids.id(row)
    for name in (name for name in PATHS if name in ranks and len(latest_first)):
        links = view.version.paths[name].links(latest_first, row)
        if links.max() > 0:
            return view.catalogue.ids.id(int(latest_first[links.argmax()]))
    return None


def is_capped(view: View, brief: Brief, picks: list[Pick], row: int) -> bool:
    for name, cap in brief.scenario.caps.items():
        value = view.catalogue.attributes[name].value
        counts = Counter(label for pick in picks for label in labels_of(value(pick.row)))
        if any(counts[label] >= cap for label in labels_of(value(row))):
            return True
    return False
