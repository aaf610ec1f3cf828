"""What `train` and `index` both do around making a version: locking, recovery and clean-up."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import parse_edits
from nextpick.config.settings import Settings
from nextpick.data.events import HOUR, now_micros
from nextpick.recall.context import TREND_HALF_LIVES
from nextpick.registry.feed_copy import write_feed_copy
from nextpick.registry.feed_snapshot import FeedSnapshot
from nextpick.registry.registry import Registry
from nextpick.runtime.recovery import recover_store
from nextpick.stages.cleanup import clean_up_after_run, postpone_on_error
from nextpick.storage.base import Store
from nextpick.storage.factory import open_checkpoint, open_store
from nextpick.storage.store_record import require_recorded_store

VOTE_RETENTION_HALF_LIVES = 3 * TREND_HALF_LIVES
"""A trending vote is removed from the store once it is this many half-lives old."""


@dataclass
class ExclusiveRun:
    """The registry and the store of a `train` or `index` run that holds the training lock."""

    registry: Registry
    store: Store
    feed: FeedSnapshot
    """The store's feed as it was when the run began."""
    cleanup_counts: dict[str, int] = field(default_factory=lambda: {"pruned": 0, "trimmed": 0})
    """What the clean-up removed. It is filled in when the run ends."""


@contextmanager
def exclusive_run(settings: Settings) -> Iterator[ExclusiveRun]:
    """Take the registry's training lock and open the store, for one run of `train` or `index`.

    This waits for any other run on the registry, and cleans up afterwards even if this run fails.
    """
    registry = Registry.from_settings(settings)
    require_recorded_store(settings)
    with registry.training_lock(), closing(open_store(settings)) as store:
        live_version = registry.pointer(fresh=True).live
        known_position = 0 if live_version is None else registry.watermark(live_version).position
        live_feed = registry.load_live_feed()
        recover_store(store, open_checkpoint(settings), registry, known_position, live_feed)
        run = ExclusiveRun(registry, store, live_feed.caught_up(store))
        write_feed_copy(registry.backend, run.feed)
        try:
            yield run
        except Exception:
            _clean_up(run, settings)
            raise
        _clean_up(run, settings)


def clean_up_without_run(settings: Settings) -> None:
    """Run only the clean-up, for a command that failed before its run could begin.

    Nothing happens if the registry has no version, so a mistyped --home gets no new store.
    """
    with postpone_on_error("Cleaning up"):
        if Registry.from_settings(settings).version_names():
            with exclusive_run(settings):
                pass  # Leaving the context cleans up.


def _clean_up(run: ExclusiveRun, settings: Settings) -> None:
    """Clean up the registry and then the store. A failure in the first does not stop the second."""
    if not run.registry.version_names():
        return
    with postpone_on_error("Cleaning up"):
        run.cleanup_counts |= clean_up_after_run(run.registry, run.store, settings, run.feed)
    with postpone_on_error("Cleaning up"):
        # The store may have lost data during the run, and the feed's copy must not lose it too.
        recover_store(run.store, open_checkpoint(settings), run.registry, snapshot=run.feed)
        feed = run.feed.caught_up(run.store)
        write_feed_copy(run.registry.backend, feed)
        _remove_stale_votes(run, feed, half_life=settings.trending.half_life_hours * HOUR)
        run.store.purge_erased()


def _remove_stale_votes(run: ExclusiveRun, feed: FeedSnapshot, half_life: float) -> None:
    """Remove the trending votes that have faded, and erased users' votes that a crash left behind.

    A vote for an unconfirmed item stays however old it is, since it counts towards confirming it.
    """
    vote_store = run.store.votes
    identity_log = feed.identity_log()
    edits = parse_edits(feed.edits())
    catalogue = Catalogue.from_snapshot(run.registry.load_catalogue()).with_edits(edits)
    now = min(now_micros(), vote_store.now())
    faded_before = now - VOTE_RETENTION_HALF_LIVES * half_life

    for votes in vote_store.iter_batches():
        item_rows = catalogue.ids.rows(vote.item for vote in votes)
        stale_votes = []
        for vote, is_confirmed in zip(votes, catalogue.are_confirmed(item_rows), strict=True):
            has_faded = is_confirmed and vote.time < faded_before
            if has_faded or identity_log.resolve_voter(vote.user, vote.time) is None:
                stale_votes.append(vote)
        vote_store.remove(stale_votes)
    vote_store.drop_empty_counts()
