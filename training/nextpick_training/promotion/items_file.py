"""The gate's part for the items file, which is judged apart from the models."""

from collections.abc import Mapping

import numpy as np

from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.losses import describe_losses, find_file_losses, format_loss_refusal
from nextpick.catalogue.merge import merge_items
from nextpick.data.attributes import AttributeTable
from nextpick.errors import RefusedError
from nextpick.registry.registry import Registry
from nextpick.registry.restoring import read_catalogue_sizes
from nextpick.util.console import warn


def check_items_file(
    file: AttributeTable | None, registry: Registry, force: bool, promote: bool
) -> list[str]:
    """Give what the file has lost against the catalogue. Unless forced, it must not be used then.

    The first refusal ends the run at once. If the next run's file is refused too, nobody may be
    watching, so that run goes on without the file and the models do not go stale.
    """
    if file is None:
        return []
    state = registry.pointer(fresh=True)
    lost = find_file_losses(
        registry.load_catalogue(state.catalogue), file, read_catalogue_sizes(registry, state)
    )
    if promote:
        registry.record_items_file_outcome(refused=bool(lost) and not force)
    if not lost:
        return []
    if force:
        warn(f"The items file has lost {describe_losses(lost)}, and is taken because of --force.")
    elif promote and state.items_refused:
        warn(
            f"{format_loss_refusal(lost)} The last file was refused too, so training goes on without it."
        )
    else:
        raise RefusedError(format_loss_refusal(lost))
    return lost


def publish_items_file(
    file: AttributeTable, edits: Mapping[str, StoredEdit], registry: Registry, replacing: str | None
) -> bool:
    """Make a sound file the catalogue although the models were refused.

    The items with events stay those of the last catalogue, since the run's events are in doubt.
    """
    last = registry.load_catalogue()
    active = last.items.ids.ids(np.arange(last.active))
    return registry.publish_catalogue(merge_items(last, active, file, edits), replacing) is not None
