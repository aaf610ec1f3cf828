"""The requests of a load test."""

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

ID_SAMPLE_SIZE, VISITOR_COUNT = 50_000, 32


def _visitors() -> list[str]:
    return [f"nextpick-loadtest-{secrets.token_hex(8)}" for _ in range(VISITOR_COUNT)]


@dataclass(frozen=True)
class TrafficGenerator:
    """Events go to made-up visitors and are a year old, so that no real user's list changes."""

    url: httpx.URL
    users: Sequence[str]
    items: Sequence[str]
    write_share: float
    authorization: str | None = field(default=None, repr=False)
    visitors: list[str] = field(default_factory=_visitors)
    rng: random.Random = field(default_factory=random.Random)

    @classmethod
    def from_dataset(cls, client: httpx.Client, data: Dataset, writes: float) -> Self:
        rng = np.random.default_rng()
        users, items = (
            t.ids.ids(rng.permutation(len(t))[:ID_SAMPLE_SIZE]) for t in (data.users, data.items)
        )
        return cls(client.base_url, users, items, writes, client.headers.get("authorization"))

    @classmethod
    def from_recommended_items(cls, client: httpx.Client, writes: float) -> Self:
        answer = (
            client.get("recommend", params={"k": MAX_K, "track": False}).raise_for_status().json()
        )
        items = [item["id"] for item in answer["items"]]
        return cls(client.base_url, [], items, writes, client.headers.get("authorization"))

    def next_request(self) -> tuple[str, bytes]:
        """Its kind and its bytes. A read adds two items to the history, so it is always new."""
        rng, visitor = self.rng, self.rng.choice(self.visitors)
        if rng.random() < self.write_share:
            time = to_iso(now_micros() - 365 * DAY)
            event = {"user": visitor, "item": rng.choice(self.items), "time": time}
            return "writes", self._request("POST", "events", orjson.dumps(event))
        user = (
            rng.choice(self.users) if self.users and rng.random() >= self.write_share else visitor
        )
        fields = {"user": user, "recent": rng.choices(self.items, k=2), "track": "false"}
        query = urlencode(fields, doseq=True)
        return "reads", self._request("GET", f"recommend?{query}")

    def _request(self, method: str, route: str, body: bytes = b"") -> bytes:
        head = f"{method} {self.url.raw_path.decode()}{route} HTTP/1.1\r\n"
        head += f"Host: {self.url.netloc.decode()}\r\n"
        if self.authorization:
            head += f"Authorization: {self.authorization}\r\n"
        if body:
            head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        return f"{head}\r\n".encode() + body
