"""A request for the users who are most likely to want an item, and its response."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from nextpick.config.rules import SeenMode
from nextpick.config.types import Id, NotBoolean

DEFAULT_AUDIENCE_SIZE = 1000


class AudienceQuery(BaseModel):
    """A request for the users who are most likely to want an item."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    route: ClassVar[str] = "/audience"

    item: Id = Field(description="The item to find users for.")
    k: Annotated[int, Field(ge=1), NotBoolean] = Field(
        DEFAULT_AUDIENCE_SIZE, description="How many users."
    )
    seen: SeenMode | None = Field(None, description="Whether to list users who have seen it.")
    users: Annotated[list[Id], Field(fail_fast=True)] | None = Field(
        None, description="Choose only among these users."
    )


@dataclass(slots=True)
class AudienceMember:
    """One user of an audience."""

    user: str
    score: float
    """It is about 1 divided by `position`, and so can be compared between users."""
    position: int | None
    """The item's place in the user's own recommendations, or None if it is not in the first 100."""


@dataclass
class Audience:
    """The users who are most likely to want an item, the likeliest first."""

    item: str
    model: str
    users: list[AudienceMember]
