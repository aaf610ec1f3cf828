"""The runtime: one loaded version joined to the store, and kept current in the background."""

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
from nextpick.recommender.exploration import TrialItems
from nextpick.recommender.impression_reader import ImpressionReader
from nextpick.recommender.loaded_user import UserLoader
from nextpick.recommender.options import check_scenarios, check_sources
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick.runtime.new_texts import TextEmbedder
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
"""How long to wait before trying again to load a version that failed."""

ABANDONED_SECONDS = 3.0
"""A merge or erasure that is unfinished after this long was cut short."""

LOCK_POLL_SECONDS = 0.05
"""How often a thread that waits to sync checks whether the store has failed meanwhile."""

REDATE_SECONDS = 10.0
"""The least time between redatings of votes, each of which reads all votes in the store."""

REPLICA_CHECK_SECONDS = 1.0
"""How often the store is asked whether its servers still have their replicas."""

TEXT_STEP_SECONDS = 1.0
"""How long new items' texts are embedded before the vectors so far are put to use."""

log = logging.getLogger("nextpick")


class ServingTarget(NamedTuple):
    """What a worker should serve. It reloads when any of these fields changes."""

    version: str
    catalogue: str | None
    """The name of the catalogue, which may be newer than the version."""
    scrubs: int
    """How many times erased users have been removed from the published versions."""


