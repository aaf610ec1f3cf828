"""Segments: the visitors who share one value of a context, such as a country or a device."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from nextpick.data.arrays import Array, Ints
from nextpick.data.events import NO_CONTEXT, ContextPairs, EventLog

MAX_SEGMENTS = 63
"""A set of segments is the bits of one 64-bit integer."""
MIN_SEGMENT_USERS = 10
"""A value that fewer users have had says too little, and could show what one person chose."""
NO_SEGMENTS = 0
MAX_CONTEXT_NAMES = 8
MAX_CONTEXT_LENGTH = 100


@dataclass(frozen=True)
class Segments:
    """The context values that a version has learned. Segment `i` is the bit `1 << i`."""

    pairs: ContextPairs = ()
    """Each segment's name and value, as `context_pairs` spells them. The largest comes first."""

    @classmethod
    def from_log(cls, log: EventLog) -> Self:
        """Choose the values that the most users have had."""
        return cls(tuple(find_common_values(log))[:MAX_SEGMENTS])

    @classmethod
    def load(cls, file: Path) -> Self:
        """Read the segments of a version. One that was trained without context has no such file."""
        if not file.exists():
            return cls()
        return cls(tuple((name, value) for name, value in json.loads(file.read_bytes())))

    def save(self, file: Path) -> None:
        file.write_text(json.dumps(self.pairs))

    def __len__(self) -> int:
        return len(self.pairs)

    def bits(self, context: Iterable[tuple[str, str]]) -> int:
        """Return the segments that a context from `context_pairs` belongs to."""
        return sum(self._bit_by_pair.get(pair, NO_SEGMENTS) for pair in context)

    def event_bits(self, log: EventLog, events: slice | Array = slice(None)) -> Ints:
        """Return the segments of each of these events of a log."""
        # NO_CONTEXT is -1, so it reads the last entry.
        bits_by_code = np.array([*map(self.bits, log.contexts), NO_SEGMENTS], np.int64)
        return np.asarray(bits_by_code[log.extra_column("contexts", events)])

    @cached_property
    def _bit_by_pair(self) -> dict[tuple[str, str], int]:
        return {pair: 1 << index for index, pair in enumerate(self.pairs)}


class ContextNumbering:
    """Gives contexts the codes that the column `contexts` of an event log holds."""

    def __init__(self, contexts: Iterable[ContextPairs] = ()) -> None:
        """Start from a log's contexts, which keep their codes."""
        self.contexts = list(contexts)
        self._codes = {context: code for code, context in enumerate(self.contexts)}

    def code(self, context: ContextPairs) -> int:
        """Return a context's code. A new one gets the next, and an empty one NO_CONTEXT."""
        if not context:
            return NO_CONTEXT
        if context not in self._codes:
            self._codes[context] = len(self.contexts)
            self.contexts.append(context)
        return self._codes[context]

    def fill_in(self, code: int, other: ContextPairs) -> int:
        """Return the code of a context after it has taken from `other` the names that it lacks."""
        own = () if code == NO_CONTEXT else self.contexts[code]
        return self.code(tuple(sorted((dict(other) | dict(own)).items())))

    def fill_in_column(self, codes: Array, others: Sequence[ContextPairs], choices: Array) -> Array:
        """Fill in each of the `codes` from the one of the `others` that its choice indexes."""
        combined = codes.astype(np.int64) * len(others) + choices
        distinct, inverse = np.unique(combined, return_inverse=True)
        pairs = (divmod(number, len(others)) for number in distinct.tolist())
        filled = [self.fill_in(code, others[choice]) for code, choice in pairs]
        return np.array(filled, np.int32)[inverse]


def segment_indices(bits: int, information: Array) -> list[int]:
    """List the segments in a set of bits, from that with the most `information` to the least."""
    indices = [index for index in range(bits.bit_length()) if bits >> index & 1]
    return sorted(indices, key=lambda index: -information[index])


def find_common_values(log: EventLog) -> dict[tuple[str, str], int]:
    """Count the users of each name and value that has enough for a segment, the largest first."""
    codes = log.extra_column("contexts")
    has_context = codes != NO_CONTEXT
    context_count = max(len(log.contexts), 1)
    combined = log.users[has_context].astype(np.int64) * context_count + codes[has_context]
    users, codes = np.divmod(np.unique(combined), context_count)

    order = np.argsort(codes, kind="stable")
    starts = codes[order].searchsorted(np.arange(len(log.contexts) + 1))
    users_by_pair: dict[tuple[str, str], list[Array]] = {}
    for code, context in enumerate(log.contexts):
        context_users = users[order[starts[code] : starts[code + 1]]]
        for pair in context:
            users_by_pair.setdefault(pair, []).append(context_users)

    sizes = {
        pair: len(np.unique(np.hstack(parts)))
        for pair, parts in users_by_pair.items()
        if sum(map(len, parts)) >= MIN_SEGMENT_USERS
    }
    large_enough = [pair for pair, size in sizes.items() if size >= MIN_SEGMENT_USERS]
    large_enough.sort(key=lambda pair: (-sizes[pair], pair))
    return {pair: sizes[pair] for pair in large_enough}


def without_rare_values(log: EventLog) -> EventLog:
    """Forget the values that too few users have had, and the contexts that no event has.

    Such a value cannot become a segment, and may be personal, as a postcode is.
    """
    if "contexts" not in log.extras:
        return log
    common = find_common_values(log)
    old_codes = log.extras["contexts"]
    numbering = ContextNumbering()
    # NO_CONTEXT is -1, so it reads the last entry.
    new_codes = np.full(len(log.contexts) + 1, NO_CONTEXT, np.int32)
    for code in np.unique(old_codes[old_codes != NO_CONTEXT]).tolist():
        kept_pairs = tuple(pair for pair in log.contexts[code] if pair in common)
        new_codes[code] = numbering.code(kept_pairs)
    extras = log.extras | {"contexts": new_codes[old_codes]}
    return replace(log, extras=extras, contexts=tuple(numbering.contexts))


def context_pairs(context: Mapping[str, str]) -> ContextPairs:
    """Spell a context in the one way in which it is stored and compared.

    Case and surrounding spaces make no difference, and a blank value is no value.
    """
    plain = {name.strip().casefold(): value.strip().casefold() for name, value in context.items()}
    return tuple(sorted((name, value) for name, value in plain.items() if value))
