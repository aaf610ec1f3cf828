"""The body of `POST /events`."""

import re
import secrets
import time
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    field_validator,
)

from nextpick.answering.query import Id, NotBoolean
from nextpick.data.events import to_micros
from nextpick.stores.base import Event

MAX_BATCH = 10_000
EARLIEST, LATEST = datetime(1900, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
SHAPES = ONE, MANY = "one event", "many events"
DATE_IN_DIGITS = re.compile(r"((?:19|20|21)\d\d)(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d))?")

Number = Annotated[float, Field(allow_inf_nan=False), NotBoolean]


def _spell_out_date(value: Any) -> Any:
    """As in files, `20190616` is a date rather than a second in August 1970."""
    found = DATE_IN_DIGITS.fullmatch(str(value)) if isinstance(value, str | int) else None
    return "{}-{}-{}T{}:{}:{}".format(*found.groups("00")) if found else value


class NewEvent(BaseModel):
    model_config = ConfigDict(extra="forbid")

    user: Id
    item: Id = Field(description="It need not be known to the model.")
    type: Id | None = None
    time: (
        Annotated[
            datetime, BeforeValidator(_spell_out_date, json_schema_input_type=datetime | float)
        ]
        | None
    ) = Field(
        None,
        description="ISO 8601 (UTC without a zone), epoch seconds or milliseconds. Default: now.",
    )
    value: Number | None = None
    dwell: Annotated[Number, Field(ge=0)] | None = Field(None, description="Seconds spent.")
    id: Id | None = Field(None, description="Sending a user's ID again stores nothing new.")
    request_id: Id | None = Field(None, description="The answer that led to this event.")

    @field_validator("time")
    @classmethod
    def _plausible(cls, moment: datetime | None) -> datetime | None:
        if moment and not to_micros(EARLIEST) <= to_micros(moment) < to_micros(LATEST):
            raise ValueError(f"should lie in the years {EARLIEST.year} to {LATEST.year - 1}")
        return moment


NewEvents = Annotated[
    Annotated[NewEvent, Tag(ONE)]
    | Annotated[list[NewEvent], Field(max_length=MAX_BATCH, fail_fast=True), Tag(MANY)],
    Discriminator(lambda body: MANY if isinstance(body, list) else ONE),
]


class Receipt(BaseModel):
    accepted: int
    duplicates: int


def to_stored(body: NewEvent | list[NewEvent]) -> list[Event]:
    now = time.time_ns() // 1000
    return [
        Event(
            user=event.user,
            id=event.id or secrets.token_hex(12),
            item=event.item,
            time=now if event.time is None else to_micros(event.time),
            type=event.type,
            value=event.value,
            dwell=event.dwell,
            request_id=event.request_id,
        )
        for event in (body if isinstance(body, list) else [body])
    ]
