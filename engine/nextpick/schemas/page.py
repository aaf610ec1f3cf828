"""A request for all the lists of one page of a site, and its response."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar

import orjson
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from nextpick.config.types import Id, Ids
from nextpick.errors import ParameterError
from nextpick.schemas.context import RequestContext
from nextpick.schemas.requests import Query, SimilarQuery
from nextpick.schemas.responses import Recommendation, recommendation_to_dict

MAX_PAGE_ROWS = 20
MAX_ROW_FIELDS = 100
"""Validation would describe each unknown field, which costs far more than sending it does."""


class SimilarRow(SimilarQuery):
    """A row of items that are similar to `item`, which is one ID or a list of them."""

    @field_validator("item", mode="before", json_schema_input_type=Id | list[Id])
    @classmethod
    def _as_list(cls, item: Any) -> Any:
        return item if isinstance(item, list | tuple) else [item]


RowQuery = Query | SimilarRow


def _parse_row(row: Any) -> RowQuery:
    """Validate a row as the one kind that it is, so that no error speaks of the other kind."""
    if not isinstance(row, Mapping):
        raise ValueError('should be an object, such as {"scenario": "trending"}')
    if len(row) > MAX_ROW_FIELDS:
        raise ValueError(f"has {len(row):,} fields")
    row_type = SimilarRow if "item" in row else Query
    return row_type.model_validate(row)


class PageQuery(BaseModel):
    """A request for several lists for one user, of which no two have the same product."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    route: ClassVar[str] = "/page"

    user: Id | None = Field(None, description="Any user ID, known or not.")
    context: RequestContext = Field((), description="For each row that has none of its own.")
    recent: Ids = Field([], description="Items just seen, for each row that has none of its own.")
    rows: list[Annotated[RowQuery, BeforeValidator(_parse_row)]] = Field(
        min_length=1,
        max_length=MAX_PAGE_ROWS,
        fail_fast=True,
        description="Each has the fields of /recommend, or of /similar if it has `item`.",
    )

    @cached_property
    def row_queries(self) -> list[RowQuery]:
        """The rows, with the page's user, context and recent items filled in.

        It raises ParameterError if a row names another user.
        """
        queries = []
        for index, row in enumerate(self.rows):
            if row.user not in (None, self.user):
                message = "A page is for one user. Give `user` beside `rows`, and not in a row."
                raise ParameterError("user", message, parent_location=("rows", index))
            inherited: dict[str, Any] = {"user": self.user}
            if "context" not in row.model_fields_set:
                inherited["context"] = self.context
            if isinstance(row, Query) and "recent" not in row.model_fields_set:
                inherited["recent"] = self.recent
            queries.append(row.model_copy(update=inherited))
        return queries


@dataclass
class Page:
    """The lists of one page, in the order of the request's rows."""

    rows: list[Recommendation]


def page_to_json(page: Page) -> bytes:
    """Serialise a page as the body of an HTTP response."""
    return orjson.dumps({"rows": [recommendation_to_dict(row) for row in page.rows]})
