"""What a caller asks, and what comes back."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from nextpick.config import Seen
from nextpick.data.ids import MAX_ID_LENGTH

MAX_K = 500
MAX_LISTED_IDS = 10_000


def _integer_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


NotBoolean = BeforeValidator(_not_boolean)
Id = Annotated[
    str,
    StringConstraints(min_length=1, max_length=MAX_ID_LENGTH),
    BeforeValidator(_integer_as_text, json_schema_input_type=str | int),
]
Ids = Annotated[list[Id], Field(max_length=MAX_LISTED_IDS, fail_fast=True)]


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    user: Id | None = Field(None, description="Any ID, known or not.")
    k: Annotated[int, Field(ge=1, le=MAX_K, description="How many items."), NotBoolean] = 10
    recent: Ids = Field([], description="Items just seen, oldest first; for this request only.")
    exclude: Ids = Field([], description="Items to leave out.")
    seen: Seen | None = Field(None, description="Whether items in the history may be returned.")
    paths: Ids = Field([], description="Use only these recall paths, with no fallback.")


@dataclass(slots=True)
class Item:
    id: str
    score: float
    paths: list[str]


@dataclass(slots=True)
class Recommendation:
    request_id: str
    model: str
    user: str | None
    personalized: bool
    degraded: list[str]
    next_cursor: str | None
    items: list[Item]
