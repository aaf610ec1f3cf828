"""The interface of the impression store, which keeps served lists and the counts made from them.

An impression is one served list. Users appear here only as the `stable_hash` of their ID.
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
"""In Redis, impressions and their users are spread over this many hash tags."""

MAX_IMPRESSIONS_SEARCHED = 200
"""An event without a `request_id` is looked for in this many of its user's newest impressions."""

MAX_IMPRESSIONS_READ = 50
"""A `ScenarioQuery` gets at most this many, from among the MAX_IMPRESSIONS_SEARCHED newest."""

REQUEST_ID_PATTERN = re.compile("[0-9a-f]{32}")
"""A request ID is its time in microseconds and then random digits, all hexadecimal."""

TIME_DIGITS = 14
RANDOM_BITS = 72
"""These fill the 18 digits that follow the time."""

SHARD_DIGITS = 2
"""This many of a request ID's last digits choose its shard."""

CounterGroups = Mapping[str, Mapping[str, float]]
"""Counters by the name of their group, such as one day's or one experiment's, and then by key."""

_random = random.Random()
os.register_at_fork(after_in_child=_random.seed)


class Impression(NamedTuple):
    """One list that was served."""

    id: str
    """The request ID."""
    user_hash: int | None
    scenario: str
    """The request's scenario, or its route if it named none."""
    model: str
    arm: Sequence[str] | None
    """The experiment's key and the variant, if the request was part of an experiment."""
    offset: int
    """How many items the earlier pages had."""
    path_names: Sequence[str]
    path_bits: Sequence[int]
    """One number for each item, whose bit `i` says that the path `path_names[i]` found it."""
    items: Sequence[str]
    marks: Sequence[str] = ()
    """Labels that are added later, such as `clicks 3`, so that each outcome counts only once."""

    @property
    def time(self) -> int:
        """When the list was served, in microseconds."""
        return int(self.id[:TIME_DIGITS], 16)

    def paths_at(self, item_index: int) -> tuple[str, ...]:
        """Return the names of the recall paths that found the item at an index of the list."""
        return decode_path_bits(self.path_bits[item_index], tuple(self.path_names))

    def to_body(self) -> str:
        """Encode the impression, without its marks, as the text that is stored.

        The text is a JSON array of the fields before `items`, and then each item as a JSON string,
        with a tab after each of these. A store appends marks to it, one to a line. JSON contains
        no raw tab or line break, so a substring search can find an item or a mark.
        """
        header = orjson.dumps(self[:-2])
        return b"\t".join([header, *map(orjson.dumps, self.items), b""]).decode()

    @classmethod
    def from_body(cls, body: str) -> Self:
        """Decode the text of `to_body`, with any marks that have been appended to it."""
        first_line, *mark_lines = body.split("\n")
        header, *items = map(orjson.loads, first_line.split("\t")[:-1])
        marks = [line.removesuffix(";") for line in mark_lines]
        return cls._make([*header, items, marks])


class ImpressionQuery(NamedTuple):
    """Asks for a user's latest impression that has an item and was served between two times."""

    user_hash: int
    item: str
    since: int
    until: int
    variants: Sequence[str] = ()
    """An impression also fits if it has one of these. Each list is read once for all of them."""


class ScenarioQuery(NamedTuple):
    """Asks for a user's latest impressions of one scenario that were served between two times."""

    user_hash: int
    scenario: str
    since: int
    until: int

    @property
    def encoded(self) -> str:
        """The text that the body of an impression of this user and scenario contains."""
        return f",{self.user_hash},{orjson.dumps(self.scenario).decode()},"


class UserTotals(NamedTuple):
    """What one user has done under an experiment."""

    lists: float = 0
    shown: float = 0
    clicks: float = 0
    conversions: float = 0
    value: float = 0


class TotalsDelta(NamedTuple):
    """An amount to add to a user's totals, and when it happened."""

    totals: UserTotals
    time: int


class Retention(NamedTuple):
    """How many microseconds the impression store keeps its data."""

    impressions: int
    counts: int
    """A counter group or a user's totals last this long after their last change."""


class ImpressionStore(ABC):
    """The storage of impressions, counter groups and each user's totals under experiments.

    It is safe to use from several threads and processes. Any failure to reach it raises
    StoreUnavailableError.
    """

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def add(self, impressions: Sequence[Impression]) -> None:
        """Store impressions, without any marks. One that is already stored keeps its own."""

    @abstractmethod
    def get_by_ids(self, ids: Sequence[str]) -> list[Impression | None]:
        """Return the impression with each request ID, or None where there is none."""

    @abstractmethod
    def find_latest(self, queries: Sequence[ImpressionQuery]) -> list[Impression | None]:
        """Return the latest impression that fits each query, or None where none does."""

    @abstractmethod
    def find_by_scenario(self, queries: Sequence[ScenarioQuery]) -> list[list[Impression]]:
        """Return the impressions that fit each query, the latest first, within a read's timeout."""

    @abstractmethod
    def get_by_users(self, user_hashes: Sequence[int]) -> list[Impression]:
        """Return all the impressions of the users with these hashes."""

    @abstractmethod
    def add_marks(self, marks: Sequence[tuple[str, str]]) -> list[bool]:
        """Add marks, given as (request ID, mark), and return whether each one was added.

        A mark is not added if the impression already has it, or does not exist.
        """

    @abstractmethod
    def add_totals(self, deltas: Mapping[tuple[int, str], TotalsDelta]) -> list[UserTotals | None]:
        """Add to the totals of each (user hash, experiment key), and return the new totals.

        A user joins an experiment with their first list. If they had had none by the time of the
        delta, it is ignored and None is returned for it.
        """

    @abstractmethod
    def add_counts(self, counts: CounterGroups) -> None:
        """Add these amounts to the counters, which start at 0."""

    @abstractmethod
    def read_counts(self, group_names: Sequence[str]) -> CounterGroups:
        """Return the counter groups with these names. An unknown group is empty."""

    @abstractmethod
    def erase(self, user_hashes: Sequence[int], before: int) -> None:
        """Delete these users' impressions before a time, and their totals that began before it."""

    @abstractmethod
    def remove_expired(self) -> None:
        """Remove whatever is older than its retention."""


def new_request_id() -> str:
    """Return a new request ID. It starts with its time, so impressions sort and expire in order."""
    random_part = _random.getrandbits(RANDOM_BITS)
    return f"{request_id_prefix(now_micros())}{random_part:018x}"


def request_id_prefix(time: int) -> str:
    """Return the digits that start the ID of a request made at this time."""
    return f"{max(time, 0):0{TIME_DIGITS}x}"


def with_user_shard(request_id: str, user_hash: int) -> str:
    """Replace the end of a request ID, so that its impression is in the same shard as its user."""
    return f"{request_id[:-SHARD_DIGITS]}{user_hash % SHARD_COUNT:02x}"


def encode_item(item: str) -> str:
    """Return the text that an impression's body contains if the list has this item."""
    return f"\t{orjson.dumps(item).decode()}\t"


def encode_mark(mark: str) -> str:
    """Return the text that is appended to an impression's body to give it this mark."""
    return f"\n{mark};"
