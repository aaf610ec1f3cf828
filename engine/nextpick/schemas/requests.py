"""The parameters of each kind of request for a list of items."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import from_json

from nextpick.config.rules import FilterDocument, SeenMode
from nextpick.config.types import AgeDays, Id, Ids, PageSize, Relation
from nextpick.schemas.context import RequestContext

MAX_BASKET_ITEMS = 200


def _parse_json_text(value: Any) -> Any:
    """Parse a value that came as JSON text, as in a query string. Other values pass unchanged."""
    if not isinstance(value, str):
        return value
    try:
        return from_json(value, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"should be JSON: {error}") from error


class BaseQuery(BaseModel):
    """The parameters that every request for a list accepts."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    user: Id | None = Field(None, description="Any user ID, known or not.")
    context: RequestContext = Field(
        (), description='Such as country:DE in a URL, or {"country": "DE"} in a body.'
    )
    exclude: Ids = Field(default_factory=list, description="Items to leave out.")
    filter: Annotated[
        FilterDocument | None, BeforeValidator(_parse_json_text, json_schema_input_type=Any)
    ] = Field(None, description='JSON in the MongoDB style, such as {"price": {"$lt": 20}}.')
    max_age_days: AgeDays | None = Field(
        None, description="Leave out items that were published more than this many days ago."
    )
    fields: Ids = Field(default_factory=list, description="Item attributes to return.")
    explain: bool = Field(False, description="Say why each item is there.")
    track: bool = Field(True, description="False keeps the list out of the impression log.")


class PagedQuery(BaseQuery):
    """The parameters of requests that search the catalogue and return a page of items."""

    k: PageSize | None = Field(
        None, description="The number of items. The default is the scenario's, or else 10."
    )
    seen: SeenMode | None = Field(None, description="Whether items in the history may be returned.")
    paths: Ids = Field(
        default_factory=list, description="Use only these recall paths, with no fallback."
    )
    cursor: str | None = Field(None, description="The previous page's next_cursor.")
    scenario: Id | None = Field(
        None, description="A scenario from the config, or a built-in one such as best_sellers."
    )
    variant: Id | None = Field(
        None, description="An experiment's variant to preview. The list is not logged."
    )


class Query(PagedQuery):
    """A request for a user's recommendations."""

    route: ClassVar[str] = "/recommend"

    recent: Ids = Field(
        default_factory=list, description="Items just seen, oldest first; for this request only."
    )


class SimilarQuery(PagedQuery):
    """A request for items like one item, or like a basket of items."""

    route: ClassVar[str] = "/similar"

    item: Annotated[list[Id], Field(min_length=1, max_length=MAX_BASKET_ITEMS)] = Field(
        description="One item, or each item of a basket."
    )
    relation: Relation | None = Field(
        None, description="together: what goes in the same order. alike: what could replace it."
    )


class ExplainQuery(Query):
    """A request to explain where one item stands in a user's recommendations."""

    item: Id = Field(description="The item to look for.")


class RankQuery(BaseQuery):
    """A request to put the caller's own items in order for a user."""

    route: ClassVar[str] = "/rank"

    items: Ids = Field(description="The items to put in order.")
    recent: Ids = Field(
        default_factory=list, description="Items just seen, oldest first; for this request only."
    )


ListQuery = Query | SimilarQuery | RankQuery
