"""The feature names of a ranker that was saved in format 1, which did not store them.

This is a record of that format. It must not follow changes to the features.
"""

from collections.abc import Sequence

from nextpick.recall.paths import PATHS

FORMAT_1_HISTORY_FEATURES = ("history.log_length", "history.log_last_gap")
FORMAT_1_COMMON_FEATURES = ("log_rank", "below_best", "score")
FORMAT_1_PATH_FEATURES = {
    "popular": ("all_time", "as_last", "late", "stage", "usual", "from_usual", "from_stage"),
    "trending": ("lift",),
    "ibcf": ("from_last",),
    "transitions": ("from_last", "next", "after", "before", "onward"),
    "content": ("to_last", "to_second_last", "to_nearest"),
    "repeat": ("met", "log_visits", "share_of_visits", "log_visits_since", "log_days_since"),
    "mf": ("to_last",),
    "eges": ("to_last",),
    "two_tower": ("to_last",),
    "sasrec": ("to_last",),
}


def format_1_feature_names(paths: Sequence[str]) -> list[str]:
    """List the features of a ranker over these paths, in the order in which it reads them."""
    names = list(FORMAT_1_HISTORY_FEATURES)
    for path in paths:
        # A path that a site added itself is not in the table, so its class has to say.
        declared = PATHS[path].extra_signals if path in PATHS else ()
        extra_signals = FORMAT_1_PATH_FEATURES.get(path, declared)
        names += [f"{path}.{name}" for name in (*FORMAT_1_COMMON_FEATURES, *extra_signals)]
    return names