class Runtime:
    """Holds what a process serves from: a loaded version, the store, and the state they make.

    `sync` applies the store's changes, and `reload_if_changed` follows the registry's pointer.
    `sync_in_background` does both periodically.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        version: str | None = None,
        clock: Callable[[], int] = now_micros,
        fall_back: bool = False,
    ) -> None:
        """Load the live version, or the named `version`, which is then served whichever is live.

        With `fall_back`, an unusable live version is replaced by one that was live before.
        """
        self.settings = settings
        self.store = store
        self.clock = clock
        self.registry = Registry.from_settings(settings)
        self.pinned_version = version
        self._sync_lock = threading.Lock()
        self.refused_target: ServingTarget | None = None
        """What should be served, and could not be loaded."""
        self.missing_replicas = 0
        """How many of the store's servers had lost their replicas at the last check."""
        self.vote_writer = VoteWriter(store)
        self._text_embedder = TextEmbedder(self.registry.backend)
        self._next_load_attempt = 0.0
        self._next_redating = 0.0
        self._loaded_target = self._read_target()
        try:
            self._store_sync = self._load(self._loaded_target)
        except (InputError, BucketUnavailableError) as error:
            if not fall_back or not self._start_from_earlier():
                raise
            self._refuse(self._read_target(), error)
        self.on_events: Callable[[Sequence[Event], int], None] = lambda events, now: None
        """A callback that gets the events that were just stored, and the time."""

    @property
    def state(self) -> ServingState:
        """The current state. A request should read it once, since a sync may replace it."""
        return self._store_sync.state

    @property
    def identity_log(self) -> IdentityLog:
        """The merges and erasures that have been read from the store."""
        return self._store_sync.identity_log

    @property
    def store_identity(self) -> str | None:
        """The store's random identity, or None if the store has not yet been reached."""
        return self._store_sync.store_identity

    @property
    def recommender(self) -> Recommender:
        """A recommender on the current state, outside any experiment."""
        return self.recommender_for(None)

    def recommender_for(
        self,
        arm: ExperimentArm | None,
        trials: TrialItems | None = None,
        impression_reader: ImpressionReader | None = None,
    ) -> Recommender:
        """Return a recommender on the current state that follows an experiment arm's rules."""
        store_sync = self._store_sync
        return Recommender(
            store_sync.state,
            store_sync.history_reader,
            self.clock,
            arm,
            trials=trials,
            impression_reader=impression_reader,
        )

    def user_loader(self) -> UserLoader:
        """Return a loader of users that keeps to the current state."""
        store_sync = self._store_sync
        return UserLoader(store_sync.state, store_sync.history_reader, self.clock)

    def count_events(self, events: Sequence[Event]) -> None:
        """Count events that were just stored: in this worker at once, and in the others soon."""
        store_sync = self._store_sync
        votes = self.vote_writer.add(store_sync.state, events, self.clock())
        store_sync.add_own_votes(votes)

    def sync(self) -> None:
        """Write pending votes, then apply the store's changes. A store that is down is ignored."""
        self.vote_writer.flush()
        self._pull()

    def sync_or_fail(self) -> None:
        """Do as `sync` does, but raise StoreUnavailableError if the changes cannot be applied."""
        self.vote_writer.flush()
        self._pull_or_fail()

    def reload_if_changed(self) -> None:
        """Switch to the version and catalogue that the registry names, if they have changed.

        If they cannot be loaded, the error is logged and the old ones keep serving.
        """
        try:
            target = self._read_target()
        except InputError:
            self.refused_target = self._loaded_target
            raise
        if target == self._loaded_target:
            self.refused_target = None
        elif target != self.refused_target or time.monotonic() > self._next_load_attempt:
            try:
                self._switch_to(target)
            except Exception as error:
                self._refuse(target, error)

    @property
    def waiting_text_count(self) -> int:
        """How many items that are newer than the version still lack the vector of their text."""
        new_texts = self._store_sync.new_texts
        return 0 if new_texts is None else len(new_texts.waiting)

    def load_text_model(self) -> None:
        """Load any text model now, so that a missing one is reported before an item needs it."""
        new_texts = self._store_sync.new_texts
        if new_texts is not None:
            self._text_embedder.load(new_texts.vectors.model)

    def embed_new_texts(self, seconds: float = TEXT_STEP_SECONDS) -> None:
        """Embed new items' texts for about this long. The sync's lock is not held meanwhile."""
        new_texts = self._store_sync.new_texts
        texts = [] if new_texts is None else list(dict.fromkeys(new_texts.waiting.values()))
        if new_texts is None or not texts:
            return
        vectors = self._text_embedder.embed(new_texts.vectors.model, texts, seconds)
        if vectors is not None:
            with self._sync_lock:
                self._store_sync.add_text_vectors(vectors)

    @contextmanager
    def sync_in_background(self) -> Iterator[None]:
        """Keep the runtime current during the block.

        Each periodic task has a thread of its own, so that none delays another.
        """
        try:
            with (
                run_periodically(
                    self._poll,
                    self.reload_if_changed,
                    self._write_votes,
                    self._retry_reads,
                    self.embed_new_texts,
                ),
                run_periodically(self._check_replicas, seconds=REPLICA_CHECK_SECONDS),
            ):
                yield
        finally:
            self.vote_writer.flush()

    def _pull(self) -> None:
        """Apply the store's changes under the lock, and give up if the store is unavailable."""
        with suppress(StoreUnavailableError):
            self._pull_or_fail()

    def _pull_or_fail(self) -> None:
        while not self._sync_lock.acquire(timeout=LOCK_POLL_SECONDS):
            self.store.breaker.raise_if_failed_while_waiting()
        try:
            self._pull_or_recover()
        finally:
            self._sync_lock.release()

    def _pull_or_recover(self) -> None:
        """Apply what is new in the store, and recover from a lost store or a wrong clock."""
        try:
            self._pull_into(self._store_sync)
            if self._store_sync.future_dated_items and time.monotonic() >= self._next_redating:
                self._redate_votes()
        except StoreReplacedError:
            store_sync = self._store_sync.fresh_copy()
            self._recover_and_start(store_sync)
            self._replace_sync(store_sync)

    def _replace_sync(self, store_sync: StoreSync) -> None:
        """Serve from another sync, which takes over the vectors of the new items' texts."""
        new_texts = self._store_sync.new_texts
        if new_texts is not None:
            store_sync.add_text_vectors(new_texts.vectors)
        self._store_sync = store_sync

    def _pull_into(self, store_sync: StoreSync) -> None:
        """Update a sync, and apply the new merges and erasures to this worker's recent votes."""
        identity_changes = store_sync.pull()
        self.vote_writer.apply_identity_changes(identity_changes)

    def _redate_votes(self) -> None:
        """Move the votes that are dated in the future back to now.

        The store's clock counts too, so that a worker whose clock is behind dates nothing back.
        """
        self._next_redating = time.monotonic() + REDATE_SECONDS
        items = self._store_sync.future_dated_items
        now = max(self.clock(), self.store.votes.now())
        self.store.votes.clamp_future_votes(items, now)
        log.warning("Votes for %d items were dated ahead. Check the servers' clocks.", len(items))
        items.clear()
        self._pull_into(self._store_sync)

    def _recover_and_start(self, store_sync: StoreSync) -> None:
        """Restore whatever the store has lost, then let a new `StoreSync` read all of it."""
        version = store_sync.state.version
        position = version.watermark.position
        checkpoint = store_sync.checkpoint
        stamp = recover_store(self.store, checkpoint, self.registry, position, version.feed)
        # A store that has no room can still be read. The next version's load tries this again.
        with suppress(StoreUnavailableError):
            backfill_votes(self.store, store_sync.state, self.clock())
        store_sync.start_at(stamp)

    def _poll(self) -> None:
        self._pull()
        with suppress(StoreUnavailableError):
            self.store.finish_identity_changes(older_than=ABANDONED_SECONDS)

    def _check_replicas(self) -> None:
        with suppress(StoreUnavailableError):
            self.missing_replicas = self.store.count_missing_replicas()

    def _write_votes(self) -> None:
        self.vote_writer.flush_if_due(self.clock())

    def _retry_reads(self) -> None:
        self._store_sync.history_reader.retry_store()

    def _read_target(self) -> ServingTarget:
        """Read from the registry's pointer what should be served now."""
        pointer = self.registry.pointer()
        version = self.pinned_version or pointer.live or self.registry.require_live_version()
        return ServingTarget(version, pointer.catalogue, pointer.scrubs)

    def _switch_to(self, target: ServingTarget) -> None:
        """Load and warm up a target, then start serving it.

        Running requests keep the state that they began with, and the last of them frees it.
        """
        store_sync = self._load(target)
        warm_up(store_sync.state)
        with self._sync_lock:
            with suppress(StoreUnavailableError, StoreReplacedError):
                self._pull_into(store_sync)
            self._replace_sync(store_sync)
            self._loaded_target = target
            self.refused_target = None
        log.info("Serving version %s", target.version)

    def _refuse(self, target: ServingTarget, error: Exception) -> None:
        """Log that a target could not be loaded, and put off the next attempt."""
        self.refused_target = target
        self._next_load_attempt = time.monotonic() + LOAD_RETRY_SECONDS
        log.error(
            "Version %s is refused, and %s keeps serving: %s",
            target.version,
            self._loaded_target.version,
            error,
            exc_info=None if isinstance(error, NextpickError) else error,
        )

    def _start_from_earlier(self) -> bool:
        """Load the latest usable version that was live before, and say whether there was one."""
        for name in reversed(self.registry.pointer().earlier):
            target = self._loaded_target._replace(version=name)
            with suppress(InputError, BucketUnavailableError):
                try:
                    self._store_sync = self._load(target)
                except BucketUnavailableError:
                    # This machine has no copy of the newest catalogue, so use the version's own.
                    target = target._replace(catalogue=name)
                    self._store_sync = self._load(target)
                self._loaded_target = target
                return True
        return False

    def _load(self, target: ServingTarget) -> StoreSync:
        """Open a target, and bring it up to date from the store, or else from the checkpoint."""
        self.registry.backend.refresh_local_copies()
        version = Version.from_lock(self.registry.lock_version(target.version))
        newer_catalogue = None
        if target.catalogue is not None and target.catalogue > version.name:
            newer_catalogue = self.registry.load_catalogue(target.catalogue)
        state = ServingState.from_version(version, self.settings, newer_catalogue)
        store_sync = StoreSync(state, self.store, open_checkpoint(self.settings), self.clock)
        try:
            self._recover_and_start(store_sync)
        except StoreUnavailableError as error:
            if not store_sync.restore_from_checkpoint():
                raise
            log.warning("%s Until then, edits and erasures come from the local checkpoint.", error)
        check_scenarios(self.settings.all_scenarios, store_sync.state.eligibility)
        check_sources(store_sync.state)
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
    # The version is checked first, so that a wrong --home gets no new store.
    if version is None:
        registry.require_live_version()
    else:
        registry.manifest(version)
    if not serving:
        require_recorded_store(settings)
    with closing(open_store_unchecked(settings)) as store:
        runtime = Runtime(settings, store, version, fall_back=serving)
        if serving:
            record_store(settings, store)
            runtime.load_text_model()
        runtime.embed_new_texts()
        yield runtime
