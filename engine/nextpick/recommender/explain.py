"""Why an item is in an answer, and why one is not."""

from collections import Counter

from nextpick.catalogue.catalogue import MIN_USERS_TO_CONFIRM
from nextpick.recall.paths import PATHS
from nextpick.recommender.candidates import CandidateGenerator, ScoredItem
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.rerank import attribute_labels
from nextpick.recommender.state import ServingState
from nextpick.schemas.responses import Why

EXPLANATION_WINDOW = 50
STAGE_REASONS = {
    "listed": "It is in the list.",
    "unknown": "It has no events, is not in the items file, and was not made through the API.",
    "deleted": "It was deleted. PUT /items brings it back.",
    "ignored": "The config ignores its ID (catalogue.ignore).",
    "unlisted": "It has events but is not a listed item (catalogue.only_listed).",
    "hidden": "It is hidden.",
    "unavailable": "The present time is outside its available_from and available_until.",
    "unconfirmed": (
        f"Only live events name it, from fewer than {MIN_USERS_TO_CONFIRM} users. "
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


def build_why(
    generator: CandidateGenerator, row: int, ranks: dict[str, int], rules: tuple[str, ...] = ()
) -> Why:
    return Why(ranks, _because(generator, row, ranks), list(rules))


def _because(generator: CandidateGenerator, row: int, ranks: dict[str, int]) -> str | None:
    """The counted paths are asked first: their links are the easiest to believe."""
    state, context = generator.state, generator.context
    latest_first = context.items[context.items >= 0][: -EXPLANATION_WINDOW - 1 : -1].copy()
    if row in context.items:
        return state.catalogue.ids.id(row)
    for name in (name for name in PATHS if name in ranks and len(latest_first)):
        links = state.version.paths[name].link_strengths(latest_first, row)
        if links.max() > 0:
            return state.catalogue.ids.id(int(latest_first[links.argmax()]))
    return None


def is_capped(
    state: ServingState, options: RequestOptions, scored_items: list[ScoredItem], row: int
) -> bool:
    for name, cap in options.scenario.caps.items():
        value = state.catalogue.attributes[name].value
        counts = Counter(
            label
            for scored_item in scored_items
            for label in attribute_labels(value(scored_item.row))
        )
        if any(counts[label] >= cap for label in attribute_labels(value(row))):
            return True
    return False
