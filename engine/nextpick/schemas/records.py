"""Events, items and users, as callers write them and read them back."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StringConstraints,
    model_validator,
)

from nextpick.config.types import Id, Number, Timestamp
from nextpick.data.dataset import ELIGIBILITY_COLUMNS
from nextpick.data.events import to_micros
from nextpick.data.values import infer_shape, value_from_json
from nextpick.data.visitors import check_account_id
from nextpick.schemas.context import EventContext

MAX_ATTRIBUTES = 200
MAX_ATTRIBUTE_NAME_LENGTH = 200
MAX_ATTRIBUTE_TEXT_LENGTH = 100_000
MAX_ATTRIBUTE_ELEMENTS = 10_000


def _check_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Turn NumPy values into plain ones, and raise ValueError for one that cannot be stored."""
    attributes = {
        name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        for name, value in attributes.items()
    }
    for name, value in attributes.items():
        if name in ELIGIBILITY_COLUMNS or name.startswith("$"):
            raise ValueError(f"an attribute cannot be called {name!r}")
        parts = value if isinstance(value, list) else [value]
        text_length = sum(len(part) for part in parts if isinstance(part, str))
        if len(parts) > MAX_ATTRIBUTE_ELEMENTS or text_length > MAX_ATTRIBUTE_TEXT_LENGTH:
            raise ValueError(
                f"{name!r} is over {MAX_ATTRIBUTE_ELEMENTS:,} elements "
                f"or {MAX_ATTRIBUTE_TEXT_LENGTH:,} characters"
            )
        if any(type(part) is int and not -(2**63) <= part < 2**63 for part in parts):
            raise ValueError(f"{name!r} has an integer of over 64 bits; send it as text")
        if isinstance(value, dict):
            raise ValueError(f"{name!r} is an object; give each of its fields a name of its own")
        # The value must be of some kind. The catalogue checks that it is the attribute's kind.
        value_from_json(name, infer_shape(name, value), value)
    return attributes


AccountId = Annotated[Id, AfterValidator(check_account_id)]
AttributeName = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_ATTRIBUTE_NAME_LENGTH)
]
AttributeValues = Annotated[
    dict[AttributeName, Any],
    Field(max_length=MAX_ATTRIBUTES, description="Text, numbers, booleans, lists or vectors."),
    AfterValidator(_check_attributes),
]


class StrictBody(BaseModel):
    """A request body that refuses unknown fields."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class NewEvent(StrictBody):
    """One thing that a user did with an item, to be stored."""

    user: Id
    item: Id = Field(description="It need not be known to the model.")
    type: Id | None = None
    time: Timestamp | None = Field(
        default=None,
        description="ISO 8601 (UTC without a zone), epoch seconds or milliseconds. Default: now.",
    )
    value: Number | None = None
    dwell: Annotated[Number, Field(ge=0)] | None = Field(default=None, description="Seconds spent.")
    id: Id | None = Field(
        default=None, description="Your own ID for the event, so that a retry is stored only once."
    )
    request_id: Id | None = Field(default=None, description="The answer that led to this event.")
    context: EventContext = Field(default=(), description='Such as {"country": "DE"}.')


class ItemEdit(StrictBody):
    """An item to create or change. In a PATCH, what is left out stays, and null removes."""

    id: Id
    parent_id: Id | None = Field(default=None, description="The product that it is a variant of.")
    hidden: StrictBool | None = None
    available_from: Timestamp | None = None
    available_until: Timestamp | None = None
    published: Timestamp | None = Field(default=None, description="The item's age counts from it.")
    attributes: AttributeValues | None = None

    @model_validator(mode="after")
    def _window_runs_forwards(self) -> Self:
        start = self.available_from
        end = self.available_until
        if start and end and to_micros(start) > to_micros(end):
            raise ValueError("available_from is after available_until")
        return self

    @model_validator(mode="after")
    def _has_one_parent(self) -> Self:
        attribute = (self.attributes or {}).get("parent_id", self.parent_id)
        if self.parent_id is not None and str(attribute) != self.parent_id:
            raise ValueError("parent_id differs from attributes.parent_id")
        return self


class UserEdit(StrictBody):
    """The attributes to store for a user."""

    id: Id
    attributes: AttributeValues


class UserMerge(StrictBody):
    """A request to move one ID's history, such as an anonymous visitor's, into a user's."""

    visitor: Id = Field(alias="from")
    into: AccountId


class WriteReceipt(BaseModel):
    """The reply to a write: how many records were accepted."""

    accepted: int


class EventReceipt(WriteReceipt):
    """The reply to a write of events: how many were accepted, and how many were duplicates."""

    duplicates: int


class ItemRecord(BaseModel):
    """An item as the catalogue has it now."""

    id: str
    hidden: bool
    available_from: str | None
    available_until: str | None
    published: str | None = None
    attributes: dict[str, Any]


class EventRecord(BaseModel):
    """One stored event of a user."""

    item: str
    type: str | None = None
    time: str | None = None
    value: float | None = None
    dwell: float | None = None
    id: str | None = None
    request_id: str | None = None
    context: dict[str, str] | None = Field(default=None, exclude_if=lambda context: not context)


class UserRecord(BaseModel):
    """A user's stored attributes and events."""

    id: str
    attributes: dict[str, Any]
    events: list[EventRecord]
