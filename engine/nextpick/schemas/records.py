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

MAX_ATTRIBUTES, MAX_ATTRIBUTE_NAME_LENGTH, MAX_ATTRIBUTE_TEXT_LENGTH, MAX_ATTRIBUTE_ELEMENTS = (
    200,
    200,
    100_000,
    10_000,
)


def _check_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    attributes = {
        name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        for name, value in attributes.items()
    }
    for name, value in attributes.items():
        parts = value if isinstance(value, list) else [value]
        if name in ELIGIBILITY_COLUMNS or name.startswith("$"):
            raise ValueError(f"an attribute cannot be called {name!r}")
        if (
            len(parts) > MAX_ATTRIBUTE_ELEMENTS
            or sum(len(p) for p in parts if isinstance(p, str)) > MAX_ATTRIBUTE_TEXT_LENGTH
        ):
            raise ValueError(
                f"{name!r} is over {MAX_ATTRIBUTE_ELEMENTS:,} elements or {MAX_ATTRIBUTE_TEXT_LENGTH:,} characters"
            )
        if any(type(part) is int and not -(2**63) <= part < 2**63 for part in parts):
            raise ValueError(f"{name!r} has an integer of over 64 bits; send it as text")
        if isinstance(value, dict):
            raise ValueError(f"{name!r} is an object; give each of its fields a name of its own")
        # Whether it fits the attribute's kind is for the catalogue to say.
        value_from_json(name, infer_shape(name, value), value)
    return attributes


AttributeValues = Annotated[
    dict[
        Annotated[str, StringConstraints(min_length=1, max_length=MAX_ATTRIBUTE_NAME_LENGTH)], Any
    ],
    Field(max_length=MAX_ATTRIBUTES, description="Text, numbers, booleans, lists or vectors."),
    AfterValidator(_check_attributes),
]


class StrictBody(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class NewEvent(StrictBody):
    user: Id
    item: Id = Field(description="It need not be known to the model.")
    type: Id | None = None
    time: Timestamp | None = Field(
        default=None,
        description="ISO 8601 (UTC without a zone), epoch seconds or milliseconds. Default: now.",
    )
    value: Number | None = None
    dwell: Annotated[Number, Field(ge=0)] | None = Field(default=None, description="Seconds spent.")
    id: Id | None = Field(default=None, description="Sending a user's ID again stores nothing new.")
    request_id: Id | None = Field(default=None, description="The answer that led to this event.")


class ItemEdit(StrictBody):
    """In a PATCH, what is left out stays, and null removes."""

    id: Id
    hidden: StrictBool | None = None
    available_from: Timestamp | None = None
    available_until: Timestamp | None = None
    attributes: AttributeValues | None = None

    @model_validator(mode="after")
    def _window_runs_forwards(self) -> Self:
        start, end = self.available_from, self.available_until
        if start and end and to_micros(start) > to_micros(end):
            raise ValueError("available_from is after available_until")
        return self


class UserEdit(StrictBody):
    id: Id
    attributes: AttributeValues


class UserMerge(StrictBody):
    visitor: Id = Field(alias="from")
    into: Id


class WriteReceipt(BaseModel):
    accepted: int


class EventReceipt(WriteReceipt):
    duplicates: int


class ItemRecord(BaseModel):
    id: str
    hidden: bool
    available_from: str | None
    available_until: str | None
    attributes: dict[str, Any]


class EventRecord(BaseModel):
    item: str
    type: str | None = None
    time: str | None = None
    value: float | None = None
    dwell: float | None = None
    id: str | None = None
    request_id: str | None = None


class UserRecord(BaseModel):
    id: str
    attributes: dict[str, Any]
    events: list[EventRecord]
