"""What `train` and `index` both do before and after they make a version."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from nextpick.answering.trend import HALF_LIVES
from nextpick.config import Settings
from nextpick.data.events import HOUR, now_micros
from nextpick.errors import NextpickError
from nextpick.making.cleanup import tidy
from nextpick.stores.base import Store
from nextpick.stores.opening import open_store
from nextpick.terminal import warn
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
    with registry.training(), closing(open_store(settings)) as store:
        run = Run(registry, store)
        try:
            yield run
        except Exception:
            _clean_up(run, settings)
            raise
        _clean_up(run, settings)


def _clean_up(run: Run, settings: Settings) -> None:
    try:
        if run.registry.names():
            run.cleaned |= tidy(run.registry, run.store, settings)
        faded = now_micros() - int(3 * HALF_LIVES * settings.trending.half_life_hours * HOUR)
        run.store.remove_heat(faded)
    except (NextpickError, OSError) as error:
        warn(f"Cleaning up must wait for the next run: {error}")
