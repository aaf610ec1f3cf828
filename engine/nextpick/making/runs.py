"""What `train` and `index` both do before and after they make a version."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from nextpick.answering.trend import HALF_LIVES
from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import edits_in
from nextpick.config import Settings
from nextpick.data.events import HOUR, now_micros
from nextpick.errors import NextpickError
from nextpick.live.recovery import recover_store
from nextpick.making.cleanup import tidy
from nextpick.stores.base import Change, Store
from nextpick.stores.opening import open_checkpoint, open_store
from nextpick.stores.site_record import require_recorded_store
from nextpick.terminal import warn
from nextpick.users.ledger import Ledger
from nextpick.versions.feed_copy import write_feed_copy
from nextpick.versions.registry import Registry


@dataclass
class Run:
    """The registry and the store, held by one run of `train` or `index`."""

    registry: Registry
    store: Store
    cleaned: dict[str, int] = field(default_factory=lambda: {"pruned": 0, "trimmed": 0})
    """What the clean-up removed. It is filled in when the run ends."""


@contextmanager
def exclusive_run(settings: Settings) -> Iterator[Run]:
    """Wait for any other run on the registry, and clean up afterwards, even if this run fails."""
    registry = Registry.of(settings)
    require_recorded_store(settings)
    with registry.training(), closing(open_store(settings)) as store:
        live = registry.state(exact=True).live
        known_position = 0 if live is None else registry.origin(live).position
        recover_store(store, open_checkpoint(settings), registry, known_position)
        write_feed_copy(registry.place, list(store.feed()))
        run = Run(registry, store)
        try:
            yield run
        except Exception:
            _clean_up(run, settings)
            raise
        _clean_up(run, settings)


def clean_up_alone(settings: Settings) -> None:
    """Clean up for a run that has failed before it began. A wrong --home gets no new store."""
    with _or_next_run():
        if Registry.of(settings).names():
            with exclusive_run(settings):
                pass


def _clean_up(run: Run, settings: Settings) -> None:
    """A step that fails holds up no other."""
    if not run.registry.names():
        return
    with _or_next_run():
        run.cleaned |= tidy(run.registry, run.store, settings)
    with _or_next_run():
        # The store may have lost data during the run, and the copy must not lose it too.
        recover_store(run.store, open_checkpoint(settings), run.registry)
        feed = list(run.store.feed())
        write_feed_copy(run.registry.place, feed)
        _clean_votes(run, feed, settings.trending.half_life_hours * HOUR)
        run.store.purge_erased()


@contextmanager
def _or_next_run() -> Iterator[None]:
    try:
        yield
    except (NextpickError, OSError) as error:
        warn(f"Cleaning up must wait for the next run: {error}")


def _clean_votes(run: Run, feed: Sequence[Change], half_life: float) -> None:
    """Remove the votes that have faded, and those that a crash kept from an erasure.

    A vote for an unconfirmed item stays however old it is, since it counts towards confirming it.
    """
    votes = run.store.votes
    ledger = Ledger(feed)
    catalogue = Catalogue.of(run.registry.catalogue()).edited(edits_in(feed))
    faded_before = min(now_micros(), votes.now()) - 3 * HALF_LIVES * half_life
    for batch in votes.batches():
        confirmed = catalogue.are_confirmed(catalogue.ids.rows(vote.item for vote in batch))
        votes.remove(
            [
                vote
                for vote, is_confirmed in zip(batch, confirmed, strict=True)
                if (is_confirmed and vote.time < faded_before)
                or ledger.owner_of_act(vote.user, vote.time) is None
            ]
        )
    votes.drop_empty_counts()
