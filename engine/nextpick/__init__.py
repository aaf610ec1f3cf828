"""nextpick: a self-hosted recommendation service. Only the names exported here are public."""

from nextpick.errors import InputError, NextpickError, StoreUnavailableError

__all__ = ["InputError", "NextpickError", "StoreUnavailableError"]
