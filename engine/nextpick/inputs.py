"""The types of what callers send, with their limits."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from nextpick.data.events import to_micros
from nextpick.data.ids import MAX_ID_LENGTH

MAX_K = 500
MAX_LISTED = 10_000
EARLIEST, LATEST = datetime(1900, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
DATE_IN_DIGITS = re.compile(r"((?:19|20|21)\d\d)(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d))?")


def _integer_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _spell_out_date(value: Any) -> Any:
    """As in files, `20190616` is a date rather than a second in August 1970."""
    found = DATE_IN_DIGITS.fullmatch(str(value)) if isinstance(value, str | int) else None
    return "{}-{}-{}T{}:{}:{}".format(*found.groups("00")) if found else value


def _plausible(moment: datetime) -> datetime:
    if not to_micros(EARLIEST) <= to_micros(moment) < to_micros(LATEST):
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
    BeforeValidator(_spell_out_date, json_schema_input_type=datetime | float),
    AfterValidator(_plausible),
]
