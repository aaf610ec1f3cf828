"""Reading the lists that a user has been shown while a request is answered."""

import logging
import time
from collections.abc import Sequence

from nextpick.errors import StoreUnavailableError
from nextpick.storage.health import READ_PAUSE_SECONDS
from nextpick.storage.impressions import Impression, ImpressionStore, ScenarioQuery
from nextpick.util.batching import StoreRead
from nextpick.util.instrumentation import record_time

log = logging.getLogger("nextpick")


class ImpressionReader(StoreRead):
    """The batched call that reads users' latest impressions of a scenario.

    It remembers nothing of them, so an erased user is gone as soon as the log has lost them. After
    the log has failed, it is left alone for a moment, so that requests do not each wait for it.
    """

    def __init__(self, store: ImpressionStore) -> None:
        self._store = store
        self._paused_until = 0.0

    def __call__(self, queries: Sequence[ScenarioQuery]) -> Sequence[list[Impression] | None]:
        """Return each query's impressions, the latest first, or None if the log is unavailable."""
        if not self.needs_store(queries):
            return [None] * len(queries)
        started = time.perf_counter()
        try:
            return self._store.find_by_scenario(queries)
        except StoreUnavailableError as error:
            log.warning("Lists are not rotated for now. %s", error)
            self._paused_until = time.monotonic() + READ_PAUSE_SECONDS
            return [None] * len(queries)
        finally:
            record_time("store", started)

    def needs_store(self, queries: Sequence[ScenarioQuery]) -> bool:
        return time.monotonic() >= self._paused_until
