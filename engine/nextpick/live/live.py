"""The live version joined to the store, and kept current in the background."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from nextpick.answering.recommender import Recommender
from nextpick.answering.view import View
from nextpick.catalogue.checking import check_scenarios
from nextpick.config import Settings
from nextpick.data.events import now_micros
from nextpick.errors import NextpickError, StoreUnavailableError
from nextpick.live.follower import Follower
from nextpick.live.heat import HeatCounter
from nextpick.live.warming import warm_up
from nextpick.stores.base import Store
from nextpick.stores.checkpoint import Checkpoint
from nextpick.stores.opening import unchecked_store
from nextpick.users.ledger import Ledger
from nextpick.users.reader import LiveReader
from nextpick.versions.registry import Registry
from nextpick.versions.version import Version

POLL_SECONDS = 0.2
RETRY_SECONDS = 30.0
"""How long a version that could not be loaded is left alone."""

ABANDONED_SECONDS = 3.0
"""A merge or erasure that is unfinished after this long was cut short."""

log = logging.getLogger("nextpick")


class Live:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        version: str | None = None,
        clock: Callable[[], int] = now_micros,
    ) -> None:
        """With `version`, that one is served whichever is live."""
        self.settings, self.store, self.clock = settings, store, clock
        self.registry = Registry(settings.registry_url)
        self._pinned, self._lock = version, threading.Lock()
        self._loaded = self._wanted()
        self._follower = self._load(*self._loaded)
        self.heat = HeatCounter(store, self.view.half_life)
        self._refused: tuple[object, float] = (None, 0.0)

    @property
    def view(self) -> View:
        return self._follower.view

    @property
    def ledger(self) -> Ledger:
        return self._follower.ledger

    @property
    def reader(self) -> LiveReader:
        return self._follower.reader

    @property
    def recommender(self) -> Recommender:
        follower = self._follower
        return Recommender(follower.view, follower.reader, self.clock)

    def sync(self) -> None:
        """Take in what the store has been told, if it answers."""
        self.heat.write()
        self._pull()

    def _pull(self) -> None:
        with suppress(StoreUnavailableError), self._lock:
            self._follower.pull()

    def pick_up_version(self) -> None:
        """A version that cannot be used is refused in the log, and the old one keeps serving."""
        wanted, (refused, since) = self._wanted(), self._refused
        if wanted == self._loaded or (
            wanted == refused and time.monotonic() - since < RETRY_SECONDS
        ):
            return
        self._refused = wanted, time.monotonic()
        follower = self._load(*wanted)
        warm_up(follower.view)
        with self._lock:
            with suppress(StoreUnavailableError):
                follower.pull()
            self._follower, self._loaded, self._refused = follower, wanted, (None, 0.0)

    @contextmanager
    def following(self) -> Iterator[None]:
        """Versions and counts have threads of their own, so that they hold up no edit."""
        stop = threading.Event()
        threads = [
            threading.Thread(target=self._repeat, args=(step, stop), daemon=True)
            for step in (self._poll, self.pick_up_version, self._write_heat)
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()
            self.heat.write()

    def _poll(self) -> None:
        self._pull()
        with suppress(StoreUnavailableError):
            self.store.finish_moves(older_than=ABANDONED_SECONDS)

    def _write_heat(self) -> None:
        self.heat.write_if_due(self.clock())

    def _repeat(self, step: Callable[[], None], stop: threading.Event) -> None:
        last = ""
        while not stop.wait(POLL_SECONDS):
            try:
                step()
            except Exception as error:
                if repr(error) != last:
                    last, trace = repr(error), not isinstance(error, NextpickError)
                    log.error("Still serving %s: %s", self.view.version.name, error, exc_info=trace)

    def _wanted(self) -> tuple[str, str | None]:
        """A version, and the one whose catalogue it serves."""
        state = self.registry.state()
        return self._pinned or state.live or self.registry.require_live(), state.catalogue

    def _load(self, name: str, catalogue: str | None) -> Follower:
        version = Version.open(self.registry.verified(name))
        newer = self.registry.catalogue(catalogue) if catalogue and catalogue > name else None
        place = self.store.remote_place
        checkpoint = None if place is None else Checkpoint(self.settings.home, place)
        follower = Follower(View.of(version, self.settings, newer), self.store, checkpoint)
        try:
            self.store.check()
            follower.pull()
        except StoreUnavailableError as error:
            if not follower.restore():
                raise
            log.warning("%s Until then, edits and erasures come from the local checkpoint.", error)
        check_scenarios(self.settings.scenarios, follower.view.stock)
        return follower


@contextmanager
def open_live(settings: Settings, version: str | None = None) -> Iterator[Live]:
    registry = Registry(settings.registry_url)
    registry.manifest(version or registry.require_live())  # A wrong --home gets no new store.
    with closing(unchecked_store(settings)) as store:
        yield Live(settings, store, version)
