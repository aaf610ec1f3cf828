"""The gate's part for the items file, which is judged apart from the models."""

from collections.abc import Mapping

import numpy as np

from nextpick.catalogue.edits import Edit
from nextpick.catalogue.losses import file_losses, in_words, refusal_of
from nextpick.catalogue.renewal import renewed
from nextpick.data.attributes import Table
from nextpick.errors import RefusedError
from nextpick.terminal import warn
from nextpick.versions.registry import Registry
from nextpick.versions.restoring import catalogue_sizes


def check_items_file(
    file: Table | None, registry: Registry, force: bool, promote: bool
) -> list[str]:
    """Give what the file has lost against the catalogue. Unless forced, it must not be used then.

    The first refusal ends the run at once. If the next run's file is refused too, nobody may be
    watching, so that run goes on without the file and the models do not go stale.
    """
    if file is None:
        return []
    state = registry.state(exact=True)
    lost = file_losses(registry.catalogue(state.catalogue), file, catalogue_sizes(registry, state))
    if promote:
        registry.note_items_file(refused=bool(lost) and not force)
    if not lost:
        return []
    if force:
        warn(f"The items file has lost {in_words(lost)}, and is taken because of --force.")
    elif promote and state.items_refused:
        warn(f"{refusal_of(lost)} The last file was refused too, so training goes on without it.")
    else:
        raise RefusedError(refusal_of(lost))
    return lost


def publish_items_file(
    file: Table, edits: Mapping[str, Edit], registry: Registry, replacing: str | None
) -> bool:
    """Make a sound file the catalogue although the models were refused.

    The items with events stay those of the last catalogue, since the run's events are in doubt.
    """
    last = registry.catalogue()
    active = last.items.ids.ids(np.arange(last.active))
    return registry.publish_catalogue(renewed(last, active, file, edits), replacing) is not None
