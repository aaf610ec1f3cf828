"""Each segment's latest votes, kept as ring buffers beside the lists of `vote_window`.

One user has only a few places in a buffer, so that nobody can crowd out a segment's other votes.
"""

from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Ints, Rows
from nextpick.data.segments import MAX_SEGMENTS
from nextpick.kernels import compiled_with_gil

NO_VOTE = 0

SEGMENT_VOTES = 1024
"""How many of each segment's latest votes are listed."""
MAX_SEGMENT_VOTES_PER_USER = 20


class SegmentBuffers(NamedTuple):
    """A ring buffer for each segment."""

    votes: Rows  # [segments, SEGMENT_VOTES]: the votes' numbers
    users: Ints  # [segments, SEGMENT_VOTES]: the user of each of those votes
    totals: Ints  # [segments]: how many votes each buffer has ever taken


def empty_segment_buffers() -> SegmentBuffers:
    """Return buffers that list no votes."""
    return SegmentBuffers(
        votes=np.zeros((MAX_SEGMENTS, SEGMENT_VOTES), np.int32),
        users=np.zeros((MAX_SEGMENTS, SEGMENT_VOTES), np.int64),
        totals=np.zeros(MAX_SEGMENTS, np.int64),
    )


@compiled_with_gil
def add_to_segments(buffers: SegmentBuffers, numbers: Rows, users: Ints, segments: Ints) -> None:
    """List each vote in its segments, except where its user has the most places allowed.

    `segments` holds each vote's segments as bits, and a number that is NO_VOTE is skipped. A user's
    places are counted in the buffer itself, because a vote that has since been moved or taken back
    still has its place there.
    """
    for index in range(len(numbers)):
        if numbers[index] == NO_VOTE or not segments[index]:
            continue
        user = users[index]
        for segment in range(len(buffers.totals)):
            if not segments[index] >> segment & 1:
                continue
            total = buffers.totals[segment]
            own_count = 0
            for slot in range(min(total, SEGMENT_VOTES)):
                own_count += buffers.users[segment, slot] == user
            if own_count < MAX_SEGMENT_VOTES_PER_USER:
                buffers.votes[segment, total % SEGMENT_VOTES] = numbers[index]
                buffers.users[segment, total % SEGMENT_VOTES] = user
                buffers.totals[segment] += 1


def latest_in_segment(buffers: SegmentBuffers, segment: int) -> Rows:
    """Return the numbers of a segment's latest votes, the latest first. Some may be removed."""
    total = int(buffers.totals[segment])
    positions = np.arange(total - 1, max(total - SEGMENT_VOTES, 0) - 1, -1)
    return np.asarray(buffers.votes[segment].take(positions, mode="wrap"))
