"""Segments: the visitors who share one value of a context, such as a country or a device."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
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
        codes = log.extra_column("contexts")
        has_context = codes != NO_CONTEXT
        context_count = max(len(log.contexts), 1)
        combined = log.users[has_context].astype(np.int64) * context_count + codes[has_context]
        users, codes = np.divmod(np.unique(combined), context_count)

        order = np.argsort(codes, kind="stable")
        starts = codes[order].searchsorted(np.arange(len(log.contexts) + 1))
        users_by_pair: dict[tuple[str, str], list[Array]] = {}
        for code, context in enumerate(log.contexts):
            for pair in context:
                context_users = users[order[starts[code] : starts[code + 1]]]
                users_by_pair.setdefault(pair, []).append(context_users)

        sizes = {pair: len(np.unique(np.hstack(parts))) for pair, parts in users_by_pair.items()}
        large_enough = [pair for pair, size in sizes.items() if size >= MIN_SEGMENT_USERS]
        large_enough.sort(key=lambda pair: (-sizes[pair], pair))
        return cls(tuple(large_enough[:MAX_SEGMENTS]))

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


def context_pairs(context: Mapping[str, str]) -> ContextPairs:
    """Spell a context in the one way in which it is stored and compared.

    Case and surrounding spaces make no difference, and a blank value is no value.
    """
    plain = {name.strip().casefold(): value.strip().casefold() for name, value in context.items()}
    return tuple(sorted((name, value) for name, value in plain.items() if value))
