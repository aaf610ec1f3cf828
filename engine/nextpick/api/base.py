"""The questions that a local model and a client both answer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Self, TypedDict, Unpack

from pydantic import ValidationError

from nextpick.errors import InputError, validation_message
from nextpick.schemas.requests import ExplainQuery, ListQuery, Query, RankQuery, SimilarQuery
from nextpick.schemas.responses import Explanation, Recommendation


class RankOptions(TypedDict, total=False):
    exclude: Sequence[str]
    filter: Mapping[str, Any] | None
    fields: Sequence[str]
    explain: bool
    track: bool


class Options(RankOptions, total=False):
    k: int
    seen: Literal["hide", "allow"]
    paths: Sequence[str]
    cursor: str | None
    scenario: str | None
    variant: str | None


class BaseRecommender(ABC):
    """The options are the HTTP parameters of the same names. Bad ones raise InputError."""

    def recommend(
        self, user: str | None = None, *, recent: Sequence[str] = (), **options: Unpack[Options]
    ) -> Recommendation:
        """What a user wants next."""
        with as_input_error():
            query = Query.model_validate({"user": user, "recent": recent, **options})
        return self._list(query)

    def similar(
        self, items: str | Sequence[str], *, user: str | None = None, **options: Unpack[Options]
    ) -> Recommendation:
        """What goes with an item, or with a basket."""
        basket = [items] if isinstance(items, str) else items
        with as_input_error():
            query = SimilarQuery.model_validate({"item": basket, "user": user, **options})
        return self._list(query)

    def rank(
        self,
        items: Sequence[str],
        *,
        user: str | None = None,
        recent: Sequence[str] = (),
        **options: Unpack[RankOptions],
    ) -> Recommendation:
        """These items, the best for the user first."""
        with as_input_error():
            fields = {"items": items, "user": user, "recent": recent}
            query = RankQuery.model_validate({**fields, **options})
        return self._list(query)

    def explain(
        self,
        item: str,
        *,
        user: str | None = None,
        recent: Sequence[str] = (),
        **options: Unpack[Options],
    ) -> Explanation:
        """Where an item stands in what `recommend` would give, or what keeps it out."""
        with as_input_error():
            fields = {"item": item, "user": user, "recent": recent}
            query = ExplainQuery.model_validate({**fields, **options})
        return self._explanation(query)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _list(self, query: ListQuery) -> Recommendation: ...

    @abstractmethod
    def _explanation(self, query: ExplainQuery) -> Explanation: ...


@contextmanager
def as_input_error() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InputError(describe_validation_errors(error.errors())) from error


def describe_validation_errors(faults: Sequence[Mapping[str, Any]]) -> str:
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {validation_message(fault)}" for fault in faults
    )
