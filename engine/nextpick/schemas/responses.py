"""What comes back."""

from dataclasses import dataclass
from typing import Any

import orjson


@dataclass(slots=True)
class Why:
    ranks: dict[str, int]
    """The item's rank, from 1, in each path that offered it."""
    because: str | None
    """The item in the history that leads to it most."""
    rules: list[str]


@dataclass(slots=True)
class RecommendedItem:
    id: str
    score: float
    paths: list[str]
    attributes: dict[str, Any] | None = None
    """Only with `fields`."""
    why: Why | None = None
    """Only with `explain`."""


@dataclass
class Recommendation:
    request_id: str
    model: str
    user: str | None
    personalized: bool
    degraded: list[str]
    next_cursor: str | None
    items: list[RecommendedItem]
    experiment: str | None = None
    variant: str | None = None
    """These two only under an experiment."""


@dataclass(slots=True)
class Explanation:
    """Where one item stands in an answer, or what kept it out."""

    item: str
    model: str
    rank: int | None
    stage: str
    reason: str
    why: Why
    degraded: list[str]


def recommendation_to_json(answer: Recommendation) -> bytes:
    return orjson.dumps(recommendation_to_dict(answer))


def recommendation_to_dict(answer: Recommendation) -> dict[str, Any]:
    """For orjson. An item has `attributes` and `why` only when they were asked for."""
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
