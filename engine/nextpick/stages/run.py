"""What `train` and `index` both do before and after they make a version."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import parse_edits
from nextpick.config.settings import Settings
from nextpick.data.events import HOUR, now_micros
from nextpick.errors import NextpickError
from nextpick.recall.context import TREND_HALF_LIVES
from nextpick.registry.feed_copy import write_feed_copy
from nextpick.registry.registry import Registry
from nextpick.runtime.recovery import recover_store
from nextpick.stages.cleanup import clean_up_after_run
from nextpick.storage.base import FeedEntry, Store
from nextpick.storage.factory import open_checkpoint, open_store
from nextpick.storage.store_record import require_recorded_store
from nextpick.users.identity import IdentityLog
from nextpick.util.console import warn


@dataclass
class ExclusiveRun:
    """The registry and the store, held by one run of `train` or `index`."""

    registry: Registry
    store: Store
    cleanup_counts: dict[str, int] = field(default_factory=lambda: {"pruned": 0, "trimmed": 0})
    """What the clean-up removed. It is filled in when the run ends."""


@contextmanager
def exclusive_run(settings: Settings) -> Iterator[ExclusiveRun]:
    """Wait for any other run on the registry, and clean up afterwards, even if this run fails."""
    registry = Registry.from_settings(settings)
    require_recorded_store(settings)
    with registry.training_lock(), closing(open_store(settings)) as store:
        live = registry.pointer(fresh=True).live
        known_position = 0 if live is None else registry.watermark(live).position
        recover_store(store, open_checkpoint(settings), registry, known_position)
        write_feed_copy(registry.backend, list(store.read_feed()))
        run = ExclusiveRun(registry, store)
        try:
            yield run
        except Exception:
            _clean_up(run, settings)
            raise
        _clean_up(run, settings)


def clean_up_alone(settings: Settings) -> None:
    """Clean up for a run that has failed before it began. A wrong --home gets no new store."""
    with _or_next_run():
        if Registry.from_settings(settings).version_names():
            with exclusive_run(settings):
                pass


def _clean_up(run: ExclusiveRun, settings: Settings) -> None:
    """A step that fails holds up no other."""
    if not run.registry.version_names():
        return
    with _or_next_run():
        run.cleanup_counts |= clean_up_after_run(run.registry, run.store, settings)
    with _or_next_run():
        # The store may have lost data during the run, and the copy must not lose it too.
        recover_store(run.store, open_checkpoint(settings), run.registry)
        feed = list(run.store.read_feed())
        write_feed_copy(run.registry.backend, feed)
        _clean_votes(run, feed, settings.trending.half_life_hours * HOUR)
        run.store.purge_erased()


@contextmanager
def _or_next_run() -> Iterator[None]:
    try:
        yield
    except (NextpickError, OSError) as error:
        warn(f"Cleaning up must wait for the next run: {error}")


def _clean_votes(run: ExclusiveRun, feed: Sequence[FeedEntry], half_life: float) -> None:
    """Remove the votes that have faded, and those that a crash kept from an erasure.

    A vote for an unconfirmed item stays however old it is, since it counts towards confirming it.
    """
    votes = run.store.votes
    identity_log = IdentityLog(feed)
    catalogue = Catalogue.from_snapshot(run.registry.load_catalogue()).with_edits(parse_edits(feed))
    faded_before = min(now_micros(), votes.now()) - 3 * TREND_HALF_LIVES * half_life
    for batch in votes.iter_batches():
        confirmed = catalogue.are_confirmed(catalogue.ids.rows(vote.item for vote in batch))
        votes.remove(
            [
                vote
                for vote, is_confirmed in zip(batch, confirmed, strict=True)
                if (is_confirmed and vote.time < faded_before)
                or identity_log.resolve_user_at_time(vote.user, vote.time) is None
            ]
        )
    votes.drop_empty_counts()
