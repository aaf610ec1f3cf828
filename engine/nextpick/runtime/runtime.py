"""The live version joined to the store, and kept current in the background."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from nextpick.config.experiments import ExperimentArm
from nextpick.config.settings import Settings
from nextpick.data.events import now_micros
from nextpick.errors import BucketUnavailableError, InputError, NextpickError, StoreUnavailableError
from nextpick.recommender.options import check_scenarios
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick.runtime.recovery import recover_store
from nextpick.runtime.sync import StoreReplacedError, StoreSync
from nextpick.runtime.votes import VoteWriter, backfill_votes
from nextpick.runtime.warmup import warm_up
from nextpick.storage.base import Event, Store
from nextpick.storage.factory import open_checkpoint, open_store_unchecked
from nextpick.storage.store_record import record_store, require_recorded_store
from nextpick.users.identity import IdentityLog
from nextpick.util.periodic import run_periodically

LOAD_RETRY_SECONDS = 30.0
"""How long a version that could not be loaded is left alone."""

ABANDONED_SECONDS = 3.0
"""A merge or erasure that is unfinished after this long was cut short."""

LOCK_SECONDS = 0.05

REDATE_SECONDS = 10.0
"""Mending misdated votes reads all votes, so a clock that stays wrong must not cause it often."""

log = logging.getLogger("nextpick")


class ServingTarget(NamedTuple):
    version: str
    catalogue: str | None
    """The version whose catalogue it serves."""
    scrubs: int


class Runtime:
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
        self.registry = Registry.from_settings(settings)
        self.pinned_version, self._lock = version, threading.Lock()
        self.refused_target: ServingTarget | None = None
        """What should be served, and could not be loaded."""
        self.vote_writer = VoteWriter(store)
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
    def state(self) -> ServingState:
        return self._follower.state

    @property
    def identity_log(self) -> IdentityLog:
        return self._follower.identity_log

    @property
    def recommender(self) -> Recommender:
        return self.recommender_for(None)

    def recommender_for(self, arm: ExperimentArm | None) -> Recommender:
        store_sync = self._follower
        return Recommender(store_sync.state, store_sync.history_reader, self.clock, arm)

    def sync(self) -> None:
        """Take in what the store has been told, if it answers."""
        self.vote_writer.flush()
        self._pull()

    def reload_if_changed(self) -> None:
        """A version that cannot be used is refused in the log, and the old one keeps serving."""
        try:
            wanted = self._wanted()
        except InputError:
            self.refused_target = self._loaded
            raise
        if wanted == self._loaded:
            self.refused_target = None
        elif wanted != self.refused_target or time.monotonic() > self._retry_at:
            try:
                self._switch_to(wanted)
            except Exception as error:
                self._refuse(wanted, error)

    @contextmanager
    def sync_in_background(self) -> Iterator[None]:
        """Each chore has a thread of its own, so that none holds up another."""
        try:
            with run_periodically(
                self._poll, self.reload_if_changed, self._write_votes, self._retry_reads
            ):
                yield
        finally:
            self.vote_writer.flush()

    def _pull(self) -> None:
        with suppress(StoreUnavailableError):
            while not self._lock.acquire(timeout=LOCK_SECONDS):
                self.store.breaker.raise_if_failed_while_waiting()
            try:
                self._advance()
            finally:
                self._lock.release()

    def _advance(self) -> None:
        """Take in what is new, and mend what a lost store or a wrong clock has left behind."""
        try:
            self.vote_writer.apply_identity_changes(self._follower.pull())
            if self._follower.future_dated_items and time.monotonic() >= self._redate_at:
                self._redate_votes()
        except StoreReplacedError:
            store_sync = self._follower.fresh_copy()
            self._start(store_sync)
            self._follower = store_sync

    def _redate_votes(self) -> None:
        """The store's clock has a say, so that a worker that is behind dates nothing back."""
        self._redate_at = time.monotonic() + REDATE_SECONDS
        items = self._follower.future_dated_items
        now = max(self.clock(), self.store.votes.now())
        self.store.votes.clamp_future_votes(items, now)
        log.warning("Votes for %d items were dated ahead. Check the servers' clocks.", len(items))
        items.clear()
        self.vote_writer.apply_identity_changes(self._follower.pull())

    def _start(self, store_sync: StoreSync) -> None:
        """Restore what the store lacks, and let a new follower take in all of it."""
        position = store_sync.state.version.watermark.position
        stamp = recover_store(self.store, store_sync.checkpoint, self.registry, position)
        backfill_votes(self.store, store_sync.state, self.clock())
        store_sync.start_at(stamp)

    def _poll(self) -> None:
        self._pull()
        with suppress(StoreUnavailableError):
            self.store.finish_moves(older_than=ABANDONED_SECONDS)

    def _write_votes(self) -> None:
        self.vote_writer.flush_if_due(self.clock())

    def _retry_reads(self) -> None:
        self._follower.history_reader.retry_store()

    def _wanted(self) -> ServingTarget:
        pointer = self.registry.pointer()
        return ServingTarget(
            self.pinned_version or pointer.live or self.registry.require_live_version(),
            pointer.catalogue,
            pointer.scrubs,
        )

    def _switch_to(self, wanted: ServingTarget) -> None:
        """Requests keep the view that they began with, and the last of them frees it."""
        store_sync = self._load(wanted)
        warm_up(store_sync.state)
        with self._lock:
            with suppress(StoreUnavailableError, StoreReplacedError):
                self.vote_writer.apply_identity_changes(store_sync.pull())
            self._follower, self._loaded, self.refused_target = store_sync, wanted, None
        log.info("Serving version %s", wanted.version)

    def _refuse(self, wanted: ServingTarget, error: Exception) -> None:
        self.refused_target, self._retry_at = wanted, time.monotonic() + LOAD_RETRY_SECONDS
        log.error(
            "Version %s is refused, and %s keeps serving: %s",
            *(wanted.version, self._loaded.version, error),
            exc_info=None if isinstance(error, NextpickError) else error,
        )

    def _start_from_earlier(self) -> bool:
        for name in reversed(self.registry.pointer().earlier):
            with suppress(InputError, BucketUnavailableError):
                try:
                    self._follower = self._load(earlier := self._loaded._replace(version=name))
                except BucketUnavailableError:  # The newest catalogue has not come here yet.
                    self._follower = self._load(earlier := earlier._replace(catalogue=name))
                self._loaded = earlier
                return True
        return False

    def _load(self, wanted: ServingTarget) -> StoreSync:
        self.registry.backend.refresh_local_copies()
        version, catalogue = (
            Version.from_lock(self.registry.lock_version(wanted.version)),
            wanted.catalogue,
        )
        newer = (
            self.registry.load_catalogue(catalogue) if (catalogue or "") > version.name else None
        )
        state = ServingState.from_version(version, self.settings, newer)
        store_sync = StoreSync(state, self.store, open_checkpoint(self.settings), self.clock)
        try:
            self._start(store_sync)
        except StoreUnavailableError as error:
            if not store_sync.restore_from_checkpoint():
                raise
            log.warning("%s Until then, edits and erasures come from the local checkpoint.", error)
        check_scenarios(self.settings.all_scenarios, store_sync.state.eligibility)
        return store_sync


@contextmanager
def open_runtime(
    settings: Settings, version: str | None = None, serving: bool = False
) -> Iterator[Runtime]:
    """Open a version together with the store.

    The service passes `serving`. It may then start from an earlier version if the live one cannot
    be used, and its store becomes the one that the home is known to use.
    """
    registry = Registry.from_settings(settings)
    if version is None:  # A wrong --home gets no new store.
        registry.require_live_version()
    else:
        registry.manifest(version)
    if not serving:
        require_recorded_store(settings)
    with closing(open_store_unchecked(settings)) as store:
        runtime = Runtime(settings, store, version, or_earlier=serving)
        if serving:
            record_store(settings, store)
        yield runtime
