"""Explaining why an item is in a list, or why it is not."""

from collections import Counter
from dataclasses import replace

import numpy as np

from nextpick.catalogue.catalogue import MIN_USERS_TO_CONFIRM, Catalogue
from nextpick.catalogue.sale_status import value_hides
from nextpick.recall.paths import PATHS
from nextpick.recommender.candidates import CandidateGenerator, ScoredItem
from nextpick.recommender.live_reasons import find_live_reasons
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.rerank import attribute_labels
from nextpick.recommender.state import ServingState
from nextpick.schemas.responses import Explanation, Why

EXPLANATION_WINDOW = 50
"""How many of the latest history items are considered as the cause of a recommendation."""

STAGE_REASONS = {
    "listed": "It is in the list.",
    "unknown": "It has no events, is not in the items file, and was not made through the API.",
    "deleted": "It was deleted. PUT /items brings it back.",
    "ignored": "The config ignores its ID (catalogue.ignore), or the ID is a placeholder.",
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
    "too_old": "It was published more than max_age_days ago, or its age is unknown.",
    "other_variant": "It is eligible, but a list has only one variant of a product.",
    "cap": "The list already has as many items like it as the scenario's cap allows.",
    "rotated": "The user has ignored it in this list too often (the scenario's rotate_after).",
    "recall": "It is eligible, but no path or source has it among its best candidates.",
    "ranking": "A path offered it, but other items took the places.",
}
PRODUCT_STAGES = ("excluded", "disliked", "seen", "earlier_page")
"""These stages keep out all the variants of a product together."""


def describe_stage(stage: str, catalogue: Catalogue, row: int) -> str:
    """Return a stage's reason in words. For a hidden item, it names any attribute that hides it."""
    if stage != "hidden" or catalogue.file_hiding is None:
        return STAGE_REASONS[stage]
    attributes = catalogue.attributes
    names = [
        repr(name)
        for name in catalogue.file_hiding.sale_attributes_of(row)
        if name in attributes and value_hides(name, attributes[name].value(row))
    ]
    if not names:
        return STAGE_REASONS[stage]
    return f"It is hidden, because {' and '.join(names)} marks it as not on sale."


def build_why(
    generator: CandidateGenerator, row: int, ranks: dict[str, int], rules: tuple[str, ...] = ()
) -> Why:
    """Explain an item by its ranks in the paths, the history item behind it, rules and reasons."""
    products = generator.state.catalogue.products
    if products is not None:
        row = int(products.representatives[row])
    reasons = find_live_reasons(generator.state, generator.context, row, ranks)
    return Why(ranks, _find_cause(generator, row, ranks), list(rules), reasons)


def explain_variants(
    explanation: Explanation, generator: CandidateGenerator, row: int, page: list[ScoredItem]
) -> Explanation:
    """Add to an item's explanation the part that the other variants of its product play."""
    catalogue = generator.state.catalogue
    siblings = set(catalogue.with_variants(np.array([row], np.int32)).tolist()) - {row}
    shown = next((item for item in page if item.row in siblings), None)
    if shown is None:
        if siblings and explanation.stage in PRODUCT_STAGES:
            explanation.reason += " What holds for one variant of its product holds for all."
        return explanation

    stage = explanation.stage
    if stage in ("cap", "ranking", "recall"):
        stage = "other_variant"
    shown_id = catalogue.ids.id(shown.row)
    return replace(
        explanation,
        stage=stage,
        reason=f"{STAGE_REASONS[stage]} The variant {shown_id!r} stands for it in the list.",
        why=build_why(generator, shown.row, shown.path_ranks(shown.row), shown.rules),
        shown_instead=shown_id,
    )


def is_capped(
    state: ServingState, options: RequestOptions, scored_items: list[ScoredItem], row: int
) -> bool:
    """Say whether the page has reached a cap on any of this item's attribute values."""
    for name, cap in options.scenario.caps.items():
        column = state.catalogue.attributes[name]
        label_counts: Counter[object] = Counter()
        for item in scored_items:
            label_counts.update(attribute_labels(column.value(item.row)))
        if any(label_counts[label] >= cap for label in attribute_labels(column.value(row))):
            return True
    return False


def _find_cause(generator: CandidateGenerator, row: int, ranks: dict[str, int]) -> str | None:
    """Return the ID of the history item that leads most strongly to this item, if any does.

    The paths that offered the item are asked in the order of PATHS. That puts the count-based ones
    first, whose links are the easiest to believe.
    """
    state = generator.state
    context = generator.context
    history = context.items if context.live_items is None else context.live_items
    if row in history:
        return _own_item_id(generator, row)
    known_items = history[history >= 0]
    if not len(known_items):
        return None
    latest_first = known_items[-EXPLANATION_WINDOW:][::-1].copy()
    for name in PATHS:
        if name not in ranks:
            continue
        strengths = state.version.paths[name].link_strengths(latest_first, row)
        if strengths.max() > 0:
            return _own_item_id(generator, int(latest_first[strengths.argmax()]))
    return None


def _own_item_id(generator: CandidateGenerator, row: int) -> str:
    """Return the ID of a history item, which for a product is the variant that the user had."""
    catalogue = generator.state.catalogue
    variants = generator.context.variants
    if variants is not None:
        own_rows = variants[catalogue.representatives(variants) == row]
        row = int(own_rows[-1]) if len(own_rows) else row
    return catalogue.ids.id(row)
