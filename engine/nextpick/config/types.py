"""The pydantic types of the IDs, numbers and times that callers send, with their limits."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from nextpick.data.events import to_micros
from nextpick.data.ids import MAX_ID_LENGTH
from nextpick.data.time_parsing import parse_timestamp

MAX_K = 500
MAX_LIST_LENGTH = 10_000
MIN_TIME = datetime(1900, 1, 1, tzinfo=UTC)
MAX_TIME = datetime(2200, 1, 1, tzinfo=UTC)
PLAUSIBLE_MICROS = range(to_micros(MIN_TIME), to_micros(MAX_TIME))


def _integer_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _reject_boolean(value: Any) -> Any:
    """Refuse true and false, which pydantic would otherwise read as 1 and 0."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _check_plausible(moment: datetime) -> datetime:
    if to_micros(moment) not in PLAUSIBLE_MICROS:
        raise ValueError(f"should lie in the years {MIN_TIME.year} to {MAX_TIME.year - 1}")
    return moment


NotBoolean = BeforeValidator(_reject_boolean)
BoundedLength = Field(max_length=MAX_LIST_LENGTH, fail_fast=True)
Id = Annotated[
    str,
    StringConstraints(min_length=1, max_length=MAX_ID_LENGTH),
    BeforeValidator(_integer_as_text, json_schema_input_type=str | int),
]
Ids = Annotated[list[Id], BoundedLength]
Number = Annotated[float, Field(allow_inf_nan=False), NotBoolean]
AgeDays = Annotated[float, Field(gt=0, le=1e5), NotBoolean]
PageSize = Annotated[int, Field(ge=1, le=MAX_K), NotBoolean]
Relation = Literal["together", "alike"]
SIMILAR_TASKS: dict[str, Relation | None] = {
    "default": None,
    "together": "together",
    "alike": "alike",
}
"""The relation of each kind of `/similar` request, by its name in versions and reports."""
Timestamp = Annotated[
    datetime,
    BeforeValidator(parse_timestamp, json_schema_input_type=datetime | float),
    AfterValidator(_check_plausible),
]
