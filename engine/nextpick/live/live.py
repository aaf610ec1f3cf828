"""The live version joined to the store, and kept current in the background."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from nextpick.answering.recommender import Recommender
from nextpick.answering.view import View
from nextpick.catalogue.checking import check_scenarios
from nextpick.config import Settings
from nextpick.data.events import now_micros
from nextpick.errors import BucketUnavailableError, InputError, NextpickError, StoreUnavailableError
from nextpick.live.chores import repeating
from nextpick.live.follower import Follower, StoreReplacedError
from nextpick.live.recovery import recover_store
from nextpick.live.votes import VoteWriter, count_stored_events
from nextpick.live.warming import warm_up
from nextpick.measuring.trials import Arm
from nextpick.stores.base import Event, Store
from nextpick.stores.opening import open_checkpoint, unchecked_store
from nextpick.stores.site_record import record_store, require_recorded_store
from nextpick.users.ledger import Ledger
from nextpick.versions.registry import Registry
from nextpick.versions.version import Version

RETRY_SECONDS = 30.0
"""How long a version that could not be loaded is left alone."""

ABANDONED_SECONDS = 3.0
"""A merge or erasure that is unfinished after this long was cut short."""

LOCK_SECONDS = 0.05

REDATE_SECONDS = 10.0
"""Mending misdated votes reads all votes, so a clock that stays wrong must not cause it often."""

log = logging.getLogger("nextpick")


class Wanted(NamedTuple):
    version: str
    catalogue: str | None
    """The version whose catalogue it serves."""
    scrubs: int


class Live:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        version: str | None = None,
        clock: Callable[[], int] = now_micros,
        or_earlier: bool = False,
    ) -> None:
        """With `version`, that one is served whichever is live.

        With `or_earlier`, a live version that cannot be used gives way to one that was live before.
        """
        self.settings, self.store, self.clock = settings, store, clock
        self.registry = Registry.of(settings)
        self.pinned, self._lock = version, threading.Lock()
        self.refused: Wanted | None = None
        """What should be served, and could not be loaded."""
        self.votes = VoteWriter(store)
        self._retry_at = 0.0
        self._redate_at = 0.0
        self._loaded = self._wanted()
        try:
            self._follower = self._load(self._loaded)
        except (InputError, BucketUnavailableError) as error:
            if not (or_earlier and self._start_from_earlier()):
                raise
            self._refuse(self._wanted(), error)
        self.on_events: Callable[[Sequence[Event], int], None] = lambda events, now: None
        """Is told of the events that were stored, and when."""

    @property
    def view(self) -> View:
        return self._follower.view

    @property
    def ledger(self) -> Ledger:
        return self._follower.ledger

    @property
    def recommender(self) -> Recommender:
        return self.under(None)

    def under(self, arm: Arm | None) -> Recommender:
        follower = self._follower
        return Recommender(follower.view, follower.reader, self.clock, arm)

    def sync(self) -> None:
        """Take in what the store has been told, if it answers."""
        self.votes.write()
        self._pull()

    def pick_up_version(self) -> None:
        """A version that cannot be used is refused in the log, and the old one keeps serving."""
        try:
            wanted = self._wanted()
        except InputError:
            self.refused = self._loaded
            raise
        if wanted == self._loaded:
            self.refused = None
        elif wanted != self.refused or time.monotonic() > self._retry_at:
            try:
                self._switch_to(wanted)
            except Exception as error:
                self._refuse(wanted, error)

    @contextmanager
    def following(self) -> Iterator[None]:
        """Each chore has a thread of its own, so that none holds up another."""
        try:
            with repeating(self._poll, self.pick_up_version, self._write_votes, self._retry_reads):
                yield
        finally:
            self.votes.write()

    def _pull(self) -> None:
        with suppress(StoreUnavailableError):
            while not self._lock.acquire(timeout=LOCK_SECONDS):
                self.store.health.check_patience()
            try:
                self._advance()
            finally:
                self._lock.release()

    def _advance(self) -> None:
        """Take in what is new, and mend what a lost store or a wrong clock has left behind."""
        try:
            self.votes.follow(self._follower.pull())
            if self._follower.misdated and time.monotonic() >= self._redate_at:
                self._redate_votes()
        except StoreReplacedError:
            follower = self._follower.afresh()
            self._start(follower)
            self._follower = follower

    def _redate_votes(self) -> None:
        """The store's clock has a say, so that a worker that is behind dates nothing back."""
        self._redate_at = time.monotonic() + REDATE_SECONDS
        items = self._follower.misdated
        now = max(self.clock(), self.store.votes.now())
        self.store.votes.redate(items, now)
        log.warning("Votes for %d items were dated ahead. Check the servers' clocks.", len(items))
        items.clear()
        self.votes.follow(self._follower.pull())

    def _start(self, follower: Follower) -> None:
        """Restore what the store lacks, and let a new follower take in all of it."""
        position = follower.view.version.origin.position
        stamp = recover_store(self.store, follower.checkpoint, self.registry, position)
        count_stored_events(self.store, follower.view, self.clock())
        follower.start_at(stamp)

    def _poll(self) -> None:
        self._pull()
        with suppress(StoreUnavailableError):
            self.store.finish_moves(older_than=ABANDONED_SECONDS)

    def _write_votes(self) -> None:
        self.votes.write_if_due(self.clock())

    def _retry_reads(self) -> None:
        self._follower.reader.retry()

    def _wanted(self) -> Wanted:
        state = self.registry.state()
        return Wanted(
            self.pinned or state.live or self.registry.require_live(), state.catalogue, state.scrubs
        )

    def _switch_to(self, wanted: Wanted) -> None:
        """Requests keep the view that they began with, and the last of them frees it."""
        follower = self._load(wanted)
        warm_up(follower.view)
        with self._lock:
            with suppress(StoreUnavailableError, StoreReplacedError):
                self.votes.follow(follower.pull())
            self._follower, self._loaded, self.refused = follower, wanted, None
        log.info("Serving version %s", wanted.version)

    def _refuse(self, wanted: Wanted, error: Exception) -> None:
        self.refused, self._retry_at = wanted, time.monotonic() + RETRY_SECONDS
        log.error(
            "Version %s is refused, and %s keeps serving: %s",
            *(wanted.version, self._loaded.version, error),
            exc_info=None if isinstance(error, NextpickError) else error,
        )

    def _start_from_earlier(self) -> bool:
        for name in reversed(self.registry.state().earlier):
            with suppress(InputError, BucketUnavailableError):
                try:
                    self._follower = self._load(earlier := self._loaded._replace(version=name))
                except BucketUnavailableError:  # The newest catalogue has not come here yet.
                    self._follower = self._load(earlier := earlier._replace(catalogue=name))
                self._loaded = earlier
                return True
        return False

    def _load(self, wanted: Wanted) -> Follower:
        self.registry.place.refresh_copies()
        version, catalogue = Version.of(self.registry.hold(wanted.version)), wanted.catalogue
        newer = self.registry.catalogue(catalogue) if (catalogue or "") > version.name else None
        view = View.of(version, self.settings, newer)
        follower = Follower(view, self.store, open_checkpoint(self.settings), self.clock)
        try:
            self._start(follower)
        except StoreUnavailableError as error:
            if not follower.restore():
                raise
            log.warning("%s Until then, edits and erasures come from the local checkpoint.", error)
        check_scenarios(self.settings.all_scenarios, follower.view.stock)
        return follower


@contextmanager
def open_live(
    settings: Settings, version: str | None = None, serving: bool = False
) -> Iterator[Live]:
    """Open a version together with the store.

    The service passes `serving`. It may then start from an earlier version if the live one cannot
    be used, and its store becomes the one that the home is known to use.
    """
    registry = Registry.of(settings)
    if version is None:  # A wrong --home gets no new store.
        registry.require_live()
    else:
        registry.manifest(version)
    if not serving:
        require_recorded_store(settings)
    with closing(unchecked_store(settings)) as store:
        live = Live(settings, store, version, or_earlier=serving)
        if serving:
            record_store(settings, store)
        yield live
