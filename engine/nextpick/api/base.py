"""The methods that a local model and an HTTP client have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Self, TypedDict, Unpack

from pydantic import ValidationError

from nextpick.config.types import Relation
from nextpick.errors import InputError, validation_message
from nextpick.schemas.audience import DEFAULT_AUDIENCE_SIZE, Audience, AudienceQuery
from nextpick.schemas.context import ContextValues
from nextpick.schemas.page import Page, PageQuery
from nextpick.schemas.requests import ExplainQuery, ListQuery, Query, RankQuery, SimilarQuery
from nextpick.schemas.responses import Explanation, Recommendation


class RankOptions(TypedDict, total=False):
    """The keyword options that every kind of request takes."""

    context: ContextValues | None
    exclude: Sequence[str]
    filter: Mapping[str, Any] | None
    max_age_days: float | None
    fields: Sequence[str]
    explain: bool
    track: bool


class Options(RankOptions, total=False):
    """The keyword options of `recommend`, `similar` and `explain`."""

    k: int
    seen: Literal["hide", "allow"]
    paths: Sequence[str]
    cursor: str | None
    scenario: str | None
    variant: str | None


class BaseRecommender(ABC):
    """The base of `Model` and `Client`, which turns a method's arguments into a validated query.

    The options are the HTTP parameters of the same names. Invalid ones raise InputError.
    """

    def recommend(
        self, user: str | None = None, *, recent: Sequence[str] = (), **options: Unpack[Options]
    ) -> Recommendation:
        """Recommend items for a user, from their history and any `recent` items."""
        with as_input_error():
            query = Query.model_validate({"user": user, "recent": recent, **options})
        return self._answer_query(query)

    def similar(
        self,
        items: str | Sequence[str],
        *,
        user: str | None = None,
        relation: Relation | None = None,
        **options: Unpack[Options],
    ) -> Recommendation:
        """List the items that go with an item or a basket, or that could replace it."""
        basket = [items] if isinstance(items, str) else items
        with as_input_error():
            fields = {"item": basket, "user": user, "relation": relation}
            query = SimilarQuery.model_validate({**fields, **options})
        return self._answer_query(query)

    def page(
        self,
        rows: Sequence[Mapping[str, Any]],
        *,
        user: str | None = None,
        recent: Sequence[str] = (),
        context: ContextValues | None = None,
    ) -> Page:
        """Fill the rows of a page, with no product in two of them.

        A row holds the options of `recommend`, or `item` and the options of `similar`.
        """
        with as_input_error():
            fields = {"rows": rows, "user": user, "recent": recent, "context": context}
            query = PageQuery.model_validate(fields)
        return self._answer_page(query)

    def audience(
        self,
        item: str,
        *,
        k: int = DEFAULT_AUDIENCE_SIZE,
        seen: Literal["hide", "allow"] | None = None,
        users: Iterable[str] | None = None,
    ) -> Audience:
        """Find the `k` users who are most likely to want an item, among `users` or among all."""
        with as_input_error():
            fields = {"item": item, "k": k, "seen": seen, "users": users}
            query = AudienceQuery.model_validate(fields)
        return self._find_audience(query)

    def rank(
        self,
        items: Sequence[str],
        *,
        user: str | None = None,
        recent: Sequence[str] = (),
        **options: Unpack[RankOptions],
    ) -> Recommendation:
        """Order the given items for a user, best first."""
        with as_input_error():
            fields = {"items": items, "user": user, "recent": recent}
            query = RankQuery.model_validate({**fields, **options})
        return self._answer_query(query)

    def explain(
        self,
        item: str,
        *,
        user: str | None = None,
        recent: Sequence[str] = (),
        **options: Unpack[Options],
    ) -> Explanation:
        """Say where an item ranks in what `recommend` would give, or what keeps it out."""
        with as_input_error():
            fields = {"item": item, "user": user, "recent": recent}
            query = ExplainQuery.model_validate({**fields, **options})
        return self._explain_query(query)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None:
        """Release the connections, and stop any background threads."""

    @abstractmethod
    def _answer_query(self, query: ListQuery) -> Recommendation:
        """Answer a validated query for a list."""

    @abstractmethod
    def _answer_page(self, query: PageQuery) -> Page:
        """Answer a validated query for a page."""

    @abstractmethod
    def _find_audience(self, query: AudienceQuery) -> Audience:
        """Answer a validated query for an audience."""

    @abstractmethod
    def _explain_query(self, query: ExplainQuery) -> Explanation:
        """Answer a validated query for an explanation."""


@contextmanager
def as_input_error() -> Iterator[None]:
    """Turn pydantic's ValidationError into an InputError with a readable message."""
    try:
        yield
    except ValidationError as error:
        raise InputError(describe_validation_errors(error.errors())) from error


def describe_validation_errors(problems: Sequence[Mapping[str, Any]]) -> str:
    """Join pydantic's error details into one line, such as "k: ...; items.0: ..."."""
    descriptions = []
    for problem in problems:
        location = ".".join(str(part) for part in problem["loc"])
        descriptions.append(f"{location}: {validation_message(problem)}")
    return "; ".join(descriptions)
