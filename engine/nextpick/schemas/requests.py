"""What a caller asks."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import from_json

from nextpick.config.rules import FilterDocument, SeenMode
from nextpick.config.types import Id, Ids, PageSize

MAX_BASKET_ITEMS = 200


def _from_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return from_json(value, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"should be JSON: {error}") from error


class BaseQuery(BaseModel):
    """What every request for a list may say."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    user: Id | None = Field(None, description="Any ID, known or not.")
    exclude: Ids = Field([], description="Items to leave out.")
    filter: Annotated[
        FilterDocument | None, BeforeValidator(_from_text, json_schema_input_type=Any)
    ] = Field(None, description='JSON in the MongoDB style, such as {"price": {"$lt": 20}}.')
    fields: Ids = Field([], description="Item attributes to return.")
    explain: bool = Field(False, description="Say why each item is there.")
    track: bool = Field(True, description="False keeps the list out of the impression log.")


class PagedQuery(BaseQuery):
    k: PageSize | None = Field(None, description="How many items: 10, or the scenario's number.")
    seen: SeenMode | None = Field(None, description="Whether items in the history may be returned.")
    paths: Ids = Field([], description="Use only these recall paths, with no fallback.")
    cursor: str | None = Field(None, description="The previous page's next_cursor.")
    scenario: Id | None = Field(None, description="A set of defaults and rules from the config.")
    variant: Id | None = Field(None, description="Preview an experiment's variant, uncounted.")


class Query(PagedQuery):
    route: ClassVar[str] = "/recommend"

    recent: Ids = Field([], description="Items just seen, oldest first; for this request only.")


class SimilarQuery(PagedQuery):
    route: ClassVar[str] = "/similar"

    item: Annotated[list[Id], Field(min_length=1, max_length=MAX_BASKET_ITEMS)] = Field(
        description="One item, or each item of a basket."
    )


class ExplainQuery(Query):
    item: Id = Field(description="The item to look for.")


class RankQuery(BaseQuery):
    route: ClassVar[str] = "/rank"

    items: Ids = Field(description="The items to put in order.")
    recent: Ids = Field([], description="Items just seen, oldest first; for this request only.")


ListQuery = Query | SimilarQuery | RankQuery
