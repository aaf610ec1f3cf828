"""The types of what callers send, with their limits."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from nextpick.data.events import to_micros
from nextpick.data.ids import MAX_ID_LENGTH
from nextpick.data.moments import read_moment

MAX_K = 500
MAX_LISTED = 10_000
EARLIEST, LATEST = datetime(1900, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
PLAUSIBLE_MICROS = range(to_micros(EARLIEST), to_micros(LATEST))


def _integer_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _plausible(moment: datetime) -> datetime:
    if to_micros(moment) not in PLAUSIBLE_MICROS:
        raise ValueError(f"should lie in the years {EARLIEST.year} to {LATEST.year - 1}")
    return moment


NotBoolean = BeforeValidator(_not_boolean)
Bounded = Field(max_length=MAX_LISTED, fail_fast=True)
Id = Annotated[
    str,
    StringConstraints(min_length=1, max_length=MAX_ID_LENGTH),
    BeforeValidator(_integer_as_text, json_schema_input_type=str | int),
]
Ids = Annotated[list[Id], Bounded]
Number = Annotated[float, Field(allow_inf_nan=False), NotBoolean]
PageSize = Annotated[int, Field(ge=1, le=MAX_K), NotBoolean]
Moment = Annotated[
    datetime,
    BeforeValidator(read_moment, json_schema_input_type=datetime | float),
    AfterValidator(_plausible),
]
