"""The responses to requests for a list of items, and their JSON form."""

from dataclasses import dataclass, field
from typing import Any

import orjson


@dataclass(slots=True)
class Why:
    """The reasons why an item was recommended."""

    ranks: dict[str, int]
    """The item's rank, from 1, in each path that offered it."""
    because: str | None
    """The item in the user's history that contributed most."""
    rules: list[str]
    """The rules that affected the item."""
    reasons: list[str] = field(default_factory=list)
    """What people have done lately that speaks for the item, in words."""


@dataclass(slots=True)
class RecommendedItem:
    """One item of a list, with its score and the recall paths that offered it."""

    id: str
    score: float
    paths: list[str]
    attributes: dict[str, Any] | None = None
    """Set only if the request named `fields`."""
    why: Why | None = None
    """Set only if the request set `explain`."""


@dataclass
class Recommendation:
    """One page of recommended items, best first, with the model version that made it."""

    request_id: str
    model: str
    user: str | None
    personalized: bool
    degraded: list[str]
    next_cursor: str | None
    items: list[RecommendedItem]
    experiment: str | None = None
    variant: str | None = None
    """`experiment` and `variant` are set only if the request was part of an experiment."""


@dataclass(slots=True)
class Explanation:
    """Where one item stands in a list, or what kept it out."""

    item: str
    model: str
    rank: int | None
    stage: str
    reason: str
    why: Why
    degraded: list[str]
    shown_instead: str | None = None
    """The other variant of the item's product that is in the list, if there is one."""


@dataclass(slots=True)
class PathComparison:
    """A served list, and the items that each recall path of its version offers by itself."""

    served: Recommendation
    items_by_path: dict[str, list[str]]
    degraded: list[str]
    """What the paths' own lists have had to do without."""


def recommendation_to_json(answer: Recommendation) -> bytes:
    """Serialise a recommendation as the body of an HTTP response."""
    return orjson.dumps(recommendation_to_dict(answer))


def recommendation_to_dict(answer: Recommendation) -> dict[str, Any]:
    """Return a recommendation as a dictionary that orjson can serialise.

    `attributes`, `why`, `experiment` and `variant` are left out where they are not set.
    """
    items = []
    for item in answer.items:
        entry: dict[str, Any] = {"id": item.id, "score": item.score, "paths": item.paths}
        if item.attributes is not None:
            entry["attributes"] = item.attributes
        if item.why is not None:
            entry["why"] = item.why
        items.append(entry)
    document = vars(answer) | {"items": items}
    if answer.variant is None:
        del document["experiment"], document["variant"]
    return document
