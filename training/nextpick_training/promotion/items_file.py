"""The gate's check of the items file, which is judged separately from the models."""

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
    """Return the columns and rows that an items file has lost, compared with the catalogue.

    A file with losses must not be used unless `force` is set. The first refusal raises
    `RefusedError`, which ends the run at once. If the next run's file is refused too, nobody may be
    watching, so that run only warns and goes on without the file, and the models do not go stale.
    """
    if file is None:
        return []
    pointer = registry.pointer(fresh=True)
    catalogue = registry.load_catalogue(pointer.catalogue)
    losses = find_file_losses(catalogue, file, read_catalogue_sizes(registry, pointer))
    if promote:
        registry.catalogues.record_items_file_outcome(refused=bool(losses) and not force)
    if not losses:
        return []

    if force:
        warn(f"The items file has lost {describe_losses(losses)}, and is taken because of --force.")
    elif promote and pointer.items_refused:
        refusal = format_loss_refusal(losses)
        warn(f"{refusal} The last file was refused too, so training goes on without it.")
    else:
        raise RefusedError(format_loss_refusal(losses))
    return losses


def publish_items_file(
    file: AttributeTable, edits: Mapping[str, StoredEdit], registry: Registry, replacing: str | None
) -> bool:
    """Make a sound items file the catalogue although the run's models were refused.

    Return False, and change nothing, if the catalogue is no longer the one named by `replacing`.
    The items with events stay those of the last catalogue, since the run's events are in doubt.
    """
    last_catalogue = registry.load_catalogue()
    active_items = last_catalogue.items.ids.ids(np.arange(last_catalogue.active))
    new_catalogue = merge_items(last_catalogue, active_items, file, edits)
    return registry.catalogues.publish(new_catalogue, replacing) is not None
