"""The part of a store that keeps served lists, and the counts that are made from them.

Users appear here only as the `stable_hash` of their ID, and are called owners.
"""

import os
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import orjson

from nextpick.data.arrays import decode_path_bits
from nextpick.data.events import now_micros

SHARD_COUNT = 64
"""In Redis, lists and their owners are spread over this many hash tags."""

MAX_IMPRESSIONS_SEARCHED = 200
"""An event without a `request_id` is looked for in this many of its user's newest lists."""

REQUEST_ID_PATTERN, TIME_DIGITS = re.compile("[0-9a-f]{32}"), 14

_random = random.Random()
os.register_at_fork(after_in_child=_random.seed)


def new_request_id() -> str:
    """It begins with its time, so that lists are stored and removed in order."""
    return f"{request_id_prefix(now_micros())}{_random.getrandbits(72):018x}"


def request_id_prefix(time: int) -> str:
    return f"{max(time, 0):0{TIME_DIGITS}x}"


def with_user_shard(request_id: str, owner: int) -> str:
    """A user's list has an ID whose end leads to the same shelf as the user does."""
    return f"{request_id[:-2]}{owner % SHARD_COUNT:02x}"


class Impression(NamedTuple):
    id: str
    user_hash: int | None
    scenario: str
    """Or the route, if the request named none."""
    model: str
    arm: Sequence[str] | None
    """The experiment's key, and the variant."""
    offset: int
    """How many items earlier pages had."""
    path_names: Sequence[str]
    path_bits: Sequence[int]
    """Bit `i` of an item's says that the path `names[i]` found it."""
    items: Sequence[str]
    marks: Sequence[str] = ()

    @property
    def time(self) -> int:
        return int(self.id[:TIME_DIGITS], 16)

    def paths_at(self, place: int) -> tuple[str, ...]:
        return decode_path_bits(self.path_bits[place], tuple(self.path_names))

    def to_body(self) -> str:
        """JSON holds no tab or line break, so a store can search this for an item or a mark."""
        return b"\t".join([orjson.dumps(self[:-2]), *map(orjson.dumps, self.items), b""]).decode()

    @classmethod
    def from_body(cls, body: str) -> Self:
        line, *marks = body.split("\n")
        head, *items = map(orjson.loads, line.split("\t")[:-1])
        return cls._make([*head, items, [mark.removesuffix(";") for mark in marks]])


def encode_item(item: str) -> str:
    return f"\t{orjson.dumps(item).decode()}\t"


def encode_mark(mark: str) -> str:
    return f"\n{mark};"


class ImpressionQuery(NamedTuple):
    user_hash: int
    item: str
    since: int
    until: int


class UserTotals(NamedTuple):
    """What one user has done under an experiment."""

    lists: float = 0
    shown: float = 0
    clicks: float = 0
    conversions: float = 0
    value: float = 0


class TotalsDelta(NamedTuple):
    totals: UserTotals
    time: int


CounterGroups = Mapping[str, Mapping[str, float]]
"""By sheet, then by key."""


class Retention(NamedTuple):
    """In microseconds."""

    impressions: int
    counts: int
    """A sheet or a user's totals last this long after their last change."""


class ImpressionStore(ABC):
    """Safe to use from several threads and processes. Trouble raises StoreUnavailableError."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def add(self, impressions: Sequence[Impression]) -> None: ...

    @abstractmethod
    def get_by_ids(self, ids: Sequence[str]) -> list[Impression | None]: ...

    @abstractmethod
    def find_latest(self, sought: Sequence[ImpressionQuery]) -> list[Impression | None]:
        """For each, the owner's last list in that time that has the item."""

    @abstractmethod
    def get_by_users(self, owners: Sequence[int]) -> list[Impression]: ...

    @abstractmethod
    def add_marks(self, marks: Sequence[tuple[str, str]]) -> list[bool]:
        """Give lists, by their IDs, a mark each. Says which of them had not had it."""

    @abstractmethod
    def add_totals(self, gains: Mapping[tuple[int, str], TotalsDelta]) -> list[UserTotals | None]:
        """By owner and experiment. Gives the new totals, or None for who had no list by then."""

    @abstractmethod
    def add_counts(self, counts: CounterGroups) -> None: ...

    @abstractmethod
    def read_counts(self, sheets: Sequence[str]) -> CounterGroups: ...

    @abstractmethod
    def erase(self, owners: Sequence[int], before: int) -> None:
        """Their lists up to a time, and their totals that began before it."""

    @abstractmethod
    def remove_expired(self) -> None:
        """Remove what is past its retention."""
