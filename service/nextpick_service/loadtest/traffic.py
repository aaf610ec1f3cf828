"""Generates the requests of a load test."""

import random
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlencode

import httpx
import numpy as np
import orjson

from nextpick.config.types import MAX_K
from nextpick.data.dataset import Dataset
from nextpick.data.events import DAY, now_micros, to_iso

ID_SAMPLE_SIZE = 50_000
VISITOR_COUNT = 32
RECENT_ITEM_COUNT = 2
EVENT_AGE = 365 * DAY


def _make_up_visitors() -> list[str]:
    return [f"nextpick-loadtest-{secrets.token_hex(8)}" for _ in range(VISITOR_COUNT)]


@dataclass(frozen=True)
class TrafficGenerator:
    """A source of random requests: reads of lists, and writes of events.

    Events belong to made-up visitors and are a year old, so that no real user's list changes.
    """

    url: httpx.URL
    users: Sequence[str]
    items: Sequence[str]
    write_share: float
    authorization: str | None = field(default=None, repr=False)
    visitors: list[str] = field(default_factory=_make_up_visitors)
    rng: random.Random = field(default_factory=random.Random)

    @classmethod
    def from_dataset(cls, client: httpx.Client, data: Dataset, write_share: float) -> Self:
        """Use a random sample of a version's users and items."""
        rng = np.random.default_rng()
        user_rows = rng.permutation(len(data.users))[:ID_SAMPLE_SIZE]
        item_rows = rng.permutation(len(data.items))[:ID_SAMPLE_SIZE]
        return cls(
            url=client.base_url,
            users=data.users.ids.ids(user_rows),
            items=data.items.ids.ids(item_rows),
            write_share=write_share,
            authorization=client.headers.get("authorization"),
        )

    @classmethod
    def from_recommended_items(cls, client: httpx.Client, write_share: float) -> Self:
        """Use no real users, and the items that the service recommends to an unknown one."""
        response = client.get("recommend", params={"k": MAX_K, "track": False})
        answer = response.raise_for_status().json()
        return cls(
            url=client.base_url,
            users=[],
            items=[item["id"] for item in answer["items"]],
            write_share=write_share,
            authorization=client.headers.get("authorization"),
        )

    def next_request(self) -> tuple[str, bytes]:
        """Return the next request's kind, "reads" or "writes", and its bytes.

        A read adds random recent items to the user's history, so that no two are alike.
        """
        rng = self.rng
        visitor = rng.choice(self.visitors)
        if rng.random() < self.write_share:
            time = to_iso(now_micros() - EVENT_AGE)
            event = {"user": visitor, "item": rng.choice(self.items), "time": time}
            return "writes", self._encode_request("POST", "events", orjson.dumps(event))
        if self.users and rng.random() >= self.write_share:
            user = rng.choice(self.users)
        else:
            user = visitor
        recent = rng.choices(self.items, k=RECENT_ITEM_COUNT)
        query = urlencode({"user": user, "recent": recent, "track": "false"}, doseq=True)
        return "reads", self._encode_request("GET", f"recommend?{query}")

    def _encode_request(self, method: str, route: str, body: bytes = b"") -> bytes:
        head = f"{method} {self.url.raw_path.decode()}{route} HTTP/1.1\r\n"
        head += f"Host: {self.url.netloc.decode()}\r\n"
        if self.authorization:
            head += f"Authorization: {self.authorization}\r\n"
        if body:
            head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        return f"{head}\r\n".encode() + body
