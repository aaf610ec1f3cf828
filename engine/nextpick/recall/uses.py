"""What a recall path declares about where it is used."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class PathUses:
    """The lists that a path contributes to, besides the one whose weights training tunes.

    Each weight is the path's weight in a fusion that is not tuned. At 0, the path takes no part.
    """

    similar_weight: float = 0.0
    """In /similar's default blend, if that is not tuned, for an item with events in training."""

    similar_to_new_weight: float = 0.0
    """In /similar, for an item that had none, in a version without the path `alike`."""

    is_only_for_similar: bool = False
    """Whether the tuning of /recommend leaves it out, so that it adds nothing to that cost."""

    cold_start_weight: float = 0.0
    """For a request for which no personal path has found anything."""

    no_events_weight: float = 0.0
    """On a new site, which has too few events to train on. The path must not need events."""

    untuned_weight: float | None = None
    """In a version that has not been tuned. By default it is 1, or 0 for an optional path."""

    min_tuned_weight: float = 0.0
    """The path has at least this weight after tuning, even if tuning could not score it."""

    min_live_weight: float = 0.0
    """Its least weight in the fusion that serves while live events are coming in."""

    fills_new_item_slots: bool = False
    """Whether it fills a scenario's `new_share`, for which it must find items without events."""
