"""The records of a window of votes, which `vote_window` writes and `sessions` and `peers` read.

A record's layout is part of a kernel's signature, so numba's cache notices a change here.
"""

import numpy as np

VOTE = np.dtype(
    [
        ("user", np.int64),
        ("time", np.int64),
        ("segments", np.int64),
        ("item", np.int32),
        ("earlier_by_user", np.int32),
        ("later_by_user", np.int32),
        ("earlier_on_item", np.int32),
        ("later_on_item", np.int32),
        ("is_live", np.bool_),
    ],
    align=True,
)
ITEM = np.dtype(
    [("first_time", np.int64), ("latest_vote", np.int32), ("voters", np.int32)], align=True
)
SUMMARY = np.dtype(
    [("vote_count", np.int64), ("people_time", np.int64), ("leader_half_life", np.int64)]
)
