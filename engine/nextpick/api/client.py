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
from nextpick.schemas.audience import Audience, AudienceQuery
from nextpick.schemas.context import SEPARATOR
from nextpick.schemas.page import Page, PageQuery
from nextpick.schemas.records import (
    EventReceipt,
    ItemEdit,
    ItemRecord,
    NewEvent,
    UserEdit,
    UserRecord,
)
from nextpick.schemas.requests import BaseQuery, ExplainQuery, ListQuery, SimilarQuery
from nextpick.schemas.responses import Explanation, Recommendation
from nextpick.users.tokens import DEFAULT_TOKEN_SECONDS, make_token

RECOMMENDATION_ADAPTER = TypeAdapter(Recommendation)
EXPLANATION_ADAPTER = TypeAdapter(Explanation)
PAGE_ADAPTER = TypeAdapter(Page)
AUDIENCE_ADAPTER = TypeAdapter(Audience)
AUDIENCE_READ_SECONDS = 600.0
"""The least time to wait for an audience, which takes thousands of times as long as a list."""
INPUT_ERROR_STATUSES = (401, 403, 413, 414, 422)
ERRORS_BY_REASON = {"store_unavailable": StoreUnavailableError, "overloaded": OverloadedError}

Fields = Mapping[str, Any]


class Client(BaseRecommender):
    """Calls a running nextpick service over HTTP.

    It retries nothing. Events that have IDs can safely be sent again.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        key: str | None = None,
        timeout: float = 10.0,
        signing_key: str | None = None,
    ) -> None:
        self._signing_key = signing_key
        self._open_pool = partial(
            httpx.Client, base_url=url, timeout=timeout, headers=auth_headers(key)
        )
        self._pool = self._open_pool()
        self._pid = os.getpid()

    @property
    def _http(self) -> httpx.Client:
        """This process's connection pool.

        A forked child opens its own. On its parent's, it could read another process's response.
        """
        if self._pid != os.getpid() and not self._pool.is_closed:
            self._pool = self._open_pool()
            self._pid = os.getpid()
        return self._pool

    def close(self) -> None:
        self._http.close()

    def make_token(self, user: str | int, *, seconds: float = DEFAULT_TOKEN_SECONDS) -> str:
        """Return a token with which a web page can act as this user. It calls no service."""
        if self._signing_key is None:
            raise InputError("To make tokens, give the client a signing_key of keys.signing.")
        return make_token(user, self._signing_key, seconds)

    def send_events(self, events: Iterable[NewEvent | Fields]) -> EventReceipt:
        """Store events, and return how many were accepted and how many were duplicates."""
        receipt = self._call("POST", "/events", json=_to_json_list(NewEvent, events))
        return EventReceipt(**receipt)

    def put_items(self, items: Iterable[ItemEdit | Fields]) -> int:
        """Add items or replace all that is known of them, and return how many were accepted."""
        receipt = self._call("PUT", "/items", json=_to_json_list(ItemEdit, items))
        return int(receipt["accepted"])

    def patch_items(self, items: Iterable[ItemEdit | Fields]) -> int:
        """Change only the given fields of items, and return how many were accepted."""
        receipt = self._call("PATCH", "/items", json=_to_json_list(ItemEdit, items))
        return int(receipt["accepted"])

    def get_item(self, item: str) -> ItemRecord | None:
        """Return an item as it stands now, or None if there is no such item."""
        record = self._call("GET", "/items", missing_ok=True, params={"item": item})
        return None if record is None else ItemRecord(**record)

    def delete_item(self, item: str) -> None:
        """Take an item out of the catalogue until it is put again."""
        self._call("DELETE", "/items", params={"item": item})

    def put_users(self, users: Iterable[UserEdit | Fields]) -> int:
        """Replace users' attributes, and return how many were accepted."""
        receipt = self._call("PUT", "/users", json=_to_json_list(UserEdit, users))
        return int(receipt["accepted"])

    def get_user(self, user: str) -> UserRecord | None:
        """Return a user's attributes and events, or None if there is no such user."""
        record = self._call("GET", "/users", missing_ok=True, params={"user": user})
        return None if record is None else UserRecord(**record)

    def merge_users(self, visitor: str, *, into: str) -> None:
        """Move a visitor's history to an account."""
        self._call("POST", "/users/merge", json={"from": visitor, "into": into})

    def erase_user(self, user: str) -> None:
        """Erase a user from the store, the archive and the impression log."""
        self._call("DELETE", "/users", params={"user": user})

    def _answer_query(self, query: ListQuery) -> Recommendation:
        if isinstance(query, SimilarQuery):
            answer = self._call("GET", "/similar", params=_to_url_parameters(query))
        else:
            body = query.model_dump(mode="json", exclude_defaults=True)
            answer = self._call("POST", query.route, json=body)
        return RECOMMENDATION_ADAPTER.validate_python(answer)

    def _answer_page(self, query: PageQuery) -> Page:
        body = query.model_dump(mode="json", exclude_unset=True)
        return PAGE_ADAPTER.validate_python(self._call("POST", query.route, json=body))

    def _find_audience(self, query: AudienceQuery) -> Audience:
        usual = self._http.timeout
        read_seconds = usual.read and max(usual.read, AUDIENCE_READ_SECONDS)
        timeout = httpx.Timeout(usual.connect, read=read_seconds)
        body = query.model_dump(mode="json")
        audience = self._call("POST", query.route, json=body, timeout=timeout)
        return AUDIENCE_ADAPTER.validate_python(audience)

    def _explain_query(self, query: ExplainQuery) -> Explanation:
        explanation = self._call("GET", "/explain", params=_to_url_parameters(query))
        return EXPLANATION_ADAPTER.validate_python(explanation)

    def _call(self, method: str, route: str, missing_ok: bool = False, **request: Any) -> Any:
        """Send a request and return its JSON, or raise the error that matches the response.

        The result is None for a 204, and with `missing_ok` for the service's own 404.
        """
        try:
            response = self._http.request(method, route, **request)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ServiceError(f"{method} {route} got no answer: {error}") from error
        status = response.status_code
        is_json = "json" in response.headers.get("content-type", "")
        if status == 200 and is_json:
            return response.json()
        if status == 204 or (status == 404 and missing_ok and is_json):
            return None

        error_body = response.json() if is_json else {}
        detail = error_body.get("detail", response.reason_phrase)
        message = describe_validation_errors(detail) if isinstance(detail, list) else str(detail)
        if status in INPUT_ERROR_STATUSES:
            raise InputError(message)
        reason = error_body.get("reason", "")
        if reason in ERRORS_BY_REASON:
            raise ERRORS_BY_REASON[reason](message)
        raise ServiceError(f"{method} {route} got {status}: {message}")


def _to_json_list(entry_type: type[BaseModel], entries: Iterable[BaseModel | Fields]) -> Any:
    """Validate one entry or several, and return them as a list that is ready to send as JSON."""
    adapter: TypeAdapter[Any] = TypeAdapter(list[entry_type])  # type: ignore[valid-type]
    entries = [entries] if isinstance(entries, BaseModel | Mapping) else entries
    with as_input_error():
        validated = adapter.validate_python(entries)
        return adapter.dump_python(validated, mode="json", exclude_unset=True)


def _to_url_parameters(query: BaseQuery) -> dict[str, Any]:
    parameters = query.model_dump(mode="json", exclude_defaults=True)
    if "filter" in parameters:
        parameters["filter"] = json.dumps(parameters["filter"])
    parameters["context"] = [SEPARATOR.join(pair) for pair in query.context]
    return parameters
