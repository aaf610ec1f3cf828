"""A user's keys in the Redis store, and the commands and replies that carry their events."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import chain
from typing import Any

import orjson

from nextpick.storage.base import CONTEXT_INDEX, Attributes, Event, ReadCursor, UserReadResult
from nextpick.storage.redis import scripts as lua
from nextpick.storage.redis.node import RedisCommand, script_command


def user_keys(user: str, *suffixes: str) -> list[str]:
    """Return a user's keys with these suffixes.

    They share a hash tag, which keeps them on one node of a cluster. The tag is a digest, since an
    ID may itself contain braces.
    """
    tag = blake2b(user.encode(), digest_size=16).hexdigest()
    return [f"nextpick:{{{tag}}}:{suffix}" for suffix in suffixes]


def event_keys(user: str) -> list[str]:
    return user_keys(user, "events", "ids")


def identity_change_keys(user: str) -> list[str]:
    return user_keys(user, "events", "ids", "user", "moved")


def group_by_user(events: Iterable[Event]) -> dict[str, list[Event]]:
    events_by_user: defaultdict[str, list[Event]] = defaultdict(list)
    for event in events:
        events_by_user[event.user].append(event)
    return events_by_user


def event_arguments(events: Iterable[Event]) -> Iterator[Any]:
    """Flatten events into the ARGV that the scripts which add events take."""
    return chain.from_iterable(
        (event.id, event.fingerprint, event.time, _encode_event(event)) for event in events
    )


def _encode_event(event: Event) -> bytes:
    """Return an event's fields as a JSON array, which has the context only if there is one."""
    return orjson.dumps(tuple(event) if event.context else event[:CONTEXT_INDEX])


def parse_event(member: bytes) -> Event:
    fields = orjson.loads(member[lua.ARRIVAL_DIGITS :])
    if len(fields) > CONTEXT_INDEX:
        fields[CONTEXT_INDEX] = tuple(map(tuple, fields[CONTEXT_INDEX]))
    return Event(*fields)


def parse_user_reply(reply: list[Any], cursor: ReadCursor | None) -> UserReadResult:
    """Decode a reply of READ_USER. A cursor is the user's count of arrivals and last member."""
    is_incremental, arrivals, attributes_json, members = reply
    if members:
        last_member = members[-1]
    elif cursor and is_incremental:
        _, last_member = cursor
    else:
        last_member = b""
    events = list(map(parse_event, members))
    attributes = orjson.loads(attributes_json) if attributes_json else None
    return UserReadResult(events, attributes, (arrivals, last_member), bool(is_incremental))


def read_members_command(user: str) -> RedisCommand:
    return "ZRANGE", *user_keys(user, "events"), 0, -1


def set_attributes_command(user: str, attributes: Attributes | None) -> RedisCommand:
    (key,) = user_keys(user, "user")
    if attributes is None:
        return "HSET", key, "id", user
    return "HSET", key, "id", user, "attributes", orjson.dumps(attributes)


def remove_events_command(user: str, events: list[Event], members: list[bytes]) -> RedisCommand:
    """Build the command that deletes those of a user's stored members that are these events."""
    unwanted = {event.fingerprint for event in events}
    arguments: list[Any] = []
    for member in members:
        stored = parse_event(member)
        if stored.fingerprint in unwanted:
            arguments += [stored.id, stored.fingerprint, member]
    return script_command(lua.REMOVE_EVENTS, event_keys(user), *arguments)
