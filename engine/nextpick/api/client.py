"""A client for the HTTP service."""

import json
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import httpx
from pydantic import BaseModel, TypeAdapter

from nextpick.api.base import BaseRecommender, as_input_error, describe_validation_errors
from nextpick.config.auth import auth_headers
from nextpick.errors import InputError, OverloadedError, ServiceError, StoreUnavailableError
from nextpick.schemas.records import (
    EventReceipt,
    ItemEdit,
    ItemRecord,
    NewEvent,
    UserEdit,
    UserRecord,
)
from nextpick.schemas.requests import ExplainQuery, ListQuery, SimilarQuery
from nextpick.schemas.responses import Explanation, Recommendation

RECOMMENDATION_ADAPTER, EXPLANATION_ADAPTER = TypeAdapter(Recommendation), TypeAdapter(Explanation)
INPUT_ERROR_STATUSES = (401, 403, 413, 414, 422)
ERRORS_BY_REASON = {"store_unavailable": StoreUnavailableError, "overloaded": OverloadedError}

Fields = Mapping[str, Any]


class Client(BaseRecommender):
    """It retries nothing. Events with IDs can safely be sent again."""

    def __init__(
        self, url: str = "http://127.0.0.1:8000", *, key: str | None = None, timeout: float = 10.0
    ) -> None:
        self._connect = partial(
            httpx.Client, base_url=url, timeout=timeout, headers=auth_headers(key)
        )
        self._pool = self._connect()
        self._process = os.getpid()

    @property
    def _http(self) -> httpx.Client:
        """This process's connections. On its parent's, a child could read another's answer."""
        if self._process != os.getpid() and not self._pool.is_closed:
            self._pool = self._connect()
            self._process = os.getpid()
        return self._pool

    def close(self) -> None:
        self._http.close()

    def send_events(self, events: Iterable[NewEvent | Fields]) -> EventReceipt:
        return EventReceipt(**self._call("POST", "/events", json=_batch(NewEvent, events)))

    def put_items(self, items: Iterable[ItemEdit | Fields]) -> int:
        return int(self._call("PUT", "/items", json=_batch(ItemEdit, items))["accepted"])

    def patch_items(self, items: Iterable[ItemEdit | Fields]) -> int:
        return int(self._call("PATCH", "/items", json=_batch(ItemEdit, items))["accepted"])

    def get_item(self, item: str) -> ItemRecord | None:
        found = self._call("GET", "/items", may_lack=True, params={"item": item})
        return None if found is None else ItemRecord(**found)

    def delete_item(self, item: str) -> None:
        self._call("DELETE", "/items", params={"item": item})

    def put_users(self, users: Iterable[UserEdit | Fields]) -> int:
        return int(self._call("PUT", "/users", json=_batch(UserEdit, users))["accepted"])

    def get_user(self, user: str) -> UserRecord | None:
        found = self._call("GET", "/users", may_lack=True, params={"user": user})
        return None if found is None else UserRecord(**found)

    def merge_users(self, visitor: str, *, into: str) -> None:
        self._call("POST", "/users/merge", json={"from": visitor, "into": into})

    def erase_user(self, user: str) -> None:
        self._call("DELETE", "/users", params={"user": user})

    def _list(self, query: ListQuery) -> Recommendation:
        if isinstance(query, SimilarQuery):
            return RECOMMENDATION_ADAPTER.validate_python(
                self._call("GET", "/similar", params=_in_url(query))
            )
        body = query.model_dump(mode="json", exclude_defaults=True)
        return RECOMMENDATION_ADAPTER.validate_python(self._call("POST", query.route, json=body))

    def _explanation(self, query: ExplainQuery) -> Explanation:
        return EXPLANATION_ADAPTER.validate_python(
            self._call("GET", "/explain", params=_in_url(query))
        )

    def _call(self, method: str, route: str, may_lack: bool = False, **request: Any) -> Any:
        try:
            response = self._http.request(method, route, **request)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ServiceError(f"{method} {route} got no answer: {error}") from error
        status, is_json = response.status_code, "json" in response.headers.get("content-type", "")
        if status == 204 or (status == 404 and may_lack and is_json):
            return None
        if status == 200 and is_json:
            return response.json()
        refusal = response.json() if is_json else {}
        detail = refusal.get("detail", response.reason_phrase)
        message = describe_validation_errors(detail) if isinstance(detail, list) else str(detail)
        kind = (
            InputError
            if status in INPUT_ERROR_STATUSES
            else ERRORS_BY_REASON.get(refusal.get("reason", ""))
        )
        raise kind(message) if kind else ServiceError(f"{method} {route} got {status}: {message}")


def _batch(kind: type[BaseModel], entries: Iterable[BaseModel | Fields]) -> Any:
    batch: TypeAdapter[Any] = TypeAdapter(list[kind])  # type: ignore[valid-type]
    entries = [entries] if isinstance(entries, BaseModel | Mapping) else entries
    with as_input_error():
        return batch.dump_python(batch.validate_python(entries), mode="json", exclude_unset=True)


def _in_url(query: BaseModel) -> dict[str, Any]:
    fields = query.model_dump(mode="json", exclude_defaults=True)
    return {name: json.dumps(each) if name == "filter" else each for name, each in fields.items()}
