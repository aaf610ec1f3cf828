"""The limits on how much one visitor, and one address, may do with the public key.

Each worker counts in its own memory, so a limit costs no call to the store. Only the event loop
uses these objects, and so they need no lock.
"""

import math
import time
from collections.abc import Callable

from cachetools import LRUCache, TTLCache

from nextpick.config.public import PublicSettings
from nextpick_service.public.refusals import RefusedRequestError

MAX_TRACKED_CALLERS = 50_000
"""Each table forgets its least recent callers beyond this many, which bounds its memory."""
MINUTE_SECONDS = 60
HOUR_SECONDS = 3600

Clock = Callable[[], float]


class TokenBuckets:
    """Allows each caller a burst of `limit` units, which is refilled evenly over `seconds`."""

    def __init__(self, setting: str, limit: int, seconds: float, clock: Clock) -> None:
        self._setting = setting
        self._limit = limit
        self._units_per_second = limit / seconds
        self._clock = clock
        self._buckets = LRUCache[str, tuple[float, float]](MAX_TRACKED_CALLERS)
        """The units that each caller had left, and when."""

    def take(self, caller: str, units: int = 1) -> None:
        """Take units from a caller's bucket, or raise a 429 that says how long to wait."""
        now = self._clock()
        units = min(units, self._limit)
        left, since = self._buckets.get(caller, (self._limit, now))
        available = min(left + (now - since) * self._units_per_second, self._limit)
        if available < units:
            wait = math.ceil((units - available) / self._units_per_second)
            detail = f"The limit public.{self._setting} is reached. Send this again later."
            raise RefusedRequestError(429, "rate_limited", detail, {"Retry-After": str(wait)})
        self._buckets[caller] = (available - units, now)


class RateLimits:
    """The three limits of the `[public]` section."""

    def __init__(self, settings: PublicSettings, clock: Clock = time.monotonic) -> None:
        def buckets(setting: str, seconds: float) -> TokenBuckets:
            return TokenBuckets(setting, getattr(settings, setting), seconds, clock)

        self.by_address = buckets("address_requests_per_minute", MINUTE_SECONDS)
        self.by_user = buckets("visitor_requests_per_minute", MINUTE_SECONDS)
        self._new_visitors = buckets("visitors_per_address", HOUR_SECONDS)
        self._admitted = TTLCache[tuple[str, str], bool](MAX_TRACKED_CALLERS, HOUR_SECONDS, clock)

    def admit_visitor(self, address: str, visitor: str) -> None:
        """Let a visitor write from an address for an hour, or raise if too many others have.

        A visitor has one vote on each item, so this bounds the votes of an address. The admission
        ends even if it is used, or invented visitors could be collected over many hours.
        """
        if (address, visitor) not in self._admitted:
            self._new_visitors.take(address)
            self._admitted[address, visitor] = True
